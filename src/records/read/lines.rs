//! Cuts text into whole lines, without copying or parsing them.

use std::io::{self, BufRead, Read};

use bytes::BytesMut;

use super::{BLOCK_BYTES, Blocks, MOST_RECORD_BYTES, Source, bad_usage, too_long};
use crate::records::block::BlockBuilder;
use crate::records::{Block, Origin};

const LEAST_READ_BYTES: usize = 4 << 10;

/// Gives a block for each read that completes a line, so a slow input is never held back.
pub(super) struct Lines<R> {
    source: R,
    /// The start of a line, and then room to read into.
    buffer: BytesMut,
    filled: usize,
    next: Origin,
    has_ended: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R, next: Origin) -> Self {
        Self { source, buffer: BytesMut::new(), filled: 0, next, has_ended: false }
    }

    /// The length of the whole lines now at the start of the buffer. It is 0 only at the end.
    fn fill(&mut self) -> io::Result<usize> {
        while !self.has_ended {
            if self.buffer.len() - self.filled < LEAST_READ_BYTES {
                self.renew_buffer()?;
            }
            let known = self.filled;
            match self.source.read(&mut self.buffer[known..]) {
                Ok(0) => self.has_ended = true,
                Ok(read) => self.filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            if let Some(newline) = memchr::memrchr(b'\n', &self.buffer[known..self.filled]) {
                return Ok(known + newline + 1);
            }
        }
        Ok(self.filled)
    }

    fn renew_buffer(&mut self) -> io::Result<()> {
        if self.filled > MOST_RECORD_BYTES {
            return Err(too_long(self.next.line()));
        }
        let size = (self.filled * 2).clamp(BLOCK_BYTES, MOST_RECORD_BYTES + BLOCK_BYTES);
        let mut buffer = BytesMut::zeroed(size);
        buffer[..self.filled].copy_from_slice(&self.buffer[..self.filled]);
        self.buffer = buffer;
        Ok(())
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = io::Result<Block>;

    fn next(&mut self) -> Option<io::Result<Block>> {
        let length = match self.fill() {
            Ok(0) => return None,
            Ok(length) => length,
            Err(error) => return Some(Err(error)),
        };
        self.filled -= length;
        let block = Block::of_lines(self.buffer.split_to(length), self.next.clone());
        self.next.line += block.count() as u64;
        Some(Ok(block))
    }
}

/// Only the start is checked: a malformed line further on is the server's to refuse.
pub(super) fn json_lines(mut text: Source, first: Origin) -> io::Result<Blocks> {
    let advice = match text.fill_buf()?.trim_ascii_start() {
        [b'P', b'A', b'R', ..] => "it is Parquet; pass --format parquet",
        [b'[' | b'{', b'\r' | b'\n', ..] => "its JSON is spread over lines; pass --format json",
        [0, ..] | [_, 0, ..] => "it is not UTF-8; name its encoding with --encoding, as in utf-16",
        _ => {
            let mut blocks = Lines::new(text, first).peekable();
            if !matches!(blocks.peek(), Some(Ok(block)) if first_line_joins_objects(block)) {
                return Ok(Box::new(blocks.map(|block| block.map(tidy_json))));
            }
            "its lines end in carriage returns alone; pass --format json"
        }
    };
    Err(bad_usage(advice.into()))
}

fn first_line_joins_objects(block: &Block) -> bool {
    block.records.iter().next().is_some_and(|line| memchr::memmem::find(line, b"}\r{").is_some())
}

/// Drops blank lines, carriage returns, and the byte-order marks of files that were joined.
pub(super) fn tidy_json(block: Block) -> Block {
    fn tidy(line: &[u8]) -> Option<&[u8]> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        (!line.trim_ascii_start().is_empty()).then_some(line)
    }
    if block.records.iter().all(|line| tidy(line).is_some_and(|kept| kept.len() == line.len())) {
        return block;
    }
    let mut tidied = BlockBuilder::default();
    for (origin, line) in block.iter() {
        if let Some(record) = tidy(line) {
            tidied.push(&origin, record);
        }
    }
    tidied.finish()
}
