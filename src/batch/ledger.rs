//! Remembers where the unsettled records came from, and what could not be read between them.

use std::collections::VecDeque;

use super::input_hash::BlockHash;
use crate::records::{Origin, Unreadable};

/// What is known of one block, apart from its records.
pub(super) struct Entry {
    first: u64,
    pub end: u64,
    origins: Vec<(usize, Origin)>,
    unreadable: VecDeque<Unreadable>,
    /// `None` if the run cannot be resumed.
    pub hash: Option<BlockHash>,
}

impl Entry {
    pub fn new(
        first: u64,
        records: usize,
        origins: Vec<(usize, Origin)>,
        unreadable: Vec<Unreadable>,
    ) -> Self {
        Self {
            first,
            end: first + records as u64,
            origins,
            unreadable: unreadable.into(),
            hash: None,
        }
    }

    pub fn origin_of(&self, record: u64) -> Option<Origin> {
        let index = record.checked_sub(self.first)? as usize;
        let known = self.origins.partition_point(|(start, _)| *start <= index);
        let (start, origin) = self.origins.get(known.checked_sub(1)?)?;
        Some(origin.plus((index - start) as u64))
    }

    pub fn unreadable_count(&self) -> usize {
        self.unreadable.len()
    }

    /// The next unreadable text that has fewer than `records` records of the run before it.
    pub fn take_unreadable(&mut self, records: u64) -> Option<Unreadable> {
        let is_due = self.first + (self.unreadable.front()?.after as u64) < records;
        is_due.then(|| self.unreadable.pop_front())?
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: VecDeque<Entry>,
    /// How many records the entries so far cover.
    pub end: u64,
    hash_at_end: Option<u64>,
}

impl Ledger {
    pub fn push(&mut self, entry: Entry) {
        self.end = entry.end;
        self.hash_at_end = entry.hash.as_ref().map(|hash| hash.at_end);
        self.entries.push_back(entry);
    }

    /// The hash of the first `records`, a number that may only rise.
    pub fn hash_of_first(&mut self, records: u64) -> Option<u64> {
        match self.entries.iter_mut().find(|entry| records < entry.end) {
            Some(entry) => Some(entry.hash.as_mut()?.short_of((entry.end - records) as usize)),
            None => self.hash_at_end,
        }
    }

    pub fn origin_of(&self, record: u64) -> Option<Origin> {
        self.entries.iter().find(|entry| record < entry.end)?.origin_of(record)
    }

    /// The next unreadable text among or right after the first `records`, which are forgotten.
    pub fn take_unreadable(&mut self, records: u64) -> Option<Unreadable> {
        loop {
            let entry = self.entries.front_mut()?;
            let unreadable = entry.take_unreadable(records + 1);
            if unreadable.is_some() || entry.end > records {
                return unreadable;
            }
            self.entries.pop_front();
        }
    }
}
