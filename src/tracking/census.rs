//! How many documents each component has seen, worked out the same for every back end.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow::Continue;

use foldhash::HashMap;
use serde::Serialize;

use super::backend::{Backend, Filter};
use super::event::{Event, Kind, key_of};
use crate::units::time_between;

/// What one component has reported, or a hub of one child, as `HUB > CHILD`.
#[derive(Serialize)]
pub struct SourceSummary {
    pub source: String,
    pub first: String,
    pub last: String,
    /// How many distinct documents each event has befallen.
    pub documents: BTreeMap<Kind, u64>,
    /// Documents that it has done with, over the time from its first event to its last.
    pub documents_per_second: Option<f64>,
}

struct Count {
    summary: SourceSummary,
    /// For each document, a bit for each kind of event.
    seen: HashMap<u64, u16>,
}

fn bit(kind: Kind) -> u16 {
    1 << kind as u16
}

impl Count {
    fn new(source: &str, time: &str) -> Self {
        let summary = SourceSummary {
            source: source.into(),
            first: time.into(),
            last: time.into(),
            documents: BTreeMap::new(),
            documents_per_second: None,
        };
        Self { summary, seen: HashMap::default() }
    }

    fn add(&mut self, event: &Event) {
        let kinds = self.seen.entry(key_of(&event.reference)).or_default();
        let is_new = *kinds & bit(event.event) == 0;
        *kinds |= bit(event.event);
        *self.summary.documents.entry(event.event).or_default() +=
            event.events_discarded().unwrap_or(is_new.into());
        if event.time < self.summary.first {
            self.summary.first.clone_from(&event.time);
        } else if event.time > self.summary.last {
            self.summary.last.clone_from(&event.time);
        }
    }

    fn finish(self) -> SourceSummary {
        let Self { mut summary, seen } = self;
        let mut ends = bit(Kind::Stored) | bit(Kind::Indexed) | bit(Kind::Rejected);
        // A hub is not done with what it has only transformed.
        if !summary.source.starts_with("hub_") {
            ends |= bit(Kind::Processed);
        }
        let done = seen.values().filter(|&kinds| kinds & ends != 0).count();
        let took = time_between(&summary.first, &summary.last).filter(|took| !took.is_zero());
        summary.documents_per_second = took.map(|took| done as f64 / took.as_secs_f64());
        summary
    }
}

impl Backend {
    /// In the order in which the components first reported.
    pub fn summary(&self, filter: &Filter) -> io::Result<Vec<SourceSummary>> {
        let mut counts = HashMap::<String, Count>::default();
        let mut add = |source: String, event: &Event| {
            let count = counts.entry(source);
            count.or_insert_with_key(|source| Count::new(source, &event.time)).add(event);
        };
        self.each(filter, |event| {
            add(event.source.clone(), &event);
            if matches!(event.event, Kind::Queued | Kind::Indexed | Kind::Committed)
                && let Some(child) = event.child_if_any()
            {
                add(format!("{} > {child}", event.source), &event);
            }
            Continue(())
        })?;
        let mut summaries: Vec<_> = counts.into_values().map(Count::finish).collect();
        summaries
            .sort_by(|one, other| (&one.first, &one.source).cmp(&(&other.first, &other.source)));
        Ok(summaries)
    }
}
