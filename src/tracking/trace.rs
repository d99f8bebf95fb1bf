//! One document's path, worked out the same for every back end.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow::Continue;

use indexmap::IndexMap;
use serde::Serialize;

use super::backend::{Backend, Filter};
use super::event::{Event, Kind};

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
    pub state: Standing,
    /// Whether that operation is a delete.
    pub is_a_delete: bool,
    #[serde(flatten)]
    pub last: Event,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Done,
    Rejected,
    /// Nothing has followed an event that something should.
    Stopped,
}

impl Standing {
    fn after(last: Kind) -> Self {
        match last {
            Kind::Rejected => Self::Rejected,
            Kind::Stored | Kind::Aggregated | Kind::Processed | Kind::Committed => Self::Done,
            _ => Self::Stopped,
        }
    }
}

impl Backend {
    pub fn trace(&self, filter: &Filter) -> io::Result<Trace> {
        let mut events = Vec::new();
        self.each(filter, |event| {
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
}

fn steps(events: &[Event]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let gives_a_failure =
        |event: &Event| event.detail.as_ref().is_some_and(|detail| detail.contains(" failed: "));
    for event in events {
        let previous = steps.iter_mut().rev().find(|step| step.event.source == event.source);
        match previous {
            Some(step) if step.event.event == Kind::Retried && event.event == Kind::Retried => {
                step.times += 1;
                if !gives_a_failure(&step.event) {
                    step.event.detail.clone_from(&event.detail);
                }
            }
            _ => steps.push(Step { times: 1, event: event.clone() }),
        }
    }
    steps
}

fn outcomes(events: &[Event]) -> Vec<Outcome> {
    // By source and child.
    let mut latest = IndexMap::<(&str, Option<&str>), &Event>::new();
    let mut received = HashMap::new();
    for event in events {
        let source = event.source.as_str();
        match event.event {
            // A new operation starts its component's story again. A resumed run has a new name,
            // and the same job.
            Kind::Added | Kind::Updated | Kind::Deleted => {
                received.insert(source, event.event);
                latest.retain(|(other, _), earlier| {
                    let is_resumed = source.starts_with("run_") && earlier.job == event.job;
                    *other != source && !is_resumed
                });
            }
            // From here on, each child has a story of its own.
            Kind::Queued => drop(latest.shift_remove(&(source, None))),
            _ => {}
        }
        let named = event.child_if_any();
        let is_of_a_child = event.event == Kind::Queued || latest.contains_key(&(source, named));
        latest.insert((source, named.filter(|_| is_of_a_child)), event);
    }
    let outcome = |last: &Event| Outcome {
        state: Standing::after(last.event),
        is_a_delete: received.get(last.source.as_str()) == Some(&Kind::Deleted),
        last: last.clone(),
    };
    latest.into_values().map(outcome).collect()
}
