//! What the events can be asked. Each answer is worked out here, the same for every back end.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow::Continue;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde::Serialize;

use super::backend::{Access, Backend, Filter};
use super::event::{Event, Kind};

/// One document's path.
#[derive(Serialize)]
pub struct Trace {
    pub reference: String,
    /// In order of time.
    pub events: Vec<Event>,
    /// The same, with each component's run of retries told once.
    pub steps: Vec<Step>,
    /// Where its latest operation has got to, in each component and at each child.
    pub outcomes: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Step {
    pub times: usize,
    /// The first, with the detail of the first that gives a failure.
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Serialize)]
pub struct Outcome {
    /// `done`, `rejected`, or `stopped` if nothing has followed an event that something should.
    pub state: &'static str,
    #[serde(flatten)]
    pub last: Event,
}

/// What one component has reported.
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

fn hash(reference: &str) -> u64 {
    twox_hash::XxHash3_64::oneshot(reference.as_bytes())
}

impl Backend {
    pub fn trace(&self, filter: &Filter) -> io::Result<Trace> {
        let mut events = Vec::new();
        self.connect(Access::Read)?.each(filter, &mut |event| {
            events.push(event);
            Continue(())
        })?;
        events.sort_by(|one, other| (&one.time, one.event).cmp(&(&other.time, other.event)));
        Ok(Trace {
            reference: filter.reference.clone().unwrap_or_default(),
            steps: steps(&events),
            outcomes: outcomes(&events),
            events,
        })
    }

    /// In the order in which the components first reported.
    pub fn summary(&self, filter: &Filter) -> io::Result<Vec<SourceSummary>> {
        // For each document, a bit for each kind of event.
        let mut sources: HashMap<String, (SourceSummary, HashMap<u64, u16>)> = HashMap::default();
        self.connect(Access::Read)?.each(
            filter,
            &mut |Event { time, reference, event, source, detail, .. }| {
                let (summary, seen) = sources.entry(source).or_insert_with_key(|source| {
                    let (source, first, last) = (source.clone(), time.clone(), time.clone());
                    (
                        SourceSummary {
                            source,
                            first,
                            last,
                            documents: BTreeMap::new(),
                            documents_per_second: None,
                        },
                        HashMap::default(),
                    )
                });
                let (kinds, bit) = (seen.entry(hash(&reference)).or_default(), 1 << event as u16);
                let dropped = detail
                    .filter(|_| event == Kind::Discarded)
                    .and_then(|count| count.parse().ok());
                *summary.documents.entry(event).or_default() +=
                    dropped.unwrap_or(u64::from(*kinds & bit == 0));
                *kinds |= bit;
                if time < summary.first {
                    summary.first = time;
                } else if time > summary.last {
                    summary.last = time;
                }
                Continue(())
            },
        )?;
        let ends = [Kind::Stored, Kind::Processed, Kind::Indexed, Kind::Rejected];
        let with_rate = |(summary, seen): (SourceSummary, HashMap<u64, u16>)| {
            // A hub is not done with what it has only transformed.
            let is_hub = summary.source.starts_with("hub_");
            let bits: u16 = ends
                .iter()
                .filter(|&&kind| !(is_hub && kind == Kind::Processed))
                .map(|&kind| 1 << kind as u16)
                .sum();
            let took = crate::units::time_between(&summary.first, &summary.last)
                .filter(|took| !took.is_zero());
            let done = seen.values().filter(|&kinds| kinds & bits != 0).count();
            SourceSummary {
                documents_per_second: took.map(|took| done as f64 / took.as_secs_f64()),
                ..summary
            }
        };
        let mut summaries: Vec<_> = sources.into_values().map(with_rate).collect();
        summaries.sort_by(|one, other| one.first.cmp(&other.first));
        Ok(summaries)
    }

    /// The last event of each document that has had no event of the kind `wanted`.
    pub fn missing(&self, filter: &Filter, wanted: Kind) -> io::Result<Vec<Event>> {
        let (mut connection, mut arrived) = (self.connect(Access::Read)?, HashSet::default());
        connection.each(&Filter { event: Some(wanted), ..filter.clone() }, &mut |event| {
            arrived.insert(hash(&event.reference));
            Continue(())
        })?;
        let mut missing = IndexMap::<u64, Event>::new();
        connection.each(filter, &mut |event| {
            let document = hash(&event.reference);
            // It may have got there since the first look.
            if event.event == wanted && arrived.insert(document) {
                missing.shift_remove(&document);
            }
            let is_latest = missing
                .get(&document)
                .is_none_or(|known| (&known.time, known.event) <= (&event.time, event.event));
            if is_latest && event.event != Kind::Discarded && !arrived.contains(&document) {
                missing.insert(document, event);
            }
            Continue(())
        })?;
        Ok(missing.into_values().collect())
    }
}

fn steps(events: &[Event]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let gives_a_failure =
        |event: &Event| event.detail.as_ref().is_some_and(|detail| detail.contains(" failed: "));
    for event in events {
        let previous = steps.iter_mut().rev().find(|step| step.event.source == event.source);
        match previous.filter(|step| [step.event.event, event.event] == [Kind::Retried; 2]) {
            Some(step) => {
                step.times += 1;
                if !gives_a_failure(&step.event) {
                    step.event.detail.clone_from(&event.detail);
                }
            }
            None => steps.push(Step { times: 1, event: event.clone() }),
        }
    }
    steps
}

/// At a hub, the detail of each event from `queued` on starts with the child's name.
fn outcomes(events: &[Event]) -> Vec<Outcome> {
    let mut latest = IndexMap::<(&str, Option<&str>), &Event>::new();
    for event in events {
        let (source, named) = (
            event.source.as_str(),
            event.detail.as_deref().and_then(|detail| detail.split(',').next()),
        );
        match event.event {
            Kind::Added | Kind::Updated | Kind::Deleted => {
                latest.retain(|(other, _), _| *other != source)
            }
            Kind::Queued => drop(latest.shift_remove(&(source, None))),
            _ => {}
        }
        let child =
            named.filter(|_| event.event == Kind::Queued || latest.contains_key(&(source, named)));
        latest.insert((source, child), event);
    }
    let outcome = |last: &Event| {
        let state = match last.event {
            Kind::Rejected => "rejected",
            Kind::Stored | Kind::Aggregated | Kind::Processed | Kind::Committed => "done",
            _ => "stopped",
        };
        Outcome { state, last: last.clone() }
    };
    latest.into_values().map(outcome).collect()
}
