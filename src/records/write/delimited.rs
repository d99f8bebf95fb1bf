//! CSV and TSV, with a column for every field that any record has.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::rows::{Batch, Rows};
use super::{Converted, check_width, column_of, place_in_columns};
use crate::records::fields::{any_byte, text_of};

/// Signed text with nothing in it to run: a number, or a phone number.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^(?:[+-][0-9.,' ]*(?:[eE][+-]?[0-9]+)?%?|\+[0-9 ()./-]+(?:(?:x|ext\.? ?)[0-9]+)?)$",
    )
    .expect("a valid pattern")
});

type Columns = IndexMap<String, ()>;

#[derive(Clone, Copy)]
pub(super) struct Style {
    pub delimiter: u8,
    /// Leaves formulas as they are.
    pub is_verbatim: bool,
}

/// Some rows of the table.
#[derive(Default)]
struct Piece {
    text: Vec<u8>,
    formulas_escaped: u64,
}

pub(super) fn write(
    rows: &Rows<'_>,
    output: &mut dyn Write,
    style: Style,
) -> io::Result<Converted> {
    let mut columns = Columns::new();
    rows.map(1, columns_in, |found| {
        columns.extend(found);
        check_width(columns.len())
    })?;
    let mut converted = Converted::default();
    if columns.is_empty() {
        return Ok(converted);
    }
    let mut write_piece = |piece: Piece| {
        converted.formulas_escaped += piece.formulas_escaped;
        output.write_all(&piece.text)
    };
    let mut header = Piece::default();
    header.push_row(&columns.keys().map(Cow::from).collect::<Vec<_>>(), style);
    write_piece(header)?;
    rows.map(columns.len(), |batch| Piece::of(batch, &columns, style), write_piece)?;
    Ok(converted)
}

fn columns_in(batch: &Batch) -> io::Result<Columns> {
    let mut columns = Columns::new();
    batch.each(|fields| {
        for (guess, (name, _)) in fields.iter().enumerate() {
            if column_of(&columns, name, guess).is_none() {
                columns.insert(name.to_owned(), ());
            }
        }
        check_width(columns.len())
    })?;
    Ok(columns)
}

impl Piece {
    fn of(batch: &Batch, columns: &Columns, style: Style) -> io::Result<Self> {
        let mut piece =
            Self { text: Vec::with_capacity(batch.as_ref().len()), formulas_escaped: 0 };
        batch.each(|fields| {
            let values = place_in_columns(columns, fields).into_iter();
            let cells: Vec<_> =
                values.map(|value| value.map(text_of).unwrap_or_default()).collect();
            piece.push_row(&cells, style);
            Ok(())
        })?;
        Ok(piece)
    }

    /// Quoting is chosen for each row, which the `csv` crate cannot do: a row of empty cells must be
    /// quoted to be told from a blank one.
    fn push_row(&mut self, cells: &[Cow<'_, str>], style: Style) {
        let looks_blank = cells.iter().all(|cell| cell.trim_ascii().is_empty());
        // A spreadsheet may be set to split at another mark, and would find a formula after one.
        let may_split_elsewhere = style.delimiter == b',' || cells.len() == 1;
        for (index, cell) in cells.iter().enumerate() {
            if index > 0 {
                self.text.push(style.delimiter);
            }
            let is_formula = !style.is_verbatim && is_formula(cell);
            let is_quoted = looks_blank || needs_quotes(cell, may_split_elsewhere);
            self.formulas_escaped += u64::from(is_formula);
            self.text.extend(is_quoted.then_some(b'"'));
            self.text.extend(is_formula.then_some(b'\''));
            if is_quoted {
                self.push_doubling_quotes(cell);
                self.text.push(b'"');
            } else {
                self.text.extend_from_slice(cell.as_bytes());
            }
        }
        self.text.push(b'\n');
    }

    fn push_doubling_quotes(&mut self, cell: &str) {
        for part in cell.split_inclusive('"') {
            self.text.extend_from_slice(part.as_bytes());
            self.text.extend(part.ends_with('"').then_some(b'"'));
        }
    }
}

fn needs_quotes(cell: &str, may_split_elsewhere: bool) -> bool {
    let is_special = |byte: u8| {
        matches!(byte, b'"' | b'\n' | b'\r' | b'\t')
            | (may_split_elsewhere & matches!(byte, b',' | b';' | b'|'))
    };
    cell.starts_with([' ', '\u{feff}']) || any_byte(cell, is_special)
}

fn is_formula(cell: &str) -> bool {
    let cell = cell.trim_start();
    cell.starts_with(['=', '@', '+', '-']) && !HARMLESS.is_match(cell)
}
