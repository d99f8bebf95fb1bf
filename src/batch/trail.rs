//! Tells tracking what becomes of a run's records.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chunkrelay_actors::{Departure, Records};

use crate::records::Origin;
use crate::tracking::{Kind, References, Tracker};

pub(super) struct Trail {
    tracker: Arc<Tracker>,
    job: String,
    unsettled: Mutex<Unsettled>,
}

/// The records that are not yet written.
#[derive(Clone)]
struct Unsettled {
    first: u64,
    references: Records,
}

impl Unsettled {
    /// Takes the references of those before number `end`.
    fn take_up_to(&mut self, end: u64) -> Records {
        let taken = self.references.take_front(end.saturating_sub(self.first) as usize);
        self.first = self.first.max(end);
        taken
    }
}

fn place(origin: &Origin) -> String {
    format!("{}:{}", origin.input, origin.line())
}

impl Trail {
    pub fn new(tracker: Arc<Tracker>, job: String, first: u64) -> Self {
        let unsettled = Mutex::new(Unsettled { first, references: Records::default() });
        Self { tracker, job, unsettled }
    }

    /// It blocks while the spool is full.
    pub fn read(&self, records: &Records, origin_of: impl Fn(usize) -> Option<Origin>) {
        while !self.tracker.has_room() {
            std::thread::sleep(Tracker::ROOM_PAUSE);
        }
        let mut references = References::default();
        for (index, record) in records.iter().enumerate() {
            references.push_of(record, &self.tracker.reference_field, || {
                Some(origin_of(index).as_ref().map(place).unwrap_or_default())
            });
        }
        let references = references.finish();
        self.unsettled().references.append(references.clone());
        self.record(Kind::Added, None, references);
    }

    pub fn departed(&self, departure: &Departure) {
        let mut unsettled = self.unsettled().clone();
        unsettled.take_up_to(departure.first);
        let references = unsettled.references.take_front(departure.records);
        self.record(Kind::of(departure), Some(departure.to_string()), references);
    }

    /// The results of all records before number `end` are written.
    pub fn processed_up_to(&self, end: u64) {
        self.record(Kind::Processed, None, self.settle(end));
    }

    pub fn rejected(&self, record: u64, why: String) {
        self.processed_up_to(record);
        self.record(Kind::Rejected, Some(why), self.settle(record + 1));
    }

    /// Text that never became a record.
    pub fn unreadable(&self, origin: &Origin, text: &[u8], why: String) {
        let mut references = References::default();
        references.push_of(text, &self.tracker.reference_field, || Some(place(origin)));
        let references = references.finish();
        self.record(Kind::Added, None, references.clone());
        self.record(Kind::Rejected, Some(why), references);
    }

    fn settle(&self, end: u64) -> Records {
        self.unsettled().take_up_to(end)
    }

    fn unsettled(&self) -> MutexGuard<'_, Unsettled> {
        self.unsettled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, kind: Kind, detail: Option<String>, references: Records) {
        self.tracker.record(kind, None, Some(&self.job), detail, references);
    }
}
