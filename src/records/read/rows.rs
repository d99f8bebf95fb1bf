//! Cuts delimited text into rows, keeping each row's raw text and first line.

use std::io::{self, Read};

use csv_core::ReadRecordResult;

use super::{BLOCK_BYTES, MOST_RECORD_BYTES, Source, too_long};

pub(super) struct Row<'a> {
    pub line: u64,
    /// Without its line break.
    pub raw: &'a [u8],
    /// A quote is left open, or is followed by text. Then `raw` is one line, and has no cells.
    pub has_stray_quote: bool,
    text: &'a [u8],
    ends: &'a [usize],
}

impl Row<'_> {
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(self.ends).map(|(start, &end)| &self.text[start..end])
    }

    /// As spreadsheets save an empty row. A row of quoted empty cells was meant to be one.
    pub fn is_blank(&self) -> bool {
        !self.has_stray_quote && self.text.trim_ascii().is_empty() && !self.raw.contains(&b'"')
    }
}

pub(super) struct Rows {
    source: Source,
    has_ended: bool,
    buffer: Vec<u8>,
    /// Where the next row starts in the buffer, and in the file.
    start: usize,
    line: u64,
    delimiter: u8,
    has_quotes: bool,
    parser: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    pub fn new(source: Source, line: u64, has_quotes: bool) -> Self {
        Self {
            source,
            has_ended: false,
            buffer: Vec::new(),
            start: 0,
            line,
            delimiter: b',',
            has_quotes,
            parser: csv_core::Reader::new(),
            text: vec![0; 1 << 10],
            ends: vec![0; 64],
        }
    }

    pub fn set_delimiter(&mut self, delimiter: u8) {
        self.delimiter = delimiter;
        self.parser =
            csv_core::ReaderBuilder::new().delimiter(delimiter).quoting(self.has_quotes).build();
    }

    /// The text from the next row on, as far as it has been read.
    pub fn ahead(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Reads more. Returns whether there may be another row.
    pub fn fill(&mut self) -> io::Result<bool> {
        if self.has_ended {
            return Ok(false);
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        let known = self.buffer.len();
        if known > MOST_RECORD_BYTES {
            return Err(too_long(self.line));
        }
        // A row is parsed again after each read, so a long one must at least double each time.
        if known > BLOCK_BYTES {
            self.source.by_ref().take(known as u64).read_to_end(&mut self.buffer)?;
        } else {
            self.buffer.resize(known + BLOCK_BYTES, 0);
            let read = self.source.read(&mut self.buffer[known..]);
            self.buffer.truncate(known + *read.as_ref().unwrap_or(&0));
            read?;
        }
        self.has_ended = self.buffer.len() == known;
        self.buffer.extend(self.has_ended.then_some(b'\n'));
        Ok(true)
    }

    /// The next row that is complete in what has been read.
    pub fn next(&mut self) -> Option<Row<'_>> {
        // A carriage return at the end of what has been read may be half of a line break.
        while matches!(self.ahead(), [b'\n', ..] | [b'\r', _, ..]) {
            self.line += u64::from(!self.ahead().starts_with(b"\r\n"));
            self.start += 1;
        }
        let parsed = self.parse();
        let ahead = &self.buffer[self.start..];
        if parsed.is_none() && (!self.has_ended || ahead.is_empty()) {
            return None;
        }
        let sound = parsed.filter(|&(length, _)| {
            !self.has_quotes || has_sound_quotes(&ahead[..length], self.delimiter)
        });
        // The parser would let a stray quote swallow the rows after it, so only its line is given up.
        let (length, cells) = sound.or_else(|| Some((memchr::memchr2(b'\n', b'\r', ahead)?, 0)))?;
        let raw = &ahead[..length];
        let line = self.line;
        self.start += length;
        self.line += memchr::memchr_iter(b'\n', raw).count() as u64;
        let ends = &self.ends[..cells];
        Some(Row {
            line,
            raw,
            has_stray_quote: sound.is_none(),
            text: &self.text[..*ends.last().unwrap_or(&0)],
            ends,
        })
    }

    /// The next row's length without its line break, and how many cells it has.
    fn parse(&mut self) -> Option<(usize, usize)> {
        let ahead = &self.buffer[self.start..];
        while !ahead.is_empty() {
            let (result, read, _, cells) =
                self.parser.read_record(ahead, &mut self.text, &mut self.ends);
            match result {
                ReadRecordResult::Record => return Some((read - 1, cells)),
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => break,
            }
            self.parser.reset();
        }
        self.parser.reset();
        None
    }
}

/// Whether each cell that opens with a quote closes with one. Any other quote is plain text.
fn has_sound_quotes(row: &[u8], delimiter: u8) -> bool {
    let mut quotes = memchr::memchr_iter(b'"', row);
    while quotes.by_ref().any(|quote| quote == 0 || row[quote - 1] == delimiter) {
        loop {
            match quotes.next().map(|quote| row.get(quote + 1)) {
                Some(Some(b'"')) => drop(quotes.next()),
                Some(next) if next.is_none_or(|&next| next == delimiter) => break,
                _ => return false,
            }
        }
    }
    true
}
