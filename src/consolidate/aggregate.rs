//! Gathers a document's neighbours, and builds the aggregate that is forwarded.

use std::sync::mpsc::TrySendError::{Disconnected, Full};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rusqlite::Result;

use super::graph::{DocumentId, Graph, Stored};
use super::node::object_from;
use super::rules::{Step, Type};
use crate::jq::{self, Json};
use crate::machine::cores;
use crate::records::{ACTION_FIELD, Action, Document, Fields, push_object};

/// A page ends once it has gathered this much or taken this long, so that it holds up other work
/// only briefly.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_millis(200);
/// A filter needs about ten times the size of what it is given.
const MOST_GATHERED_BYTES: usize = 24 << 20;
const MOST_GATHERED: usize = 150_000;
const DOCUMENTS_PER_THREAD: usize = 32;

pub struct Aggregate<'a> {
    pub reference: String,
    pub kind: &'a Type,
    /// `None` if there is nothing to forward.
    pub result: Result<Option<Vec<u8>>, String>,
    /// The operation that withdraws it.
    pub deletion: Vec<u8>,
}

/// All that is needed to build one aggregate, with no database.
struct Gathered<'a> {
    root: Stored,
    kind: &'a Type,
    /// The documents at the end of each of its type's paths.
    lists: Vec<Vec<Arc<Stored>>>,
    is_too_large: bool,
}

/// Neighbours that are linked to tend to be shared, so each is read once for a page.
type Targets = HashMap<String, Option<Arc<Stored>>>;
/// And each is parsed once by a thread.
type Parsed = HashMap<DocumentId, Json>;

impl<'a> Graph<'a> {
    /// The links must be indexed.
    pub(super) fn aggregate(self, root: Stored) -> Result<Aggregate<'a>> {
        let (gathered, field) =
            (self.gather(root, &mut Targets::default())?, &self.rules.reference_field);
        Ok(gathered.build(field, &mut Parsed::default()))
    }

    /// Aggregates the first of `ids`, as many as make a page. `None` stands for one that is gone.
    /// This thread reads the database, and runs filters only when its helpers cannot keep up.
    pub fn aggregate_page(self, ids: &[DocumentId]) -> Result<Vec<Option<Aggregate<'a>>>> {
        self.index_links()?;
        let helpers = (ids.len() / DOCUMENTS_PER_THREAD).min(cores() - 1);
        let (sender, receiver) =
            mpsc::sync_channel::<(usize, Gathered<'a>)>(helpers * DOCUMENTS_PER_THREAD);
        let (receiver, reference_field) = (Mutex::new(receiver), &self.rules.reference_field);
        let (started, mut parsed) = (Instant::now(), Parsed::default());
        let build_all = || {
            let (next, mut parsed) = (
                || receiver.lock().unwrap_or_else(PoisonError::into_inner).recv().ok(),
                Parsed::default(),
            );
            // One that is left unbuilt for lack of time ends the page there.
            let build = |(place, gathered): (usize, Gathered<'a>)| {
                (
                    place,
                    (place == 0 || started.elapsed() < PAGE_TIME * 2)
                        .then(|| gathered.build(reference_field, &mut parsed)),
                )
            };
            std::iter::from_fn(next).map(build).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let helper = |_| {
                thread::Builder::new()
                    .stack_size(jq::STACK_BYTES)
                    .spawn_scoped(scope, build_all)
                    .ok()
            };
            let helpers: Vec<_> = (0..helpers).filter_map(helper).collect();
            let (mut page, mut bytes, mut targets) = (Vec::new(), 0, Targets::default());
            while (page.is_empty() || (bytes < PAGE_BYTES && started.elapsed() < PAGE_TIME))
                && let Some(&id) = ids.get(page.len())
            {
                let gathered =
                    self.get(id)?.map(|root| self.gather(root, &mut targets)).transpose()?;
                bytes += gathered.as_ref().map_or(0, Gathered::bytes);
                let unsent =
                    gathered.and_then(|gathered| sender.try_send((page.len(), gathered)).err());
                page.push(unsent.map(|(Full((_, gathered)) | Disconnected((_, gathered)))| {
                    gathered.build(reference_field, &mut parsed)
                }));
            }
            drop(sender);
            let own = build_all();
            let theirs = helpers.into_iter().flat_map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            for (place, aggregate) in theirs.chain(own) {
                match (aggregate, page.get_mut(place)) {
                    (Some(aggregate), Some(slot)) => *slot = Some(aggregate),
                    _ => page.truncate(place),
                }
            }
            Ok(page)
        })
    }

    fn gather(self, root: Stored, targets: &mut Targets) -> Result<Gathered<'a>> {
        let kind = self.rules.get(root.kind)?;
        if root.content.body().is_none() || !kind.is_forwarded() {
            return Ok(Gathered { root, kind, lists: Vec::new(), is_too_large: false });
        }
        // Paths often start alike, so each stretch is walked once.
        let mut reached: HashMap<&[Step], Vec<Arc<Stored>>> = HashMap::default();
        for gather in &kind.gathers {
            for (index, step) in gather.path.iter().enumerate() {
                if !reached.contains_key(&gather.path[..=index]) {
                    let next = match reached.get(&gather.path[..index]) {
                        Some(from) => self.follow(step, from.iter().map(Arc::as_ref), targets)?,
                        None => self.follow(step, [&root].into_iter(), targets)?,
                    };
                    let Some(next) = next else {
                        return Ok(Gathered { root, kind, lists: Vec::new(), is_too_large: true });
                    };
                    reached.insert(&gather.path[..=index], next);
                }
            }
        }
        let lists = kind.gathers.iter().map(|gather| reached[&gather.path[..]].clone()).collect();
        Ok(Gathered { root, kind, lists, is_too_large: false })
    }

    /// The distinct documents one step on, sorted by reference. `None` if there is too much there.
    fn follow<'s>(
        self,
        step: &Step,
        from: impl Iterator<Item = &'s Stored>,
        targets: &mut Targets,
    ) -> Result<Option<Vec<Arc<Stored>>>> {
        let (mut next, mut seen, mut bytes) = (Vec::new(), HashSet::default(), 0);
        let mut take = |document: Arc<Stored>| {
            if seen.insert(document.id) {
                bytes += document.content.raw.len();
                next.push(document);
            }
            next.len() <= MOST_GATHERED && bytes <= MOST_GATHERED_BYTES
        };
        for document in from {
            let has_room = match step {
                Step::In(_, link) => {
                    self.each_source(*link, &document.reference, |source| take(Arc::new(source)))?
                }
                Step::Out(links) => {
                    document.targets(links).try_fold(true, |has_room, target| -> Result<bool> {
                        Ok(has_room && self.target(target, targets)?.is_none_or(&mut take))
                    })?
                }
            };
            if !has_room {
                return Ok(None);
            }
        }
        next.sort_unstable_by(|one, other| one.reference.cmp(&other.reference));
        Ok(Some(next))
    }

    fn target(self, reference: &str, targets: &mut Targets) -> Result<Option<Arc<Stored>>> {
        if !targets.contains_key(reference) {
            let found = self.find(reference)?.filter(|found| found.content.body().is_some());
            targets.insert(reference.into(), found.map(Arc::new));
        }
        Ok(targets[reference].clone())
    }
}

