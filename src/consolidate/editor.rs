//! Changes the stored documents and their links, and notes what each change may have touched.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rusqlite::Result;
use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::graph::{DocumentId, Graph, Stored};
use super::node::{Content, Links, Node};
use super::rules::TypeId;
use crate::records::{ACTION_FIELD, Action, Document, Fields, push_object, text_of};
use crate::sql::{Packed, Sql};

/// A changed document, as the search for what it touches needs it.
#[derive(Serialize, Deserialize)]
pub struct Seed {
    pub(super) id: DocumentId,
    pub(super) kind: TypeId,
    pub(super) reach: Reach,
}

impl Seed {
    /// Its document, unless it has lost links. Any thorough seed of that document then finds all
    /// that this one would.
    pub fn if_plain(&self) -> Option<DocumentId> {
        (!matches!(self.reach, Reach::Losing(..))).then_some(self.id)
    }

    /// Its document, if it finds all of that document's neighbours.
    pub fn if_thorough(&self) -> Option<DocumentId> {
        (!matches!(self.reach, Reach::Nowhere)).then_some(self.id)
    }
}

/// How its neighbours are found.
#[derive(Serialize, Deserialize)]
pub(super) enum Reach {
    /// They can see no difference.
    Nowhere,
    /// Its row has all. If that changes, the change has a seed of its own.
    AsStored,
    /// By its row if it still has one, and by this reference and these links that it has lost.
    Losing(String, Links),
}

/// `Ok(Err(why))` from any method rejects that one operation, which then has changed nothing.
pub struct Editor<'a> {
    pub graph: Graph<'a>,
    seeds: IndexMap<DocumentId, Seed, foldhash::fast::RandomState>,
    growth: BTreeMap<TypeId, i64>,
    last_indexed: DocumentId,
    last_document: DocumentId,
}

type Edited = Result<Result<(), String>>;

impl<'a> Editor<'a> {
    pub fn new(graph: Graph<'a>) -> Result<Self> {
        let (last_indexed, last_document) = graph.marks()?;
        Ok(Self {
            graph,
            seeds: IndexMap::default(),
            growth: BTreeMap::new(),
            last_indexed,
            last_document,
        })
    }

