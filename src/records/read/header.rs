//! The first row of a table: its delimiter, and the names of its columns.

use std::collections::HashSet;
use std::io;

use super::bad_usage;
use super::delimited::{ENCODING_HINT, cells_of};
use super::rows::{Row, Rows};
use crate::records::{Format, push_string};

pub(super) struct Header {
    pub line: u64,
    pub raw: String,
    pub delimiter: u8,
    /// It was typed with a space after every delimiter, which is no part of the cell.
    pub is_spaced: bool,
    /// `"name":` for each column. Spreadsheets add empty columns at the end, which have none.
    pub keys: Vec<Vec<u8>>,
}

/// `None` if there is no row at all.
pub(super) fn read(
    rows: &mut Rows,
    format: Format,
    mut delimiter: Option<u8>,
    input: &str,
) -> io::Result<Option<Header>> {
    loop {
        let first_line =
            rows.ahead().split_inclusive(is_line_break).find(|line| !line.trim_ascii().is_empty());
        if let Some(line) = first_line.filter(|line| line.last().is_some_and(is_line_break)) {
            // Excel's own way to name the delimiter.
            let named = line
                .trim_ascii_end()
                .strip_prefix(b"sep=")
                .and_then(|rest| <[u8; 1]>::try_from(rest).ok());
            delimiter = delimiter.or(named.map(|[named]| named));
            let chosen = delimiter.map_or_else(|| delimiter_of(line, format), Ok)?;
            rows.set_delimiter(chosen);
            match rows.next() {
                Some(row) if row.is_blank() || named.is_some() => continue,
                Some(row) => return Header::of(&row, chosen, input).map(Some),
                None => {}
            }
        }
        if !rows.fill()? {
            return Ok(None);
        }
    }
}

impl Header {
    fn of(row: &Row<'_>, delimiter: u8, input: &str) -> io::Result<Self> {
        let line = row.line;
        let raw = String::from_utf8_lossy(row.raw).into_owned();
        let cells = cells_of(row, delimiter)
            .map_err(|error| io::Error::other(format!("in the header at line {line}, {error}")))?;
        let names: Result<Vec<_>, _> = cells.into_iter().map(str::from_utf8).collect();
        // UTF-16 with no byte-order mark is valid UTF-8, full of zeros.
        let Some(mut names) = names.ok().filter(|_| !raw.contains('\0')) else {
            let message = format!("the header at line {line} is not UTF-8; {ENCODING_HINT}");
            return Err(bad_usage(message));
        };
        let is_spaced = names.len() > 1
            && raw.split(char::from(delimiter)).skip(1).all(|name| name.starts_with(' '));
        if is_spaced {
            names[1..].iter_mut().for_each(|name| *name = name.trim_start());
        }
        Ok(Self { line, raw, delimiter, is_spaced, keys: keys(&names, input) })
    }
}

fn is_line_break(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn delimiter_of(line: &[u8], format: Format) -> io::Result<u8> {
    let unquoted = line.split(|&byte| byte == b'"').step_by(2);
    let found: Vec<_> = b",;\t"
        .iter()
        .filter(|candidate| unquoted.clone().any(|part| part.contains(candidate)))
        .collect();
    match found[..] {
        [] | [.., b'\t'] if format == Format::Tsv => Ok(b'\t'),
        [&other, ..] if format == Format::Tsv => Err(bad_usage(format!(
            "the header has {:?} and no tab; pass --delimiter with what is between its columns, \
             or --skip-lines if a title comes first",
            char::from(other)
        ))),
        [] if unquoted.clone().any(|part| part.contains(&b'|')) => Ok(b'|'),
        [] => Ok(b','),
        [&only] => Ok(only),
        [&one, &other, ..] => Err(bad_usage(format!(
            "the header has both {:?} and {:?}; pass --delimiter with the one between its columns, \
             or --skip-lines if a title comes first",
            char::from(one),
            char::from(other)
        ))),
    }
}

/// A name that repeats gets a number, since one key would hide the other.
fn keys(names: &[&str], input: &str) -> Vec<Vec<u8>> {
    let count =
        names.iter().rposition(|name| !name.trim().is_empty()).map_or(names.len(), |last| last + 1);
    let given: HashSet<_> = names.iter().copied().collect();
    let mut used = HashSet::new();
    let key = |(index, &name): (usize, &&str)| {
        let mut unique = name.to_owned();
        if used.contains(name) {
            let mut candidates = (index + 1..).map(|number| format!("{name}_{number}"));
            unique = candidates
                .find(|other| !given.contains(other.as_str()) && !used.contains(other))
                .unwrap_or_default();
            tracing::warn!(
                "{input} has more than one column named {name:?}; column {} is read as {unique:?}",
                index + 1
            );
        }
        let mut key = Vec::new();
        push_string(&mut key, &unique);
        key.push(b':');
        used.insert(unique);
        key
    };
    names[..count].iter().enumerate().map(key).collect()
}
