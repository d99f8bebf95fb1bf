//! What the schedule's events have added up to. The pool's thread writes it, and any thread reads it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::event::Event;
use crate::schedule::Moment;
use crate::timeline::Recorder;
use crate::{Endpoint, Status, Timeline};

pub(crate) struct Board {
    started: Instant,
    views: Mutex<Views>,
}

struct Views {
    status: Status,
    recorder: Recorder,
}

impl Board {
    pub fn new() -> Self {
        let views = Views { status: Status::new(), recorder: Recorder::default() };
        Self { started: Instant::now(), views: Mutex::new(views) }
    }

    /// The pool's clock.
    pub fn now(&self) -> Moment {
        self.started.elapsed()
    }

    pub fn add_server(&self, endpoint: &dyn Endpoint) {
        let mut views = self.views();
        views.status.add_server(endpoint.name());
        views.recorder.add_server();
    }

    pub fn apply(&self, now: Moment, event: Event) {
        let mut views = self.views();
        views.recorder.apply(now, &event);
        views.status.apply(event);
    }

    pub fn status(&self) -> Status {
        self.views().status.clone()
    }

    pub fn timeline(&self) -> Timeline {
        self.views().recorder.timeline(self.now())
    }

    fn views(&self) -> MutexGuard<'_, Views> {
        self.views.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
