//! Streams the items of a JSON array, each as one line. A `.json` file that is no array is a
//! sequence of values, which covers JSON Lines and the output of `jq`.

use std::io::{self, BufRead, Cursor, Read};

use serde::de::IgnoredAny;

use super::{BLOCK_BYTES, Blocks, MOST_RECORD_BYTES, Source, bad_usage, lines, too_long};
use crate::records::block::BlockBuilder;
use crate::records::{Block, Origin};

pub(super) fn open(mut text: Source, first: Origin) -> io::Result<Blocks> {
    let mut start = Vec::new();
    while start.trim_ascii_start().is_empty()
        && text.by_ref().take(BLOCK_BYTES as u64).read_until(b'\n', &mut start)? > 0
    {}
    let is_array = start.trim_ascii_start().starts_with(b"[");
    // Line by line, a malformed record costs only itself.
    let is_lines = !is_array && is_json(&start).is_ok();
    let text: Source = Box::new(Cursor::new(start).chain(text));
    if is_lines {
        return lines::json_lines(text, first);
    }
    let place = if is_array { Place::BeforeArray } else { Place::Sequence };
    let splitter = Splitter {
        place,
        start: first.clone(),
        now: first,
        item: Vec::new(),
        depth: 0,
        string: None,
        had_space: false,
    };
    Ok(Box::new(Items { text, splitter, has_ended: false }))
}

fn is_json(text: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_slice(text)
}

struct Items {
    text: Source,
    splitter: Splitter,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeArray,
    InArray,
    AfterArray,
    Sequence,
}

#[derive(Clone, Copy, PartialEq)]
enum InString {
    Plain,
    AfterBackslash,
}

/// Finds where items end, and drops the white space between their tokens. serde checks the rest.
struct Splitter {
    place: Place,
    now: Origin,
    start: Origin,
    item: Vec<u8>,
    depth: usize,
    string: Option<InString>,
    had_space: bool,
}

impl Splitter {
    fn take(&mut self, mut text: &[u8], block: &mut BlockBuilder) -> io::Result<()> {
        while let Some(&byte) = text.first() {
            let used = match self.string {
                Some(InString::Plain) => self.take_string(text)?,
                Some(InString::AfterBackslash) if byte != b'\n' => {
                    self.item.push(byte);
                    self.string = Some(InString::Plain);
                    1
                }
                Some(InString::AfterBackslash) => return Err(self.broken("a string is not closed")),
                None => self.take_token_byte(byte, block).map(|()| 1)?,
            };
            text = &text[used..];
        }
        if self.item.len() > MOST_RECORD_BYTES { Err(too_long(self.start.line)) } else { Ok(()) }
    }

    fn take_string(&mut self, text: &[u8]) -> io::Result<usize> {
        let stop = memchr::memchr3(b'"', b'\\', b'\n', text);
        let used = stop.map_or(text.len(), |stop| stop + 1);
        self.item.extend_from_slice(&text[..used]);
        match stop.map(|stop| text[stop]) {
            Some(b'"') => self.string = None,
            Some(b'\\') => self.string = Some(InString::AfterBackslash),
            Some(_) => return Err(self.broken("a string is not closed")),
            None => {}
        }
        Ok(used)
    }

    fn take_token_byte(&mut self, byte: u8, block: &mut BlockBuilder) -> io::Result<()> {
        match (byte, self.place, self.depth) {
            (b' ' | b'\t' | b'\r' | b'\n', place, depth) => {
                if (place, depth) == (Place::Sequence, 0) {
                    self.end_item(block);
                }
                self.now.line += u64::from(byte == b'\n');
                self.had_space = true;
            }
            (_, Place::BeforeArray, _) => self.place = Place::InArray,
            (_, Place::AfterArray, _) => {
                let line = self.now.line;
                return Err(bad_usage(format!(
                    "line {line} has more after the end of the array; if each line is a record, pass --format jsonl"
                )));
            }
            (b',', Place::InArray, 0) => self.end_item(block),
            (b']', Place::InArray, 0) => {
                self.end_item(block);
                self.place = Place::AfterArray;
            }
            _ => self.add(byte, block),
        }
        Ok(())
    }

    fn add(&mut self, byte: u8, block: &mut BlockBuilder) {
        let is_bare = |byte: &u8| !b"{}[],:\"".contains(byte);
        if self.item.is_empty() {
            self.start.line = self.now.line;
        } else if self.had_space && is_bare(&byte) && self.item.last().is_some_and(is_bare) {
            // `1 2` is a mistake, and must not become `12`.
            self.item.push(b' ');
        }
        self.had_space = false;
        self.item.push(byte);
        match byte {
            b'"' => self.string = Some(InString::Plain),
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if matches!(byte, b'}' | b']') && (self.place, self.depth) == (Place::Sequence, 0) {
            self.end_item(block);
        }
    }

    fn end_item(&mut self, block: &mut BlockBuilder) {
        match is_json(&self.item) {
            _ if self.item.is_empty() => {}
            Ok(_) => block.push(&self.start, &self.item),
            Err(error) => block.push_unreadable(
                self.start.clone(),
                self.item.clone(),
                format!("it is not JSON: {error}"),
            ),
        }
        self.item.clear();
    }

    fn finish(&mut self, block: &mut BlockBuilder) -> io::Result<()> {
        if self.place == Place::InArray || self.depth > 0 || self.string.is_some() {
            return Err(self.broken("the file is cut off, or a bracket is not closed,"));
        }
        self.end_item(block);
        Ok(())
    }

    fn broken(&self, what: &str) -> io::Error {
        io::Error::other(format!("{what} in the record that starts at line {}", self.start.line))
    }
}

impl Iterator for Items {
    type Item = io::Result<Block>;

    fn next(&mut self) -> Option<io::Result<Block>> {
        let mut block = BlockBuilder::default();
        let mut fill = || {
            while block.is_empty() && !self.has_ended {
                let text = self.text.fill_buf()?;
                let length = text.len();
                self.has_ended = length == 0;
                if self.has_ended {
                    self.splitter.finish(&mut block)?
                } else {
                    self.splitter.take(text, &mut block)?
                }
                self.text.consume(length);
            }
            Ok(())
        };
        fill().map(|()| (!block.is_empty()).then(|| block.finish())).transpose()
    }
}
