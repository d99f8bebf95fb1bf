//! Words and columns for standard output.

use std::fmt;
use std::io::{self, Write};

use indicatif::HumanCount;

/// Columns under headings. A heading that starts with `>` puts its column to the right. A column
/// with nothing in it is left out.
pub(super) struct Table<const N: usize> {
    headings: [String; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [impl Into<String>; N]) -> Self {
        Self { headings: headings.map(Into::into), rows: Vec::new() }
    }

    pub fn add(&mut self, cells: [String; N]) {
        self.rows.push(cells.map(|cell| plain(&cell)));
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = self
            .headings
            .clone()
            .map(|heading| heading.strip_prefix('>').map_or(heading.clone(), String::from));
        let rows = || [&titles].into_iter().chain(&self.rows);
        let widths: [_; N] = std::array::from_fn(|column| {
            let is_used = self.rows.iter().any(|row| !row[column].is_empty());
            rows().map(|row| row[column].chars().count()).max().filter(|_| is_used)
        });
        for row in rows() {
            let cell = |column: usize| {
                let (text, padding) =
                    (&row[column], " ".repeat(widths[column]? - row[column].chars().count()));
                Some(if self.headings[column].starts_with('>') {
                    padding + text
                } else {
                    format!("{text}{padding}")
                })
            };
            writeln!(
                formatter,
                "{}",
                (0..N).filter_map(cell).collect::<Vec<_>>().join("  ").trim_end()
            )?;
        }
        Ok(())
    }
}

/// Users' text, with nothing in it that a terminal would obey.
pub(super) fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() })
        .collect()
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// A closed pipe is a normal end.
pub(super) fn show(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}