    /// The aggregate of a document, with all edits so far.
    pub fn aggregate(&mut self, root: Stored) -> Result<Aggregate<'a>> {
        self.graph.db.run("UPDATE graph SET last_document = ?", [self.last_document])?;
        self.graph.index_links()?;
        self.last_indexed = self.last_document;
        self.graph.aggregate(root)
    }

    pub fn add(&mut self, reference: &str, node: Node, sequence: i64) -> Edited {
        let Content { raw, transformed } = &node.content;
        let id = DocumentId(self.last_document.0 + 1);
        let inserted = self.graph.db.run(
            "INSERT OR IGNORE INTO documents (id, reference, type, sequence, was_updated, links, raw, transformed)
             VALUES (?, ?, ?, ?, 0, ?, ?, ?)",
            (id, reference, node.kind, sequence, Packed(&node.links), raw, transformed),
        )?;
        if inserted == 0
            && let Some(stored) = self.graph.find(reference)?
        {
            if stored.kind != node.kind {
                return Ok(Err(self.clash_with(&stored)?));
            }
            return self.replace(stored, node, sequence).map(Ok);
        }
        self.last_document = id;
        *self.growth.entry(node.kind).or_default() += 1;
        self.sow(id, node.kind, Reach::AsStored);
        Ok(Ok(()))
    }

    /// Why no document of another type can have this one's reference.
    pub fn clash_with(&self, stored: &Stored) -> Result<String> {
        let name = &self.graph.rules.get(stored.kind)?.name;
        Ok(format!(
            "its reference is that of a stored `{name}`, and references are unique across types; \
             give each type a prefix, as in `{name}-1`"
        ))
    }

    /// The update's fields replace those of the raw document, which is then transformed.
    pub fn update(&mut self, stored: Stored, update: &Document<'_>, sequence: i64) -> Edited {
        let kind = self.graph.rules.get(stored.kind)?;
        let named_type = update.fields.get(&self.graph.rules.type_field);
        if named_type.is_some_and(|named| text_of(named) != kind.name) {
            return Ok(Err(self.clash_with(&stored)?));
        }
        let raw = merged(&stored.content.raw, update, &self.graph.rules.reference_field);
        match raw.and_then(|raw| Node::of_raw(kind, &raw, Action::Update)) {
            Ok(node) => self.replace(stored, node, sequence).map(Ok),
            Err(why) => Ok(Err(why)),
        }
    }

    /// Stores a document again under today's rules. If they fail on it, it stays as it was.
    pub fn renew(&mut self, stored: Stored) -> Edited {
        let kind = self.graph.rules.get(stored.kind)?;
        let sequence = stored.sequence;
        match Node::of_raw(kind, &stored.content.raw, stored.action) {
            Ok(node) => self.replace(stored, node, sequence).map(Ok),
            Err(why) => Ok(Err(why)),
        }
    }

    pub fn delete(&mut self, Stored { id, kind, reference, links, .. }: Stored) -> Result<()> {
        self.graph.db.run("DELETE FROM documents WHERE id = ?", [id])?;
        self.relink(id, &links, &Links::new())?;
        *self.growth.entry(kind).or_default() -= 1;
        self.sow(id, kind, Reach::Losing(reference, links));
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Seed>> {
        self.graph.db.run("UPDATE graph SET last_document = ?", [self.last_document])?;
        for (kind, growth) in self.growth {
            self.graph
                .db
                .run("UPDATE types SET documents = documents + ? WHERE id = ?", (growth, kind))?;
        }
        Ok(self.seeds.into_values().collect())
    }

    fn replace(&mut self, stored: Stored, node: Node, sequence: i64) -> Result<()> {
        let Stored { id, kind, reference, links: mut old_links, content, .. } = stored;
        let Content { raw, transformed } = &node.content;
        self.graph.db.run(
            "UPDATE documents SET sequence = ?, was_updated = ?, links = ?, raw = ?, transformed = ?
             WHERE id = ?",
            (sequence, node.action == Action::Update, Packed(&node.links), raw, transformed, id),
        )?;
        self.relink(id, &old_links, &node.links)?;
        let is_visible = content.body() != node.content.body() || old_links != node.links;
        old_links.retain(|link| node.links.binary_search(link).is_err());
        let reach = if !is_visible {
            Reach::Nowhere
        } else if old_links.is_empty() {
            Reach::AsStored
        } else {
            Reach::Losing(reference, old_links)
        };
        self.sow(id, kind, reach);
        Ok(())
    }

    /// A document has one seed, however often it changes.
    fn sow(&mut self, id: DocumentId, kind: TypeId, reach: Reach) {
        let seed = self.seeds.entry(id).or_insert(Seed { id, kind, reach: Reach::Nowhere });
        match (&mut seed.reach, reach) {
            (Reach::Losing(_, lost), Reach::Losing(_, more)) => lost.extend(more),
            (Reach::Losing(..), _) | (_, Reach::Nowhere) => {}
            (known, reach) => *known = reach,
        }
    }

    fn relink(&self, source: DocumentId, old: &Links, new: &Links) -> Result<()> {
        if source <= self.last_indexed { self.graph.relink(source, old, new) } else { Ok(()) }
    }
}

/// The reference stays as it was first spelled.
fn merged(raw: &[u8], update: &Document<'_>, reference_field: &str) -> Result<Vec<u8>, String> {
    let old = Fields::parse(raw).map_err(|error| error.to_string())?;
    let new =
        update.fields.iter().filter(|(name, _)| ![ACTION_FIELD, reference_field].contains(name));
    let fields: IndexMap<_, _> = old.iter().chain(new).collect();
    let mut text = Vec::new();
    push_object(&mut text, fields.into_iter());
    Ok(text)
}
