//! Builds the aggregates that are forwarded, a page at a time and on all cores.

use std::sync::mpsc::TrySendError::{Disconnected, Full};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rusqlite::Result;

use super::gather::{Gathered, MOST_GATHERED, MOST_GATHERED_BYTES, Targets};
use super::graph::{DocumentId, Graph, Stored};
use super::node::object_from;
use super::rules::{Step, Type};
use crate::jq::{self, Json};
use crate::machine::{cores, outcome_of};
use crate::records::{ACTION_FIELD, Action, Document, Fields, push_object};

/// A page ends once it has gathered this much or taken this long, so that it holds up other work
/// only briefly.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_millis(200);
const DOCUMENTS_PER_THREAD: usize = 32;

pub struct Aggregate<'a> {
    pub reference: String,
    pub kind: &'a Type,
    /// `None` if there is nothing to forward.
    pub result: Result<Option<Vec<u8>>, String>,
    /// The operation that withdraws it.
    pub deletion: Vec<u8>,
}

/// Neighbours that are linked to tend to be shared, so each is parsed once by a thread.
type Parsed = HashMap<DocumentId, Json>;

impl<'a> Graph<'a> {
    /// The links must be indexed.
    pub(super) fn aggregate(self, root: Stored) -> Result<Aggregate<'a>> {
        let gathered = self.gather(root, &mut Targets::default())?;
        Ok(gathered.build(&self.rules.reference_field, &mut Parsed::default()))
    }

    /// Aggregates the first of `ids`, as many as make a page. `None` stands for one that is gone.
    /// This thread reads the database, and runs filters only when the others cannot keep up.
    pub fn aggregate_page(self, ids: &[DocumentId]) -> Result<Vec<Option<Aggregate<'a>>>> {
        self.index_links()?;
        let threads = (ids.len() / DOCUMENTS_PER_THREAD).min(cores() - 1);
        let (sender, receiver) = mpsc::sync_channel(threads * DOCUMENTS_PER_THREAD);
        let reference_field = &self.rules.reference_field;
        let started = Instant::now();
        let backlog = Backlog { waiting: Mutex::new(receiver), reference_field, started };
        thread::scope(|scope| {
            let spawn = |_| {
                let thread = thread::Builder::new().stack_size(jq::STACK_BYTES);
                thread.spawn_scoped(scope, || backlog.build_all()).ok()
            };
            let builders: Vec<_> = (0..threads).filter_map(spawn).collect();
            let mut page = Vec::new();
            let mut bytes = 0;
            let mut targets = Targets::default();
            let mut parsed = Parsed::default();
            for (place, &id) in ids.iter().enumerate() {
                if place > 0 && (bytes >= PAGE_BYTES || started.elapsed() >= PAGE_TIME) {
                    break;
                }
                page.push(None);
                let Some(root) = self.get(id)? else { continue };
                let gathered = self.gather(root, &mut targets)?;
                bytes += gathered.bytes();
                if let Err(Full(unsent) | Disconnected(unsent)) = sender.try_send((place, gathered))
                {
                    let (_, gathered) = unsent;
                    page[place] = Some(gathered.build(reference_field, &mut parsed));
                }
            }
            drop(sender);
            let own = backlog.build_all();
            let theirs = builders.into_iter().flat_map(outcome_of);
            for (place, aggregate) in theirs.chain(own) {
                match (aggregate, page.get_mut(place)) {
                    (Some(aggregate), Some(slot)) => *slot = Some(aggregate),
                    // One that is left unbuilt ends the page there.
                    _ => page.truncate(place),
                }
            }
            Ok(page)
        })
    }
}

/// Gathered documents that wait for a thread, each with its place in the page.
struct Backlog<'a> {
    waiting: Mutex<Receiver<(usize, Gathered<'a>)>>,
    reference_field: &'a str,
    started: Instant,
}

impl<'a> Backlog<'a> {
    fn next(&self) -> Option<(usize, Gathered<'a>)> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).recv().ok()
    }

    /// Until no more can come. Those that there is no time for are `None`.
    fn build_all(&self) -> Vec<(usize, Option<Aggregate<'a>>)> {
        let mut parsed = Parsed::default();
        let mut built = Vec::new();
        while let Some((place, gathered)) = self.next() {
            let has_time = place == 0 || self.started.elapsed() < PAGE_TIME * 2;
            built
                .push((place, has_time.then(|| gathered.build(self.reference_field, &mut parsed))));
        }
        built
    }
}

