//! Reads the inputs into the pool, after checking and skipping what an earlier run consumed.

use std::sync::Arc;

use chunkrelay_actors::{Feed, Records};
use futures_executor::block_on;
use tokio::sync::mpsc;

use super::checkpoint::Progress;
use super::input_hash::InputHash;
use super::ledger::Entry;
use super::trail::Trail;
use super::{Error, Tally, spawn};
use crate::records::{self, Block, Input, ReadError, ReadOptions};

/// The pool bounds records, but not the text that never reaches it.
const MOST_NOTES_AHEAD: usize = 4096;
const MOST_NOTES_WITH_TEXT: usize = 64;

/// What the writer must know of the input. A block's note is sent before its records are.
pub(super) enum Note {
    Read(Entry),
    Ended(Result<(), ReadError>),
}

pub(super) struct Feeder {
    blocks: Box<dyn Iterator<Item = Result<Block, ReadError>> + Send>,
    /// The rest of the block in which skipping stopped.
    first: Option<(Entry, Records)>,
    records_read: u64,
    hash: InputHash,
    tally: Arc<Tally>,
}

impl Feeder {
    pub fn new(inputs: Vec<Input>, options: ReadOptions, tally: Arc<Tally>) -> Self {
        let blocks = Box::new(records::read(inputs, options, tally.bytes_read.clone()));
        Self { blocks, first: None, records_read: 0, hash: InputHash::default(), tally }
    }

    fn next(&mut self) -> Result<Option<(Entry, Records)>, ReadError> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let Some(Block { records, origins, unreadable }) = self.blocks.next().transpose()? else {
            return Ok(None);
        };
        let entry = Entry::new(self.records_read, records.len(), origins, unreadable);
        self.records_read += records.len() as u64;
        Ok(Some((entry, records)))
    }

    /// An input of which nothing can be read is a wrong set-up, and not a heap of bad records.
    pub fn guard_against_reading_nothing(&mut self) {
        let blocks = std::mem::replace(&mut self.blocks, Box::new(std::iter::empty()));
        self.blocks = Box::new(records::unless_nothing_is_readable(blocks));
    }

    /// Reads up to `progress`. Returns the record known to be good.
    pub fn skip(&mut self, progress: &Progress) -> Result<Option<Records>, Error> {
        let changed = || {
            let records = progress.records + progress.unreadable;
            Error::Refused(format!(
                "the input's first {records} records are not those that the unfinished run consumed; \
                 give it the same input to carry on, or pass --restart to start again"
            ))
        };
        let mut known_good = None;
        let mut records = 0;
        let mut unreadable = 0;
        while records < progress.records || unreadable < progress.unreadable {
            let (mut entry, mut rest) = self.next()?.ok_or_else(changed)?;
            let skipped = rest.take_front((progress.records - records) as usize);
            self.hash.add(&skipped);
            if let Some(index) = progress.known_good.and_then(|index| index.checked_sub(records)) {
                known_good = Some(skipped.single(index as usize));
            }
            records += skipped.len() as u64;
            while unreadable < progress.unreadable && entry.take_unreadable(records + 1).is_some() {
                unreadable += 1;
            }
            let is_in_step = records == progress.records && unreadable == progress.unreadable;
            if !is_in_step && (!rest.is_empty() || entry.unreadable_count() > 0) {
                return Err(changed());
            }
            self.first = is_in_step.then_some((entry, rest));
        }
        if !progress.is_empty() && self.hash.value() != progress.input_hash {
            return Err(changed());
        }
        self.tally.resume_from(progress);
        Ok(known_good)
    }

    /// The thread is never joined, since a read from a pipe cannot be interrupted.
    pub fn start(
        self,
        feed: Feed,
        trail: Option<Arc<Trail>>,
        can_resume: bool,
    ) -> Result<mpsc::Receiver<Note>, Error> {
        let (notes, receiver) = mpsc::channel(MOST_NOTES_AHEAD);
        spawn("chunkrelay-read", move || {
            let ending = self.feed_all(feed, &notes, trail.as_deref(), can_resume);
            let _ = notes.blocking_send(Note::Ended(ending));
        })?;
        Ok(receiver)
    }

    /// It also ends once the writer has left.
    fn feed_all(
        mut self,
        mut feed: Feed,
        notes: &mpsc::Sender<Note>,
        trail: Option<&Trail>,
        can_resume: bool,
    ) -> Result<(), ReadError> {
        while let Some((mut entry, records)) = self.next()? {
            entry.hash = can_resume.then(|| self.hash.add_block(&records));
            if let Some(trail) = trail {
                let first = entry.end - records.len() as u64;
                trail.read(&records, |index| entry.origin_of(first + index as u64));
            }
            self.tally.add_read(records.len() + entry.unreadable_count());
            let Some(place) = block_on(place_for(&entry, notes)) else { break };
            place.send(Note::Read(entry));
            if block_on(feed.send(records)).is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// Unreadable text travels in the notes, so fewer may be ahead of a note that has some.
async fn place_for<'a>(
    entry: &Entry,
    notes: &'a mpsc::Sender<Note>,
) -> Option<mpsc::Permit<'a, Note>> {
    let has_text = entry.unreadable_count() > 0;
    let free_places = if has_text { MOST_NOTES_AHEAD - MOST_NOTES_WITH_TEXT } else { 1 };
    notes.reserve_many(free_places).await.ok()?.next()
}
