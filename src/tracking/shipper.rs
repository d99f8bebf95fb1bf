//! Moves a spool's sealed segments to the back end, in order, for as long as that takes.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::backend::{Access, Backend, Connection, is_away};
use super::event::{Entry, Kind, References};
use super::segment;
use super::settings::{Settings, WhenFull};
use super::spool::{DraftKind, Spool, id_of};
use crate::metrics::{Metrics, Value};
use crate::protocol::poll_pause;
use crate::units::Timestamp;

/// How long a stopping component waits for a back end that refuses, and for one that says nothing.
const REFUSAL_TIME: Duration = Duration::from_secs(3);
const SILENCE_TIME: Duration = Duration::from_secs(30);
const LEAST_RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A spool, and the thread that empties it.
pub struct Shipper {
    pub spool: Spool,
    pub source: String,
    pub settings: Settings,
    backend: Backend,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// There may be a segment that the thread has not seen.
    has_news: bool,
    /// The thread has shipped all that it has seen.
    is_idle: bool,
    is_closing: bool,
    is_closed: bool,
    segments_shipped: u64,
    error: Option<io::Error>,
    has_said_it_is_full: bool,
}

/// A run of attempts that have failed.
#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    /// Otherwise it will not end until somebody mends something.
    is_away: bool,
}

