//! Takes entries from any thread without ever blocking it, and writes them to a spool.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chunkrelay_actors::Records;

use super::event::{Entry, Kind};
use super::settings::WhenFull;
use super::shipper::Shipper;
use super::spool::{Draft, DraftKind};
use crate::units::Timestamp;

/// Events that may wait in memory for the spool's disk, before new work has to.
const MOST_UNWRITTEN: usize = 1 << 20;
/// A segment is read into memory whole.
const MOST_SEGMENT_BYTES: u64 = 32 << 20;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

pub struct Tracker {
    pub reference_field: String,
    pub batch: Option<String>,
    /// `None` stops the thread.
    entries: Sender<Option<Entry>>,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    shipper: Arc<Shipper>,
    unwritten: AtomicUsize,
    is_closing: AtomicBool,
}

impl Tracker {
    /// How often whoever waits for room looks again.
    pub const ROOM_PAUSE: Duration = Duration::from_millis(20);

    pub fn start(
        shipper: Arc<Shipper>,
        reference_field: String,
        batch: Option<String>,
    ) -> io::Result<Self> {
        let (entries, waiting) = mpsc::channel();
        let shared = Arc::new(Shared { shipper, unwritten: 0.into(), is_closing: false.into() });
        let own = shared.clone();
        let thread = thread::Builder::new()
            .name("chunkrelay-spool".into())
            .spawn(move || own.write_all(&waiting))?;
        Ok(Self { reference_field, batch, entries, shared, thread: Mutex::new(Some(thread)) })
    }

    pub fn shipper(&self) -> &Shipper {
        &self.shared.shipper
    }

    /// With no `batch`, it is the tracker's own.
    pub fn record(
        &self,
        kind: Kind,
        batch: Option<&str>,
        job: Option<&str>,
        detail: Option<String>,
        references: Records,
    ) {
        if !references.is_empty() {
            let [batch, job] =
                [batch.or(self.batch.as_deref()), job].map(|label| label.map(String::from));
            self.shared.unwritten.fetch_add(references.len(), Relaxed);
            let _ = self.entries.send(Some(Entry {
                time: Timestamp::now(),
                kind,
                batch,
                job,
                detail,
                references,
            }));
        }
    }

    /// Whether new work may be taken in. What is under way is always recorded.
    pub fn has_room(&self) -> bool {
        self.shared.unwritten.load(Relaxed) < MOST_UNWRITTEN
            && self.shipper().fullness() != Some(WhenFull::Wait)
    }

    /// Flushes, and logs what could not be delivered.
    pub fn close(&self) {
        self.shared.is_closing.store(true, Relaxed);
        let _ = self.entries.send(None);
        let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return;
        };
        let _ = thread.join();
        if let lost @ 1.. = self.shared.unwritten.load(Relaxed) {
            tracing::error!(
                event = "tracking_lost",
                "{lost} events are lost, as the spool could not be written"
            );
        }
        if let Err(left) = self.shipper().close() {
            tracing::error!(event = "tracking_left", "{left}");
        }
    }
}

impl Shared {
    fn write_all(&self, waiting: &Receiver<Option<Entry>>) {
        let (settings, mut open) = (&self.shipper.settings, None::<(Draft<'_>, Instant)>);
        loop {
            let time_left = open.as_ref().map_or(Duration::MAX, |(_, begun)| {
                settings.flush_after.0.saturating_sub(begun.elapsed())
            });
            let next = waiting.recv_timeout(time_left);
            let is_last = matches!(next, Ok(None) | Err(RecvTimeoutError::Disconnected));
            if let Ok(Some(entry)) = next
                && self.insist(|| self.write(&mut open, &entry))
            {
                self.unwritten.fetch_sub(entry.references.len(), Relaxed);
            }
            let is_due = |(draft, begun): &mut (Draft<'_>, Instant)| {
                is_last
                    || draft.events >= settings.flush_events
                    || draft.bytes >= MOST_SEGMENT_BYTES.min(settings.spool_limit.0 / 4)
                    || begun.elapsed() >= settings.flush_after.0
            };
            if let Some((draft, _)) = open.take_if(is_due) {
                self.insist(|| draft.seal());
                self.shipper.nudge();
            }
            if is_last {
                return;
            }
        }
    }

    fn write<'a>(
        &'a self,
        open: &mut Option<(Draft<'a>, Instant)>,
        entry: &Entry,
    ) -> io::Result<()> {
        let Shipper { spool, source, .. } = &*self.shipper;
        if self.shipper.fullness() == Some(WhenFull::Discard) {
            return self.shipper.discard(entry.references.len());
        }
        let (draft, _) = match open {
            Some(open) => open,
            None => open.insert((spool.draft(source, DraftKind::Open)?, Instant::now())),
        };
        draft.add(entry)
    }

    /// Tries until it works, or there is no more time. Returns whether it did.
    fn insist(&self, mut attempt: impl FnMut() -> io::Result<()>) -> bool {
        let Err(error) = attempt() else { return true };
        if !self.is_closing.load(Relaxed) {
            let folder = self.shipper.spool.folder.display();
            tracing::error!(
                event = "spool_failed",
                "cannot write the spool {folder}, and will go on trying: {error}"
            );
        }
        let pause = || (!self.is_closing.load(Relaxed)).then(|| thread::sleep(PAUSE_AFTER_ERROR));
        std::iter::from_fn(pause).any(|()| attempt().is_ok())
    }
}
