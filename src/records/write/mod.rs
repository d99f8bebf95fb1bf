//! Turns finished JSON Lines into the output's format. A table needs every column before its first
//! row, so the lines are read twice.

#[cfg(feature = "parquet")]
mod columns;
mod delimited;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "parquet")]
mod shape;

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use serde_json::value::RawValue;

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

/// Opens the lines from their start.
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
        let converted = match self.compression {
            None => self.write_plain(lines, &mut output)?,
            Some(Compression::Gzip) => {
                let mut packer =
                    flate2::write::GzEncoder::new(&mut output, flate2::Compression::new(4));
                (self.write_plain(lines, &mut packer)?, packer.finish()?).0
            }
            Some(Compression::Zstd) => {
                let mut packer = zstd::Encoder::new(&mut output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                packer.include_checksum(true)?;
                (self.write_plain(lines, &mut packer)?, packer.finish()?).0
            }
        };
        output.flush().map(|()| converted)
    }

    fn write_plain(
        &self,
        lines: Reopen<'_>,
        output: &mut (dyn Write + Send),
    ) -> io::Result<Converted> {
        let rows = Rows { lines, are_plain: self.from_plain_lines };
        match self.format {
            Format::Csv => delimited::write(&rows, output, b',', self.csv_verbatim),
            Format::Tsv => delimited::write(&rows, output, b'\t', self.csv_verbatim),
            #[cfg(feature = "parquet")]
            Format::Parquet => parquet::write(&rows, output).map(|()| Converted::default()),
            _ => io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, lines()?), output)
                .map(|_| Converted::default()),
        }
    }
}

struct Rows<'a> {
    lines: Reopen<'a>,
    are_plain: bool,
}

impl Rows<'_> {
    /// Visits each line as an object, with its length. Whatever else a line is, it is kept, in a
    /// column of its own.
    fn each(&self, mut visit: impl FnMut(&Fields<'_>, usize) -> io::Result<()>) -> io::Result<()> {
        let (mut lines, mut buffer) =
            (BufReader::with_capacity(BUFFER_BYTES, (self.lines)()?), Vec::new());
        while lines.read_until(b'\n', &mut buffer)? > 0 {
            let line = buffer.strip_suffix(b"\n").unwrap_or(&buffer);
            match (!self.are_plain).then(|| Fields::parse(line)) {
                Some(Ok(fields)) => visit(&fields, line.len())?,
                Some(Err(_)) if line.trim_ascii().is_empty() => {}
                _ => {
                    let json = serde_json::from_slice::<Box<RawValue>>(line)
                        .ok()
                        .filter(|_| !self.are_plain);
                    let value = json.map_or_else(
                        || serde_json::value::to_raw_value(&String::from_utf8_lossy(line)),
                        Ok,
                    )?;
                    visit(&Fields(vec![(VALUE_COLUMN.into(), &value)]), line.len())?;
                }
            }
            buffer.clear();
        }
        Ok(())
    }
}

/// Finds a field's column. Records mostly have the same fields in the same order, so `guess` is
/// tried before the hash.
fn column_of<T>(
    columns: &indexmap::IndexMap<String, T>,
    name: &str,
    guess: usize,
) -> Option<usize> {
    let is_right = columns.get_index(guess).is_some_and(|(known, _)| known == name);
    if is_right { Some(guess) } else { columns.get_index_of(name) }
}

fn too_many_columns() -> io::Error {
    io::Error::other(format!(
        "the results have over {MOST_COLUMNS} different fields, too many for a table; write JSON Lines"
    ))
}
