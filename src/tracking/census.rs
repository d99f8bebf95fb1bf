//! How far many documents have got, worked out the same for every back end. Documents are held as
//! hashes, so that millions fit in memory.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::io;
use std::ops::ControlFlow::Continue;
use std::time::SystemTime;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use indexmap::IndexMap;
use serde::Serialize;

use super::backend::{Access, Backend, Filter};
use super::event::{Event, Kind};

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

fn hash(key: impl Hash) -> u64 {
    FixedState::default().hash_one(key)
}

impl Count {
    fn new(source: &str, time: &str) -> Self {
        let (source, first, last) = (source.into(), time.into(), time.into());
        let (documents, documents_per_second, seen) = Default::default();
        Self {
            summary: SourceSummary { source, first, last, documents, documents_per_second },
            seen,
        }
    }

    fn add(&mut self, Event { time, reference, event, detail, .. }: &Event) {
        let (kinds, bit) = (self.seen.entry(hash(reference)).or_default(), 1 << *event as u16);
        let dropped = detail
            .as_ref()
            .filter(|_| *event == Kind::Discarded)
            .and_then(|count| count.parse().ok());
        *self.summary.documents.entry(*event).or_default() +=
            dropped.unwrap_or(u64::from(*kinds & bit == 0));
        *kinds |= bit;
        if *time < self.summary.first {
            self.summary.first.clone_from(time);
        } else if *time > self.summary.last {
            self.summary.last.clone_from(time);
        }
    }

    fn finish(self) -> SourceSummary {
        let Self { summary, seen } = self;
        // A hub is not done with what it has only transformed.
        let processed = (!summary.source.starts_with("hub_")).then_some(Kind::Processed);
        let ends = [Kind::Stored, Kind::Indexed, Kind::Rejected].into_iter().chain(processed);
        let bits: u16 = ends.map(|kind| 1 << kind as u16).sum();
        let done = seen.values().filter(|&kinds| kinds & bits != 0).count();
        let took = crate::units::time_between(&summary.first, &summary.last)
            .filter(|took| !took.is_zero());
        SourceSummary {
            documents_per_second: took.map(|took| done as f64 / took.as_secs_f64()),
            ..summary
        }
    }
}

/// When each document last had the wanted event: anywhere, and at each child of each hub.
#[derive(Default)]
struct Arrivals(HashMap<u64, Option<SystemTime>>);

impl Arrivals {
    fn keys(event: &Event) -> [u64; 2] {
        [hash(&event.reference), hash((&event.reference, &event.source, event.child_if_any()))]
    }

    fn is_before(&self, key: u64, event: &Event) -> bool {
        self.0.get(&key).copied().flatten() < humantime::parse_rfc3339(&event.time).ok()
    }

    /// Returns whether it is news.
    fn note(&mut self, key: u64, event: &Event) -> bool {
        let is_news = self.is_before(key, event);
        if is_news {
            self.0.insert(key, humantime::parse_rfc3339(&event.time).ok());
        }
        is_news
    }
}

impl Backend {
    /// In the order in which the components first reported.
    pub fn summary(&self, filter: &Filter) -> io::Result<Vec<SourceSummary>> {
        let mut counts = HashMap::<String, Count>::default();
        self.each(filter, |event| {
            let is_of_a_child =
                matches!(event.event, Kind::Queued | Kind::Indexed | Kind::Committed);
            let child = event.child_if_any().filter(|_| is_of_a_child);
            let child = child.map(|child| format!("{} > {child}", event.source));
            for source in [event.source.clone()].into_iter().chain(child) {
                counts
                    .entry(source)
                    .or_insert_with_key(|source| Count::new(source, &event.time))
                    .add(&event);
            }
            Continue(())
        })?;
        let mut summaries: Vec<_> = counts.into_values().map(Count::finish).collect();
        summaries
            .sort_by(|one, other| (&one.first, &one.source).cmp(&(&other.first, &other.source)));
        Ok(summaries)
    }

    /// The last event of each document that has never had the event `wanted`, has been rejected
    /// since, or has been queued since for a child that should give it.
    pub fn missing(&self, filter: &Filter, wanted: Kind) -> io::Result<Vec<Event>> {
        let (mut connection, mut arrivals) = (self.connect(Access::Read)?, Arrivals::default());
        let is_per_child = matches!(wanted, Kind::Indexed | Kind::Committed);
        let keys_of =
            |event: &Event| Arrivals::keys(event).into_iter().take(1 + usize::from(is_per_child));
        connection.each(&Filter { event: Some(wanted), ..filter.clone() }, &mut |event| {
            keys_of(&event).for_each(|key| _ = arrivals.note(key, &event));
            Continue(())
        })?;
        let mut missing = IndexMap::<u64, Event>::new();
        connection.each(filter, &mut |event| {
            let [document, at_child] = Arrivals::keys(&event);
            let key = match event.event {
                Kind::Discarded => None,
                kind if kind == wanted => {
                    // It may have got there since the first look.
                    let news = keys_of(&event).filter(|&key| arrivals.note(key, &event));
                    news.for_each(|key| drop(missing.shift_remove(&key)));
                    None
                }
                _ if !arrivals.0.contains_key(&document) => Some(document),
                Kind::Queued if is_per_child && arrivals.is_before(at_child, &event) => {
                    Some(at_child)
                }
                _ if missing.contains_key(&at_child) => Some(at_child),
                // A worker also fails records that have been done, when they are sent to test it.
                Kind::Rejected if !event.source.starts_with("worker_") => {
                    arrivals.is_before(document, &event).then_some(document)
                }
                _ => None,
            };
            let is_latest = |key: &u64| {
                missing
                    .get(key)
                    .is_none_or(|known| (&known.time, known.event) <= (&event.time, event.event))
            };
            if let Some(key) = key.filter(is_latest) {
                missing.insert(key, event);
            }
            Continue(())
        })?;
        Ok(missing.into_values().collect())
    }
}
