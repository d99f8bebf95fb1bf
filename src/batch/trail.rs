//! Tells tracking what becomes of a run's records.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chunkrelay_actors::{Departure, Records};

use crate::records::Origin;
use crate::tracking::{Kind, References, Tracker};

pub(super) struct Trail {
    tracker: Arc<Tracker>,
    job: String,
    /// The number of the first record that is not yet written, and the references from there on.
    unsettled: Mutex<(u64, Records)>,
}

fn place(origin: &Origin) -> String {
    format!("{}:{}", origin.input, origin.line())
}

impl Trail {
    pub fn new(tracker: Arc<Tracker>, job: String, first: u64) -> Self {
        Self { tracker, job, unsettled: Mutex::new((first, Records::default())) }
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
        self.unsettled().1.append(references.clone());
        self.record(Kind::Added, None, references);
    }

    pub fn departed(&self, departure: &Departure) {
        let (first, mut references) = self.unsettled().clone();
        references.take_front(departure.first.saturating_sub(first) as usize);
        self.record(
            Kind::of(departure),
            Some(departure.to_string()),
            references.take_front(departure.records),
        );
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
        let (first, references) = &mut *self.unsettled();
        references.take_front((end - std::mem::replace(first, end)) as usize)
    }

    fn unsettled(&self) -> MutexGuard<'_, (u64, Records)> {
        self.unsettled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, kind: Kind, detail: Option<String>, references: Records) {
        self.tracker.record(kind, None, Some(&self.job), detail, references);
    }
}
