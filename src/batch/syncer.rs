//! Stores checkpoints in the background, so that the writer never waits for the disk.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::journal::Commit;
use super::{Error, spawn};

/// With the time that a commit takes, this bounds the work that a crash redoes.
const INTERVAL: Duration = Duration::from_millis(250);
const EAGER_BYTES: u64 = 1 << 20;

/// Only the newest commit is worth storing.
type Latest = Mutex<Option<Commit>>;

#[derive(PartialEq)]
pub(super) enum Pace {
    /// It syncs only to store a checkpoint.
    Steady,
    /// It keeps the disk busy between checkpoints too, so that little is left at the end.
    Eager,
}

pub(super) struct Syncer {
    latest: Arc<Latest>,
    nudge: SyncSender<()>,
    pace: Pace,
    nudged_at_bytes: u64,
    thread: JoinHandle<Result<(), Error>>,
}

impl Syncer {
    pub fn start(pace: Pace) -> Result<Self, Error> {
        let latest = Arc::new(Mutex::new(None));
        let (nudge, nudged) = mpsc::sync_channel(1);
        let offered = latest.clone();
        let thread = spawn("chunkrelay-sync", move || keep_syncing(&offered, &nudged))?;
        Ok(Self { latest, nudge, pace, nudged_at_bytes: 0, thread })
    }

    pub fn offer(&mut self, commit: Commit) {
        let bytes = commit.output_bytes();
        *lock(&self.latest) = Some(commit);
        if self.pace == Pace::Eager && bytes - self.nudged_at_bytes >= EAGER_BYTES {
            self.nudged_at_bytes = bytes;
            let _ = self.nudge.try_send(());
        }
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the commit in hand, and returns any that is newer.
    pub fn stop(self) -> Result<Option<Commit>, Error> {
        let unstored = lock(&self.latest).take();
        drop(self.nudge);
        self.thread.join().map_err(|_| Error::Internal("the syncing thread panicked".into()))??;
        Ok(unstored)
    }
}

/// Ends at the first error: after a failed sync, a later one can succeed without the data.
fn keep_syncing(latest: &Latest, nudged: &Receiver<()>) -> Result<(), Error> {
    let mut due = Instant::now() + INTERVAL;
    loop {
        let pause = due.saturating_duration_since(Instant::now());
        if nudged.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
            return Ok(());
        }
        if Instant::now() < due {
            let commit = lock(latest).clone();
            commit.as_ref().map_or(Ok(()), Commit::sync_data)?;
        } else {
            due = Instant::now() + INTERVAL;
            let commit = lock(latest).take();
            commit.map_or(Ok(()), Commit::store)?;
        }
    }
}

fn lock(latest: &Latest) -> MutexGuard<'_, Option<Commit>> {
    latest.lock().unwrap_or_else(PoisonError::into_inner)
}
