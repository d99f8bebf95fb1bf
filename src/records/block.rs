//! Records as a reader hands them over, with where each came from.

use std::sync::Arc;

use chunkrelay_actors::Records;

/// Where a record starts. Lines count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub input: Arc<str>,
    pub line: u64,
}

impl Origin {
    pub fn plus(&self, lines: u64) -> Self {
        Self { input: self.input.clone(), line: self.line + lines }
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
    /// Drops all but the first `count` records, readable or not. Returns how many are left.
    pub(super) fn keep_first(&mut self, count: usize) -> usize {
        let is_kept = |(earlier, text): &(usize, &Unreadable)| earlier + text.after < count;
        self.unreadable.truncate(self.unreadable.iter().enumerate().take_while(is_kept).count());
        if self.records.len() > count - self.unreadable.len() {
            self.records = self.records.take_front(count - self.unreadable.len());
            self.origins.retain(|(index, _)| *index < self.records.len());
        }
        self.records.len() + self.unreadable.len()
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
