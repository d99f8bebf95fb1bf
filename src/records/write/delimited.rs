//! CSV and TSV, with a column for every field that any record has.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::{Converted, MOST_COLUMNS, Rows, column_of, too_many_columns};
use crate::records::text_of;

/// Signed text with nothing in it to run: a number, or a phone number.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^(?:[+-][0-9.,' ]*(?:[eE][+-]?[0-9]+)?%?|\+[0-9 ()./-]+(?:(?:x|ext\.? ?)[0-9]+)?)$",
    )
    .expect("a valid pattern")
});

pub(super) fn write(
    rows: &Rows<'_>,
    output: &mut dyn Write,
    delimiter: u8,
    is_verbatim: bool,
) -> io::Result<Converted> {
    let columns = columns_of(rows)?;
    let mut table =
        Table { output, delimiter, is_verbatim, converted: Converted::default(), text: Vec::new() };
    if !columns.is_empty() {
        table.write_row(&columns.keys().map(Cow::from).collect::<Vec<_>>())?;
        rows.each(|fields, _| {
            let mut cells = vec![Cow::from(""); columns.len()];
            for (guess, (name, value)) in fields.0.iter().enumerate() {
                if let Some(column) = column_of(&columns, name, guess) {
                    cells[column] = if value.get() == "null" { "".into() } else { text_of(value) };
                }
            }
            table.write_row(&cells)
        })?;
    }
    table.output.write_all(&table.text).map(|()| table.converted)
}

fn columns_of(rows: &Rows<'_>) -> io::Result<IndexMap<String, ()>> {
    let mut columns = IndexMap::new();
    rows.each(|fields, _| {
        for (guess, (name, _)) in fields.0.iter().enumerate() {
            if column_of(&columns, name, guess).is_none() {
                columns.insert(name.to_string(), ());
            }
        }
        if columns.len() > MOST_COLUMNS { Err(too_many_columns()) } else { Ok(()) }
    })?;
    Ok(columns)
}

struct Table<'a> {
    output: &'a mut dyn Write,
    delimiter: u8,
    is_verbatim: bool,
    converted: Converted,
    text: Vec<u8>,
}

impl Table<'_> {
    /// Quoting is chosen for each row, which the `csv` crate cannot do: a row of empty cells must be
    /// quoted to be told from a blank one.
    fn write_row(&mut self, cells: &[Cow<'_, str>]) -> io::Result<()> {
        let looks_blank = cells.iter().all(|cell| cell.trim_ascii().is_empty());
        for (index, cell) in cells.iter().enumerate() {
            self.text.extend((index > 0).then_some(self.delimiter));
            let is_formula = !self.is_verbatim && is_formula(cell);
            self.converted.formulas_escaped += u64::from(is_formula);
            // A spreadsheet may be set to split at any of these, and would find a formula after one.
            let may_split_elsewhere = self.delimiter == b',' || cells.len() == 1;
            let is_special = |byte: u8| {
                matches!(byte, b'"' | b'\n' | b'\r' | b'\t')
                    | (may_split_elsewhere & matches!(byte, b',' | b';' | b'|'))
            };
            let is_quoted = looks_blank
                || cell.starts_with([' ', '\u{feff}'])
                || cell.bytes().fold(false, |found, byte| found | is_special(byte));
            self.text.extend(is_quoted.then_some(b'"'));
            self.text.extend(is_formula.then_some(b'\''));
            for piece in cell.split_inclusive('"') {
                self.text.extend_from_slice(piece.as_bytes());
                self.text.extend(piece.ends_with('"').then_some(b'"'));
            }
            self.text.extend(is_quoted.then_some(b'"'));
        }
        self.text.push(b'\n');
        if self.text.len() >= super::BUFFER_BYTES {
            self.output.write_all(&self.text)?;
            self.text.clear();
        }
        Ok(())
    }
}

fn is_formula(cell: &str) -> bool {
    let cell = cell.trim_start();
    cell.starts_with(['=', '@', '+', '-']) && !HARMLESS.is_match(cell)
}
