//! One document's path, worked out the same for every back end.

use std::io;
use std::ops::ControlFlow::Continue;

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

fn outcomes(events: &[Event]) -> Vec<Outcome> {
    let mut latest = IndexMap::<(&str, Option<&str>), &Event>::new();
    for event in events {
        let (source, named) = (event.source.as_str(), event.child_if_any());
        match event.event {
            Kind::Added | Kind::Updated | Kind::Deleted => latest.retain(|(other, _), earlier| {
                let is_resumed = source.starts_with("run_") && earlier.job == event.job;
                *other != source && !is_resumed
            }),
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
