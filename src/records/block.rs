//! Records as a reader hands them over, with where each came from.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use chunkrelay_actors::Records;

/// Where a record starts. Lines count from 1.
#[derive(Clone, Debug)]
pub struct Origin {
    pub input: Arc<str>,
    /// From where the reading began.
    pub(super) line: u64,
    /// The lines before that. A shard counts them only if it has to name a line.
    pub(super) lines_unread: Option<Arc<LazyCount>>,
}

pub(super) type LazyCount = LazyLock<u64, Box<dyn FnOnce() -> u64 + Send>>;

impl Origin {
    pub fn new(input: Arc<str>, line: u64) -> Self {
        Self { input, line, lines_unread: None }
    }

    pub fn line(&self) -> u64 {
        self.line + self.lines_unread.as_deref().map_or(0, |lines| **lines)
    }

    pub fn plus(&self, lines: u64) -> Self {
        Self { line: self.line + lines, ..self.clone() }
    }
}

/// Text that should have been a record.
#[derive(Clone, Debug)]
pub struct Unreadable {
    /// How many of its block's records come before it.
    pub after: usize,
    pub origin: Origin,
    pub text: Vec<u8>,
    pub error: String,
}

#[derive(Debug, Default)]
pub struct Block {
    pub records: Records,
    /// The origin of the first record, and of each that is not on the line after the one before.
    pub origins: Vec<(usize, Origin)>,
    pub unreadable: Vec<Unreadable>,
}

impl Block {
    /// A record for each line of `text`.
    pub(super) fn of_lines(text: impl Into<Bytes>, first: Origin) -> Self {
        Self {
            records: Records::from_lines(text),
            origins: vec![(0, first)],
            unreadable: Vec::new(),
        }
    }

    /// How many records it has, readable or not.
    pub(super) fn count(&self) -> usize {
        self.records.len() + self.unreadable.len()
    }

    fn unreadable_in_first(&self, count: usize) -> usize {
        let is_among = |(earlier, text): &(usize, &Unreadable)| earlier + text.after < count;
        self.unreadable.iter().enumerate().take_while(is_among).count()
    }

    /// What is left without the first `count` records, readable or not.
    pub(super) fn without_first(mut self, count: usize) -> Self {
        if count == 0 {
            return self;
        }
        let unreadable_dropped = self.unreadable_in_first(count);
        let dropped = count - unreadable_dropped;
        let mut rest = BlockBuilder::default();
        self.iter().skip(dropped).for_each(|(origin, record)| rest.push(&origin, record));
        let mut unreadable = self.unreadable.split_off(unreadable_dropped);
        unreadable.iter_mut().for_each(|text| text.after -= dropped);
        Self { unreadable, ..rest.finish() }
    }

    /// Drops all but the first `count` records, readable or not. Returns how many are left.
    pub(super) fn keep_first(&mut self, count: usize) -> usize {
        self.unreadable.truncate(self.unreadable_in_first(count));
        if self.records.len() > count - self.unreadable.len() {
            self.records = self.records.take_front(count - self.unreadable.len());
            self.origins.retain(|(index, _)| *index < self.records.len());
        }
        self.count()
    }

    /// Each record with its origin.
    pub fn iter(&self) -> impl Iterator<Item = (Origin, &[u8])> {
        let ends = self.origins.iter().skip(1).map(|(index, _)| *index).chain([self.records.len()]);
        let origins = self.origins.iter().zip(ends).flat_map(|((start, origin), end)| {
            (0..end - start).map(|lines| origin.plus(lines as u64))
        });
        origins.zip(self.records.iter())
    }
}

/// What should be one line holds a line break.
pub struct LineBreak;

/// Appends a caller's record as one line. It may end in a newline.
pub fn push_line(lines: &mut Vec<u8>, record: &[u8]) -> Result<(), LineBreak> {
    let line = record.strip_suffix(b"\n").unwrap_or(record);
    if memchr::memchr(b'\n', line).is_some() {
        return Err(LineBreak);
    }
    lines.extend_from_slice(line);
    lines.push(b'\n');
    Ok(())
}

/// Builds a block record by record.
#[derive(Default)]
pub(super) struct BlockBuilder {
    text: Vec<u8>,
    count: usize,
    origins: Vec<(usize, Origin)>,
    unreadable: Vec<Unreadable>,
}

impl BlockBuilder {
    /// `record` holds no newline.
    pub fn push(&mut self, origin: &Origin, record: &[u8]) {
        let follows_on = self.origins.last().is_some_and(|(index, last)| {
            last.line + (self.count - index) as u64 == origin.line && last.input == origin.input
        });
        if !follows_on {
            self.origins.push((self.count, origin.clone()));
        }
        self.text.extend_from_slice(record);
        self.text.push(b'\n');
        self.count += 1;
    }

    pub fn push_unreadable(&mut self, origin: Origin, text: Vec<u8>, error: String) {
        self.unreadable.push(Unreadable { after: self.count, origin, text, error });
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.unreadable.is_empty()
    }

    pub fn finish(mut self) -> Block {
        self.text.shrink_to_fit();
        let records = Records::from_lines(self.text);
        Block { records, origins: self.origins, unreadable: self.unreadable }
    }
}
