//! Turns finished JSON Lines into the output's format. A table needs every column before its first
//! row, so the lines are read twice.

#[cfg(feature = "parquet")]
mod columns;
mod delimited;
mod gzip;
mod parallel;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
#[cfg(feature = "parquet")]
mod shape;

use std::ffi::OsStr;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use self::delimited::Style;
use self::gzip::Gzip;
use self::rows::Rows;
use super::{Compression, Fields, Format};

const BUFFER_BYTES: usize = 256 << 10;
/// As many as a spreadsheet has. More than that, and the keys are data.
const MOST_COLUMNS: usize = 16_384;
/// The column for a result that is not an object.
const VALUE_COLUMN: &str = "value";

/// How the output differs from JSON Lines.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    pub format: Format,
    pub compression: Option<Compression>,
    /// Leaves text that a spreadsheet would run as a formula as it is.
    pub csv_verbatim: bool,
    /// The results are plain text, even where they happen to be JSON.
    pub from_plain_lines: bool,
}

/// What a conversion had to change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Converted {
    pub formulas_escaped: u64,
}

/// Opens the lines from their start. Each ends in a newline.
type Reopen<'a> = &'a dyn Fn() -> io::Result<Box<dyn Read>>;

impl Conversion {
    /// `None` if the lines are written as they are.
    pub fn to(output: Option<&Path>, format: Option<Format>) -> Result<Option<Self>, String> {
        if format == Some(Format::Json) {
            return Err("a JSON array cannot be written; use jsonl".into());
        }
        let extension =
            output.and_then(Path::extension).map(OsStr::to_ascii_lowercase).unwrap_or_default();
        if ["xlsx", "xls", "bz2", "xz", "zip"].iter().any(|unknown| extension == *unknown) {
            let extension = extension.display();
            return Err(format!(
                ".{extension} cannot be written; use .jsonl, .csv, .tsv or .parquet, and .gz or .zst"
            ));
        }
        let format = format.or(output.and_then(Format::of_name)).unwrap_or(Format::Jsonl);
        if format == Format::Parquet && !cfg!(feature = "parquet") {
            return Err("this build has no `parquet` feature".into());
        }
        let compression = output.and_then(Compression::of_name);
        Ok((format.is_a_table() || compression.is_some()).then_some(Self {
            format,
            compression,
            csv_verbatim: false,
            from_plain_lines: false,
        }))
    }

    pub fn write(&self, lines: Reopen<'_>, output: impl Write + Send) -> io::Result<Converted> {
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
        let converted;
        match self.compression {
            None => converted = self.write_plain(lines, &mut output)?,
            Some(Compression::Gzip) => {
                let mut packer = Gzip::start(&mut output)?;
                converted = self.write_plain(lines, &mut packer)?;
                packer.finish()?;
            }
            Some(Compression::Zstd) => {
                let mut packer = zstd::Encoder::new(&mut output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                packer.include_checksum(true)?;
                converted = self.write_plain(lines, &mut packer)?;
                packer.finish()?;
            }
        }
        output.flush()?;
        Ok(converted)
    }

    fn write_plain(
        &self,
        lines: Reopen<'_>,
        output: &mut (dyn Write + Send),
    ) -> io::Result<Converted> {
        let rows = Rows { lines, are_plain: self.from_plain_lines };
        let style = |delimiter| Style { delimiter, is_verbatim: self.csv_verbatim };
        match self.format {
            Format::Csv => delimited::write(&rows, output, style(b',')),
            Format::Tsv => delimited::write(&rows, output, style(b'\t')),
            #[cfg(feature = "parquet")]
            Format::Parquet => parquet::write(&rows, output).map(|()| Converted::default()),
            _ => io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, lines()?), output)
                .map(|_| Converted::default()),
        }
    }
}

/// Finds a field's column. Records mostly have the same fields in the same order, so `guess` is
/// tried before the hash.
fn column_of<T>(columns: &IndexMap<String, T>, name: &str, guess: usize) -> Option<usize> {
    let is_right = columns.get_index(guess).is_some_and(|(known, _)| known == name);
    if is_right { Some(guess) } else { columns.get_index_of(name) }
}

/// A value for each column, or `None` where it is null or missing.
fn place_in_columns<'a, T>(
    columns: &IndexMap<String, T>,
    fields: &Fields<'a>,
) -> Vec<Option<&'a RawValue>> {
    let mut values = vec![None; columns.len()];
    for (guess, (name, value)) in fields.0.iter().enumerate() {
        if let Some(column) = column_of(columns, name, guess) {
            values[column] = unless_null(value);
        }
    }
    values
}

fn unless_null(value: &RawValue) -> Option<&RawValue> {
    (value.get() != "null").then_some(value)
}

fn check_width(columns: usize) -> io::Result<()> {
    if columns > MOST_COLUMNS {
        return Err(io::Error::other(format!(
            "the results have over {MOST_COLUMNS} different fields, too many for a table; write JSON Lines"
        )));
    }
    Ok(())
}
