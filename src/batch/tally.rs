//! The counts of a run, shared with whatever shows them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::checkpoint::Progress;
use crate::records::{Input, Reject};

const REJECTS_KEPT: usize = 20;
const REJECT_CHARS_KEPT: usize = 300;

/// These cover the whole job, with what earlier runs of it did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub read: u64,
    /// Records whose results are written.
    pub done: u64,
    pub rejected: u64,
    /// Lines in the output.
    pub written: u64,
    /// Records that earlier runs had settled.
    pub resumed: u64,
}

impl Counts {
    pub fn settled(&self) -> u64 {
        self.done + self.rejected
    }

    pub fn pending(&self) -> u64 {
        self.read - self.settled()
    }
}

pub struct Tally {
    counts: Mutex<Counts>,
    latest_rejects: Mutex<VecDeque<Reject>>,
    pub(super) bytes_read: Arc<AtomicU64>,
    /// Unknown if any input is a pipe.
    total_bytes: Option<u64>,
}

impl Tally {
    pub(super) fn new(inputs: &[Input]) -> Self {
        Self {
            counts: Mutex::default(),
            latest_rejects: Mutex::default(),
            bytes_read: Arc::default(),
            total_bytes: inputs.iter().map(Input::size).sum(),
        }
    }

    pub fn counts(&self) -> Counts {
        *self.lock()
    }

    /// How many records there will be, judged by the size of those read so far.
    pub fn expected_records(&self) -> Option<u64> {
        let share = self.bytes_read.load(Relaxed) as f64 / self.total_bytes? as f64;
        (share > 0.0).then(|| (self.counts().read as f64 / share.min(1.0)) as u64)
    }

    /// The last few, oldest first, with the start of each record.
    pub fn latest_rejects(&self) -> Vec<Reject> {
        self.latest_rejects.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    pub(super) fn add_reject(&self, reject: Reject) {
        let mut latest = self.latest_rejects.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.len() == REJECTS_KEPT {
            latest.pop_front();
        }
        latest.push_back(reject.shortened(REJECT_CHARS_KEPT));
    }

    pub(super) fn add_read(&self, records: usize) {
        self.lock().read += records as u64;
    }

    pub(super) fn resume_from(&self, progress: &Progress) {
        self.update(progress);
        let mut counts = self.lock();
        counts.resumed = counts.settled();
        counts.read = counts.resumed;
    }

    pub(super) fn update(&self, progress: &Progress) {
        let mut counts = self.lock();
        counts.done = progress.records + progress.unreadable - progress.rejected;
        counts.rejected = progress.rejected;
        counts.written = progress.written;
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
