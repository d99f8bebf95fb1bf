//! CSV and TSV: each row becomes an object of strings, with no guessing at types.

use std::io;

use super::header::{self, Header};
use super::rows::{Row, Rows};
use super::{ReadOptions, Source, bad_usage};
use crate::records::block::BlockBuilder;
use crate::records::{Block, Format, Origin, push_string};

pub(super) const ENCODING_HINT: &str =
    "name the file's encoding with --encoding, as in windows-1252 or utf-16";
const STRAY_QUOTE: &str =
    "a quote is not closed, or has text after it; inside a quoted cell, write a quote twice";
/// If most of these first rows are wider than the header, it is the header that is wrong.
const TRIAL_ROWS: usize = 20;
const QUOTED_HEADER_CHARS: usize = 60;

pub(super) struct Table {
    rows: Rows,
    header: Option<Header>,
    origin: Origin,
    trial: Option<Trial>,
    doubts_quotes: bool,
}

#[derive(Default)]
struct Trial {
    rows: usize,
    misfits: usize,
}

enum Flaw {
    Width(usize),
    Other(String),
}

impl Table {
    pub fn open(
        text: Source,
        first: Origin,
        format: Format,
        options: &ReadOptions,
    ) -> io::Result<Self> {
        let mut rows = Rows::new(text, first.line, options.quotes.unwrap_or(true));
        let header = header::read(&mut rows, format, options.delimiter, &first.input)?;
        Ok(Self {
            rows,
            header,
            origin: first,
            trial: Some(Trial::default()),
            doubts_quotes: format == Format::Tsv && options.quotes.is_none(),
        })
    }

    fn next_block(&mut self) -> io::Result<Option<Block>> {
        let Some(header) = &self.header else { return Ok(None) };
        let mut block = BlockBuilder::default();
        let mut object = Vec::new();
        loop {
            while let Some(row) = self.rows.next() {
                if row.is_blank() {
                    continue;
                }
                if self.doubts_quotes && could_be_several_rows(&row, header) {
                    return Err(bad_usage(format!(
                        "a quote at line {} encloses lines that each look like a row; pass --quotes false if \
                         quotes are plain text in this file, or else --quotes true",
                        row.line
                    )));
                }
                self.origin.line = row.line;
                let written = write_object(&mut object, &row, header);
                if let Some(trial) = self.trial.as_mut().filter(|trial| trial.rows < TRIAL_ROWS) {
                    trial.rows += 1;
                    trial.misfits += usize::from(
                        matches!(written, Err(Flaw::Width(cells)) if cells > header.keys.len()),
                    );
                }
                match written {
                    Ok(()) => block.push(&self.origin, &object),
                    Err(flaw) => block.push_unreadable(
                        self.origin.clone(),
                        row.raw.into(),
                        flaw.describe(header),
                    ),
                }
            }
            if !block.is_empty() || !self.rows.fill()? {
                break;
            }
        }
        if self.trial.take().is_some_and(|trial| trial.misfits * 2 > trial.rows) {
            let Header { line, raw, .. } = header;
            return Err(bad_usage(format!(
                "most rows are wider than the header, {:?} at line {line}; if a title comes \
                 before the header, pass --skip-lines with its number of lines, or else check --delimiter",
                raw.chars().take(QUOTED_HEADER_CHARS).collect::<String>()
            )));
        }
        Ok((!block.is_empty()).then(|| block.finish()))
    }
}

impl Iterator for Table {
    type Item = io::Result<Block>;

    fn next(&mut self) -> Option<io::Result<Block>> {
        self.next_block().transpose()
    }
}

impl Flaw {
    fn describe(self, header: &Header) -> String {
        match self {
            Self::Width(cells) => {
                format!("the row has {cells} cells and the header has {}", header.keys.len())
            }
            Self::Other(message) => message,
        }
    }
}

fn could_be_several_rows(row: &Row<'_>, header: &Header) -> bool {
    let fits =
        |line: &[u8]| memchr::memchr_iter(header.delimiter, line).count() + 1 == header.keys.len();
    header.keys.len() > 1
        && row.raw.contains(&b'\n')
        && row.raw.split(|&byte| byte == b'\n').all(fits)
}

/// Many programs write TSV with no quoting at all, so there a stray quote is plain text.
pub(super) fn cells_of<'a>(row: &'a Row<'_>, delimiter: u8) -> io::Result<Vec<&'a [u8]>> {
    match (row.has_stray_quote, delimiter) {
        (false, _) => Ok(row.cells().collect()),
        (true, b'\t') => Ok(row.raw.split(|&byte| byte == b'\t').collect()),
        (true, _) => Err(io::Error::other(STRAY_QUOTE)),
    }
}

fn write_object(object: &mut Vec<u8>, row: &Row<'_>, header: &Header) -> Result<(), Flaw> {
    let cells = cells_of(row, header.delimiter).map_err(|error| Flaw::Other(error.to_string()))?;
    let beyond = cells.get(header.keys.len()..);
    if !beyond.is_some_and(|beyond| beyond.iter().all(|cell| cell.trim_ascii().is_empty())) {
        return Err(Flaw::Width(cells.len()));
    }
    object.clear();
    for (key, cell) in header.keys.iter().zip(cells) {
        let text = simdutf8::basic::from_utf8(cell)
            .map_err(|_| Flaw::Other(format!("it is not UTF-8; {ENCODING_HINT}")))?;
        let text = text
            .strip_prefix(' ')
            .filter(|_| header.is_spaced && !object.is_empty())
            .unwrap_or(text);
        object.push(if object.is_empty() { b'{' } else { b',' });
        object.extend_from_slice(key);
        push_string(object, text);
    }
    object.push(b'}');
    Ok(())
}
