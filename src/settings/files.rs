//! How the inputs are read and the output is written.

use std::path::Path;

use encoding_rs::Encoding;

use crate::records::{Conversion, Format, ReadOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Formats")]
pub struct ReadSettings {
    /// What the inputs hold [default: by extension, or else jsonl]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,

    /// The inputs' encoding, such as windows-1252 [default: by byte-order mark, or else UTF-8]
    #[arg(long, value_parser = encoding)]
    encoding: Option<&'static Encoding>,

    /// What separates the cells of CSV input, such as ';' or tab [default: the header's]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,

    /// Whether quotes enclose cells in CSV and TSV input, or are plain text [default: true]
    #[arg(long, value_name = "BOOL")]
    quotes: Option<bool>,

    /// Pass over this many lines at the start of each input, such as a title
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,

    /// Read only the first N records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Formats")]
pub struct WriteSettings {
    /// What to write: jsonl, csv, tsv or parquet [default: by extension, or else jsonl]
    #[arg(long, value_name = "FORMAT", ignore_case = true, hide_possible_values = true)]
    output_format: Option<Format>,

    /// In CSV and TSV output, put no apostrophe before text that a spreadsheet would run
    #[arg(long)]
    csv_verbatim: bool,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    find(label)
        .or_else(|| find(&label.replace('-', "")))
        .ok_or("name one as in utf-16le, windows-1252 or shift_jis")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("write one ASCII character other than a quote, or tab"),
    }
}

impl ReadSettings {
    pub fn read_options(&self) -> ReadOptions {
        let Self { encoding, delimiter, quotes, limit, .. } = *self;
        ReadOptions {
            encoding,
            delimiter,
            quotes,
            skip_lines: self.skip_lines.unwrap_or(0),
            limit,
            screen: None,
        }
    }
}

impl WriteSettings {
    pub fn conversion(
        &self,
        output: Option<&Path>,
        from_plain_lines: bool,
    ) -> Result<Option<Conversion>, String> {
        let conversion = Conversion::to(output, self.output_format)?;
        Ok(conversion.map(|conversion| Conversion {
            csv_verbatim: self.csv_verbatim,
            from_plain_lines,
            ..conversion
        }))
    }
}