impl<'a> Gathered<'a> {
    fn build(self, reference_field: &str, parsed: &mut Parsed) -> Aggregate<'a> {
        let mut deletion = Vec::new();
        let result = Document::parse(&self.root.content.raw, reference_field).and_then(|raw| {
            raw.push_deletion(&mut deletion);
            let line = self.line(&raw, reference_field, parsed);
            line.map_err(|why| format!("the aggregate of `{}` {why}", self.kind.name))
        });
        Aggregate { reference: self.root.reference, kind: self.kind, result, deletion }
    }

    /// What is forwarded, if anything is. An error continues a sentence about the aggregate.
    fn line(
        &self,
        raw: &Document<'_>,
        reference_field: &str,
        parsed: &mut Parsed,
    ) -> Result<Option<Vec<u8>>, String> {
        let Some(body) = self.root.content.body().filter(|_| self.kind.is_forwarded()) else {
            return Ok(None);
        };
        if self.is_too_large {
            return Err(format!(
                "gathers over the limit of {MOST_GATHERED} documents or {} MiB in one step",
                MOST_GATHERED_BYTES >> 20
            ));
        }
        let built = match &self.kind.aggregate {
            Some(filter) => object_from(filter, self.as_value(body, parsed), [])?,
            None => Some(self.as_text(body)?),
        };
        built.map(|built| with_reference(built, raw, reference_field)).transpose()
    }

    /// The root's `body` with its gathered fields, for a filter.
    fn as_value(&self, body: &[u8], parsed: &mut Parsed) -> Result<Json, String> {
        let Json::Obj(mut object) = jq::read(body)? else { return Err("it is no object".into()) };
        for (gather, list) in self.kind.gathers.iter().zip(&self.lists) {
            let is_shared = matches!(gather.path.last(), Some(Step::Out(_)));
            let value_of = |each: &Arc<Stored>| {
                if let Some(value) = parsed.get(&each.id) {
                    return Ok(value.clone());
                }
                let value = jq::read(each.content.body().unwrap_or_default())?;
                if is_shared {
                    parsed.insert(each.id, value.clone());
                }
                Ok(value)
            };
            let values = list.iter().map(value_of).collect::<Result<_, String>>()?;
            jq::Rc::make_mut(&mut object).insert(gather.field.clone().into(), values);
        }
        Ok(Json::Obj(object))
    }

    /// The same with no filter to run, so that every value stays as it was written.
    fn as_text(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        let own = Fields::parse(body).map_err(|error| error.to_string())?;
        let gathers = &self.kind.gathers;
        let as_list = |list: &Vec<Arc<Stored>>| {
            let bodies: Vec<_> = list.iter().filter_map(|each| each.content.body()).collect();
            format!("[{}]", String::from_utf8_lossy(&bodies.join(&b',')))
        };
        let lists: Vec<_> = self.lists.iter().map(as_list).collect();
        let gathered =
            gathers.iter().zip(&lists).map(|(gather, list)| (gather.field.as_str(), list.as_str()));
        let kept =
            own.iter().filter(|(name, _)| gathers.iter().all(|gather| gather.field != *name));
        let mut text = Vec::new();
        push_object(&mut text, kept.chain(gathered));
        Ok(text)
    }
}

/// A child knows an aggregate by its document's reference, which is put back if it was left out.
fn with_reference(
    built: Vec<u8>,
    raw: &Document<'_>,
    reference_field: &str,
) -> Result<Vec<u8>, String> {
    match Document::parse(&built, reference_field) {
        Ok(same) if same.reference == raw.reference && same.action == Action::Add => Ok(built),
        Ok(_) => Err(format!("must not change `{reference_field}` or set `{ACTION_FIELD}`")),
        Err(why) => {
            let fields =
                Fields::parse(&built).ok().filter(|fields| fields.get(reference_field).is_none());
            let fields = fields.ok_or_else(|| format!("is no document: {why}"))?;
            let mut whole = Vec::new();
            push_object(
                &mut whole,
                [(reference_field, raw.spelled.get())].into_iter().chain(fields.iter()),
            );
            with_reference(whole, raw, reference_field)
        }
    }
}