impl<'a> Gathered<'a> {
    fn bytes(&self) -> usize {
        let all = self.lists.iter().flatten().map(Arc::as_ref).chain([&self.root]);
        all.filter_map(|each| each.content.body()).map(<[u8]>::len).sum()
    }

    fn build(self, reference_field: &str, parsed: &mut Parsed) -> Aggregate<'a> {
        let (mut deletion, kind) = (Vec::new(), self.kind);
        let result = Document::parse(&self.root.content.raw, reference_field).and_then(|raw| {
            raw.push_deletion(&mut deletion);
            let built =
                match (self.root.content.body().filter(|_| kind.is_forwarded()), &kind.aggregate) {
                    (None, _) => Ok(None),
                    _ if self.is_too_large => Err(format!(
                        "gathers over the limit of {MOST_GATHERED} documents or {} MiB in one step",
                        MOST_GATHERED_BYTES >> 20
                    )),
                    (Some(body), Some(filter)) => {
                        object_from(filter, self.as_value(body, parsed), [])
                    }
                    (Some(body), None) => self.as_text(body).map(Some),
                };
            let result = built.and_then(|built| {
                built.map(|built| with_reference(built, &raw, reference_field)).transpose()
            });
            result.map_err(|why| format!("the aggregate of `{}` {why}", kind.name))
        });
        Aggregate { reference: self.root.reference, kind, result, deletion }
    }

    /// The root's `body` with its gathered fields, for a filter.
    fn as_value(&self, body: &[u8], parsed: &mut Parsed) -> Result<Json, String> {
        let Json::Obj(mut object) = jq::read(body)? else { return Err("it is no object".into()) };
        for (gather, list) in self.kind.gathers.iter().zip(&self.lists) {
            let is_shared = matches!(gather.path.last(), Some(Step::Out(_)));
            let value_of = |each: &Arc<Stored>| {
                let value = parsed
                    .get(&each.id)
                    .cloned()
                    .map_or_else(|| jq::read(each.content.body().unwrap_or_default()), Ok)?;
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
        let (own, gathers) =
            (Fields::parse(body).map_err(|error| error.to_string())?, &self.kind.gathers);
        let as_list = |list: &Vec<Arc<Stored>>| {
            let bodies: Vec<_> = list.iter().filter_map(|each| each.content.body()).collect();
            format!("[{}]", String::from_utf8_lossy(&bodies.join(&b',')))
        };
        let lists: Vec<_> = self.lists.iter().map(as_list).collect();
        let gathered =
            gathers.iter().zip(&lists).map(|(gather, list)| (gather.field.as_str(), list.as_str()));
        let mut text = Vec::new();
        push_object(
            &mut text,
            own.iter()
                .filter(|(name, _)| gathers.iter().all(|gather| gather.field != *name))
                .chain(gathered),
        );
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
