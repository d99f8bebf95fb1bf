//! Takes entries from any thread without ever blocking it, and writes them to a spool.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chunkrelay_actors::Records;

use super::event::{Entry, Kind};
use super::settings::{Settings, WhenFull};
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
    messages: Sender<Message>,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

enum Message {
    Entry(Entry),
    Stop,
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
        let (messages, waiting) = mpsc::channel();
        let shared = Arc::new(Shared { shipper, unwritten: 0.into(), is_closing: false.into() });
        let writer = shared.clone();
        let thread = thread::Builder::new()
            .name("chunkrelay-spool".into())
            .spawn(move || writer.keep_writing(&waiting))?;
        Ok(Self { reference_field, batch, messages, shared, thread: Mutex::new(Some(thread)) })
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
        if references.is_empty() {
            return;
        }
        self.shared.unwritten.fetch_add(references.len(), Relaxed);
        let _ = self.messages.send(Message::Entry(Entry {
            time: Timestamp::now(),
            kind,
            batch: batch.or(self.batch.as_deref()).map(String::from),
            job: job.map(String::from),
            detail,
            references,
        }));
    }

    /// Whether new work may be taken in. What is under way is always recorded.
    pub fn has_room(&self) -> bool {
        self.shared.unwritten.load(Relaxed) < MOST_UNWRITTEN
            && self.shipper().fullness() != Some(WhenFull::Wait)
    }

    /// Flushes, and logs what could not be delivered.
    pub fn close(&self) {
        self.shared.is_closing.store(true, Relaxed);
        let _ = self.messages.send(Message::Stop);
        let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return;
        };
        let _ = thread.join();
        let lost = self.shared.unwritten.load(Relaxed);
        if lost > 0 {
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

/// The segment that is being written.
struct Open<'a> {
    draft: Draft<'a>,
    begun: Instant,
}

impl Open<'_> {
    fn time_left(&self, settings: &Settings) -> Duration {
        settings.flush_after.0.saturating_sub(self.begun.elapsed())
    }

    fn is_due(&self, settings: &Settings) -> bool {
        self.draft.events >= settings.flush_events
            || self.draft.bytes >= MOST_SEGMENT_BYTES.min(settings.spool_limit.0 / 4)
            || self.time_left(settings).is_zero()
    }
}

impl Shared {
    fn keep_writing(&self, waiting: &Receiver<Message>) {
        let settings = &self.shipper.settings;
        let mut open: Option<Open<'_>> = None;
        let mut is_last = false;
        while !is_last {
            let time_left = open.as_ref().map_or(Duration::MAX, |open| open.time_left(settings));
            match waiting.recv_timeout(time_left) {
                Ok(Message::Entry(entry)) => {
                    if self.insist(|| self.write(&mut open, &entry)) {
                        self.unwritten.fetch_sub(entry.references.len(), Relaxed);
                    }
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => is_last = true,
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Some(due) = open.take_if(|open| is_last || open.is_due(settings)) {
                self.insist(|| due.draft.seal());
                self.shipper.nudge();
            }
        }
    }

    fn write<'a>(&'a self, open: &mut Option<Open<'a>>, entry: &Entry) -> io::Result<()> {
        if self.shipper.fullness() == Some(WhenFull::Discard) {
            return self.shipper.discard(entry.references.len());
        }
        let open = match open {
            Some(open) => open,
            None => {
                let draft = self.shipper.spool.draft(&self.shipper.source, DraftKind::Open)?;
                open.insert(Open { draft, begun: Instant::now() })
            }
        };
        open.draft.add(entry)
    }

    /// Tries until it works, or the tracker is closing. Returns whether it did.
    fn insist(&self, mut attempt: impl FnMut() -> io::Result<()>) -> bool {
        let Err(error) = attempt() else { return true };
        if !self.is_closing.load(Relaxed) {
            let folder = self.shipper.spool.folder.display();
            tracing::error!(
                event = "spool_failed",
                "cannot write the spool {folder}, and will go on trying: {error}"
            );
        }
        while !self.is_closing.load(Relaxed) {
            thread::sleep(PAUSE_AFTER_ERROR);
            if attempt().is_ok() {
                return true;
            }
        }
        false
    }
}
