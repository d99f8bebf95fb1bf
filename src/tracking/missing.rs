//! Which documents have yet to get somewhere, worked out the same for every back end.

use std::io;
use std::ops::ControlFlow::Continue;
use std::time::SystemTime;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::backend::{Access, Backend, Filter};
use super::event::{Event, Kind, NOT_FORWARDED, key_of};

impl Backend {
    /// The last event of each document that has never had the event `wanted`, has been rejected
    /// since, or has been queued since for a child that should give it.
    pub fn missing(&self, filter: &Filter, wanted: Kind) -> io::Result<Vec<Event>> {
        let mut connection = self.connect(Access::Read)?;
        let mut search = Search { wanted, arrivals: HashMap::default(), missing: IndexMap::new() };
        // Arrivals come first, so that only the documents that are missing are ever held whole.
        let arrivals = Filter { event: Some(wanted), ..filter.clone() };
        for filter in [&arrivals, filter] {
            connection.each(filter, &mut |event| {
                search.add(event);
                Continue(())
            })?;
        }
        Ok(search.missing.into_values().collect())
    }
}

fn is_only_stored(event: &Event) -> bool {
    event.event == Kind::Stored && event.detail.as_deref() == Some(NOT_FORWARDED)
}

/// Its keys stand for a document anywhere, or for a document at one child of one hub.
struct Search {
    wanted: Kind,
    /// When each last had the wanted event.
    arrivals: HashMap<u64, SystemTime>,
    /// The last event of each.
    missing: IndexMap<u64, Event>,
}

impl Search {
    fn add(&mut self, event: Event) {
        let anywhere = key_of(&event.reference);
        let at_child = key_of((&event.reference, &event.source, event.child_if_any()));
        if event.event == self.wanted {
            self.note_arrival(anywhere, &event);
            if self.is_per_child() {
                self.note_arrival(at_child, &event);
            }
        } else if self.is_per_child() && is_only_stored(&event) {
            self.note_arrival(anywhere, &event);
        } else if let Some(key) = self.missed_as(&event, anywhere, at_child) {
            let is_later = |known: &Event| (&known.time, known.event) <= (&event.time, event.event);
            if self.missing.get(&key).is_none_or(is_later) {
                self.missing.insert(key, event);
            }
        }
    }

    fn is_per_child(&self) -> bool {
        matches!(self.wanted, Kind::Indexed | Kind::Committed)
    }

    fn note_arrival(&mut self, key: u64, event: &Event) {
        if let Some(time) = self.time_if_after_arrival(key, event) {
            self.arrivals.insert(key, time);
            // It may have got there since the first look.
            self.missing.shift_remove(&key);
        }
    }

    /// The key under which this event shows its document to be missing, if it does.
    fn missed_as(&self, event: &Event, anywhere: u64, at_child: u64) -> Option<u64> {
        let is_after_arrival = |key| self.time_if_after_arrival(key, event).is_some();
        match event.event {
            Kind::Discarded => None,
            _ if !self.arrivals.contains_key(&anywhere) => Some(anywhere),
            Kind::Queued if self.is_per_child() && is_after_arrival(at_child) => Some(at_child),
            _ if self.missing.contains_key(&at_child) => Some(at_child),
            // A worker also fails records that have been done, when they are sent to test it.
            Kind::Rejected if event.source.starts_with("worker_") => None,
            Kind::Rejected if is_after_arrival(anywhere) => Some(anywhere),
            _ => None,
        }
    }

    fn time_if_after_arrival(&self, key: u64, event: &Event) -> Option<SystemTime> {
        let time = humantime::parse_rfc3339(&event.time).ok()?;
        self.arrivals.get(&key).is_none_or(|&arrival| arrival < time).then_some(time)
    }
}