impl Shipper {
    /// `None` if the settings name no back end. `usual_folder` is for settings that name no spool.
    pub fn start(
        settings: &Settings,
        source: String,
        usual_folder: &Path,
    ) -> Result<Option<Arc<Self>>, String> {
        let Some(backend) = settings.backend.clone() else { return Ok(None) };
        let folder = settings.spool_dir.as_deref().unwrap_or(usual_folder);
        let unusable =
            |error: io::Error| format!("cannot use the spool {}: {error}", folder.display());
        let shipper = Arc::new(Self {
            spool: Spool::open(folder).map_err(unusable)?,
            source,
            settings: settings.clone(),
            backend,
            state: Mutex::new(State { has_news: true, ..State::default() }),
            changed: Condvar::new(),
        });
        let own = shipper.clone();
        // It is never joined, since a database can hang.
        thread::Builder::new()
            .name("chunkrelay-ship".into())
            .spawn(move || own.keep_shipping())
            .map_err(unusable)?;
        Ok(Some(shipper))
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn measure(&self, metrics: &mut Metrics) {
        let is_up = self.state().error.is_none();
        metrics.add(
            "tracking_spool_bytes",
            "Events that wait for the back end",
            &[],
            Value::Gauge(self.spool.bytes() as f64),
        );
        metrics.add(
            "tracking_backend_up",
            "Whether the back end took what it was last offered",
            &[],
            Value::Gauge(u8::from(is_up).into()),
        );
    }

    /// Tells it that a segment has been sealed.
    pub fn nudge(&self) {
        self.update(|state| state.has_news = true);
    }

    /// What to do with more events, if there is no room for them.
    pub fn fullness(&self) -> Option<WhenFull> {
        let limit = self.settings.spool_limit.0;
        let when_full = self.settings.when_full;
        if self.spool.bytes() < limit {
            return None;
        }
        if !std::mem::replace(&mut self.state().has_said_it_is_full, true) {
            let effect =
                if when_full == WhenFull::Wait { "new work waits" } else { "events are discarded" };
            tracing::warn!(
                event = "spool_full",
                "the spool is full, at {}; {effect} until the back end catches up",
                ByteSize(limit)
            );
        }
        Some(when_full)
    }

    pub fn discard(&self, events: usize) -> io::Result<()> {
        // The thread must not reset the count between this read and this write.
        let _locked = self.state();
        self.spool.set_discarded(self.spool.discarded() + events as u64)
    }

    /// Waits for the spool to empty, for as long as it is emptying. The error says what is left, and
    /// how to deliver it.
    pub fn close(&self) -> Result<(), String> {
        self.update(|state| {
            state.has_news = true;
            state.is_closing = true;
        });
        let mut state = self.wait_until_idle();
        state.is_closed = true;
        self.changed.notify_all();
        if state.is_idle || (self.spool.bytes() == 0 && self.spool.discarded() == 0) {
            self.spool.release(self.settings.spool_dir.is_none());
            return Ok(());
        }
        Err(self.what_is_left(state.error.as_ref()))
    }

    /// Gives up when no segment has been shipped for too long.
    fn wait_until_idle(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let mut last_progress = Instant::now();
        while state.has_news || !state.is_idle {
            let patience = if state.error.is_some() { REFUSAL_TIME } else { SILENCE_TIME };
            if last_progress.elapsed() >= patience {
                break;
            }
            let shipped = state.segments_shipped;
            let woken = self.changed.wait_timeout(state, LEAST_RETRY_PAUSE);
            (state, _) = woken.unwrap_or_else(PoisonError::into_inner);
            if state.segments_shipped > shipped {
                last_progress = Instant::now();
            }
        }
        state
    }

    fn what_is_left(&self, error: Option<&io::Error>) -> String {
        let backend = &self.backend;
        let why = match error {
            None => format!("{backend} is away (it gives no answer);"),
            Some(error) if is_away(error) => format!("{backend} is away ({error});"),
            Some(error) => {
                format!("they cannot be delivered to {backend} ({error}); mend that, and")
            }
        };
        let folder = self.spool.folder.display();
        format!(
            "{} of events are left in the spool {folder}, as {why} deliver them with \
             `chunkrelay events --deliver {folder} --track {backend}`",
            ByteSize(self.spool.bytes()),
        )
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn keep_shipping(&self) {
        let mut connection = None;
        let mut outage = None;
        while self.wait_for_a_turn(outage) {
            let is_closing = self.state().is_closing;
            let error = self.ship_all(&mut connection).err();
            self.log_any_change(outage, error.as_ref());
            outage = error.as_ref().map(|error| Outage {
                since: outage.map_or_else(Instant::now, |outage| outage.since),
                is_away: is_away(error),
            });
            // Left open at the end, SQLite would leave its log for the next reader to recover.
            if error.is_some() || is_closing {
                connection = None;
            }
            self.update(|state| {
                state.is_idle = error.is_none();
                state.error = error;
            });
        }
    }

    /// Waits for news or, in an outage, for the time to try again. Returns false once it is closed.
    fn wait_for_a_turn(&self, outage: Option<Outage>) -> bool {
        let state = self.state();
        let was_closing = state.is_closing;
        let pause = match outage {
            None => Duration::MAX,
            Some(_) if was_closing => LEAST_RETRY_PAUSE,
            Some(outage) => poll_pause(outage.since.elapsed()).max(LEAST_RETRY_PAUSE),
        };
        let is_time = |state: &State| {
            state.is_closed
                || state.is_closing != was_closing
                || (state.has_news && outage.is_none())
        };
        let woken = self.changed.wait_timeout_while(state, pause, |state| !is_time(state));
        let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return false;
        }
        state.has_news = false;
        state.is_idle = false;
        true
    }

    fn log_any_change(&self, before: Option<Outage>, error: Option<&io::Error>) {
        if before.map(|outage| outage.is_away) == error.map(is_away) {
            return;
        }
        let backend = &self.backend;
        match error {
            Some(error) if is_away(error) => tracing::warn!(
                event = "tracking_away",
                "{backend} is away, so events wait in the spool: {error}"
            ),
            Some(error) => tracing::error!(
                event = "tracking_failed",
                "events cannot be delivered to {backend}, and wait in the spool until this is \
                 mended: {error}"
            ),
            None => tracing::info!(
                event = "tracking_back",
                "{backend} is back, and has the events that waited"
            ),
        }
    }

    fn ship_all(&self, open: &mut Option<Box<dyn Connection>>) -> io::Result<()> {
        // Only what was in hand when the last connection ended can have arrived unbeknown.
        let mut is_in_doubt =
            open.is_none() && (self.spool.had_segments || self.state().error.is_some());
        let connection = match open {
            Some(connection) => connection,
            None => open.insert(self.backend.connect(Access::Write)?),
        };
        loop {
            for path in self.spool.sealed()? {
                if self.state().is_closed {
                    return Ok(());
                }
                self.ship(connection.as_mut(), &path, is_in_doubt)?;
                is_in_doubt = false;
            }
            if !self.report_discards()? {
                return Ok(());
            }
        }
    }

    fn ship(
        &self,
        connection: &mut dyn Connection,
        path: &Path,
        is_in_doubt: bool,
    ) -> io::Result<()> {
        let segment =
            segment::decode(id_of(path).into(), fs::read(path)?).map_err(io::Error::other)?;
        connection.commit(&self.spool.id, &segment, is_in_doubt)?;
        if segment.is_damaged {
            let kept = path.with_extension("damaged");
            fs::copy(path, &kept)?;
            tracing::error!(
                event = "damaged",
                "{} is damaged; the events that could be read were delivered",
                kept.display()
            );
        }
        self.spool.remove(path)?;
        self.update(|state| {
            state.segments_shipped += 1;
            state.error = None;
        });
        Ok(())
    }

    /// Puts the count of dropped events in a segment, if there is one. Returns whether there was.
    fn report_discards(&self) -> io::Result<bool> {
        let mut state = self.state();
        let count = self.spool.discarded();
        if count == 0 {
            return Ok(false);
        }
        let mut references = References::default();
        references.push("");
        let mut draft = self.spool.draft(&self.source, DraftKind::Open)?;
        draft.add(&Entry {
            time: Timestamp::now(),
            kind: Kind::Discarded,
            batch: None,
            job: None,
            detail: Some(count.to_string()),
            references: references.finish(),
        })?;
        draft.seal()?;
        state.has_said_it_is_full = false;
        tracing::warn!(
            event = "discarded",
            count,
            "{count} events were discarded while the spool was full"
        );
        self.spool.set_discarded(0)?;
        Ok(true)
    }
}
