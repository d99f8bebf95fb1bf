//! Moves a spool's sealed segments to the back end, in order, for as long as that takes.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::backend::{Access, Backend, Connection};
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
    is_idle: bool,
    is_closing: bool,
    is_closed: bool,
    segments_shipped: u64,
    error: Option<String>,
    has_said_it_is_full: bool,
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
        let (spool, state) = (
            Spool::open(folder).map_err(unusable)?,
            Mutex::new(State { has_news: true, ..State::default() }),
        );
        let shipper = Arc::new(Self {
            spool,
            source,
            settings: settings.clone(),
            backend,
            state,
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
        let (limit, when_full) = (self.settings.spool_limit.0, self.settings.when_full);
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
        let _alone = self.state();
        self.spool.set_discarded(self.spool.discarded() + events as u64)
    }

    /// Waits for the spool to empty, for as long as it is emptying. The error says what is left, and
    /// how to deliver it.
    pub fn close(&self) -> Result<(), String> {
        self.update(|state| (state.has_news, state.is_closing) = (true, true));
        let (mut state, mut since) = (self.state(), Instant::now());
        while (state.has_news || !state.is_idle)
            && since.elapsed() < if state.error.is_some() { REFUSAL_TIME } else { SILENCE_TIME }
        {
            let shipped = state.segments_shipped;
            state = self
                .changed
                .wait_timeout(state, LEAST_RETRY_PAUSE)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            since = if state.segments_shipped > shipped { Instant::now() } else { since };
        }
        state.is_closed = true;
        self.changed.notify_all();
        if state.is_idle || (self.spool.bytes() == 0 && self.spool.discarded() == 0) {
            self.spool.release(self.settings.spool_dir.is_none());
            return Ok(());
        }
        let (folder, backend) = (self.spool.folder.display(), &self.backend);
        Err(format!(
            "{} of events are left in the spool {folder}, as {backend} is away ({}); deliver them with \
             `chunkrelay events --deliver {folder} --track {backend}`",
            ByteSize(self.spool.bytes()),
            state.error.as_deref().unwrap_or("it gives no answer"),
        ))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn keep_shipping(&self) {
        let (mut connection, mut away_since) = (None, None::<Instant>);
        loop {
            let pause = away_since
                .map_or(Duration::MAX, |since| poll_pause(since.elapsed()).max(LEAST_RETRY_PAUSE));
            let was_closing = self.state().is_closing;
            let pause = if was_closing && away_since.is_some() { LEAST_RETRY_PAUSE } else { pause };
            let goes_on = |state: &mut State| {
                !state.is_closed
                    && state.is_closing == was_closing
                    && (away_since.is_some() || !state.has_news)
            };
            let mut state = self
                .changed
                .wait_timeout_while(self.state(), pause, goes_on)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            if state.is_closed {
                return;
            }
            (state.has_news, state.is_idle) = (false, false);
            let is_closing = state.is_closing;
            drop(state);
            let error = self.ship_all(&mut connection).err().map(|error| error.to_string());
            match (&error, away_since) {
                (Some(error), None) => tracing::warn!(
                    event = "tracking_away",
                    "{} is away, so events wait in the spool: {error}",
                    self.backend
                ),
                (None, Some(_)) => tracing::info!(
                    event = "tracking_back",
                    "{} is back, and has the events that waited",
                    self.backend
                ),
                _ => {}
            }
            away_since = error.as_ref().map(|_| away_since.unwrap_or_else(Instant::now));
            // Left open at the end, SQLite would leave its log for the next reader to recover.
            connection.take_if(|_| error.is_some() || is_closing);
            self.update(|state| (state.is_idle, state.error) = (error.is_none(), error));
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
                let (segment, is_damaged) = segment::decode(id_of(&path).into(), fs::read(&path)?)
                    .map_err(io::Error::other)?;
                connection.commit(&self.spool.id, &segment, std::mem::take(&mut is_in_doubt))?;
                if is_damaged {
                    let kept = path.with_extension("damaged");
                    fs::copy(&path, &kept)?;
                    tracing::error!(
                        event = "damaged",
                        "{} is damaged; the events that could be read were delivered",
                        kept.display()
                    );
                }
                self.spool.remove(&path)?;
                self.update(|state| {
                    (state.segments_shipped, state.error) = (state.segments_shipped + 1, None)
                });
            }
            if !self.report_discards()? {
                return Ok(());
            }
        }
    }

    /// Puts the count of dropped events in a segment, if there is one. Returns whether there was.
    fn report_discards(&self) -> io::Result<bool> {
        let mut state = self.state();
        let count @ 1.. = self.spool.discarded() else { return Ok(false) };
        let mut references = References::default();
        references.push("");
        let (time, detail) = (Timestamp::now(), Some(count.to_string()));
        let mut draft = self.spool.draft(&self.source, DraftKind::Open)?;
        draft.add(&Entry {
            time,
            kind: Kind::Discarded,
            batch: None,
            job: None,
            detail,
            references: references.finish(),
        })?;
        draft.seal()?;
        state.has_said_it_is_full = false;
        tracing::warn!(
            event = "discarded",
            count,
            "{count} events were discarded while the spool was full"
        );
        self.spool.set_discarded(0).map(|()| true)
    }
}
