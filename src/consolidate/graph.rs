//! Reads the stored documents and their links, and keeps the record of the rules that made them.

use rusqlite::{Connection, Result, Row};

use super::node::{Content, Links};
use super::rules::{LinkId, Rules, Type, TypeId};
use crate::records::Action;
use crate::sql::{Packed, Sql, row_id};

row_id!(pub DocumentId);

#[derive(Clone, Copy)]
pub struct Graph<'a> {
    pub db: &'a Connection,
    pub rules: &'a Rules,
}

#[derive(Clone)]
pub struct Stored {
    pub id: DocumentId,
    pub reference: String,
    pub kind: TypeId,
    /// The caller's number for the operation that last changed it.
    pub sequence: i64,
    pub(super) action: Action,
    pub(super) links: Links,
    pub(super) content: Content,
}

/// The types whose stored documents were made by earlier rules.
#[derive(Default)]
pub struct Outdated<'a> {
    pub to_store: Vec<&'a Type>,
    pub to_aggregate: Vec<&'a Type>,
}

/// A query that gives [`Stored`] rows.
macro_rules! documents {
    ($rest:literal) => {
        concat!(
            "SELECT id, reference, type, sequence, was_updated, links, raw, transformed
             FROM documents ",
            $rest
        )
    };
}

impl TryFrom<&Row<'_>> for Stored {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> Result<Self> {
        let (id, reference, kind, sequence, was_updated, Packed(links), raw, transformed) =
            row.try_into()?;
        let action = if was_updated { Action::Update } else { Action::Add };
        Ok(Self {
            id,
            reference,
            kind,
            sequence,
            action,
            links,
            content: Content { raw, transformed },
        })
    }
}

impl Stored {
    pub(super) fn targets<'a>(&'a self, links: &'a [LinkId]) -> impl Iterator<Item = &'a str> {
        self.links
            .iter()
            .filter(|(link, _)| links.contains(link))
            .map(|(_, target)| target.as_str())
    }
}

impl<'a> Graph<'a> {
    pub fn find(self, reference: &str) -> Result<Option<Stored>> {
        self.db.row(documents!("WHERE reference = ?"), [reference])
    }

    pub(super) fn get(self, id: DocumentId) -> Result<Option<Stored>> {
        self.db.row(documents!("WHERE id = ?"), [id])
    }

    /// Gives `take` the documents whose `link` names `target`, for as long as it returns true.
    /// Returns whether it always did.
    pub(super) fn each_source(
        self,
        link: LinkId,
        target: &str,
        mut take: impl FnMut(Stored) -> bool,
    ) -> Result<bool> {
        let mut query = self.db.prepare_cached(documents!(
            "JOIN links ON id = source WHERE link = ? AND target = ?"
        ))?;
        for source in query.query_map((link, target), |row| Stored::try_from(row))? {
            if !take(source?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn ids_of(self, kind: &Type) -> Result<Vec<DocumentId>> {
        self.db.column("SELECT id FROM documents WHERE type = ?", [kind.id])
    }

    pub(super) fn source_ids(self, link: LinkId, target: &str) -> Result<Vec<DocumentId>> {
        self.db.column("SELECT source FROM links WHERE link = ? AND target = ?", (link, target))
    }

    /// Some of the documents of a type, in order of id.
    pub fn page_of(self, kind: &Type, after: DocumentId) -> Result<Vec<Stored>> {
        self.db
            .rows(documents!("WHERE id > ? AND type = ? ORDER BY id LIMIT 1000"), (after, kind.id))
    }

    pub fn count(self, kind: &Type) -> Result<i64> {
        Ok(self.db.value("SELECT documents FROM types WHERE id = ?", [kind.id])?.unwrap_or(0))
    }

    /// Notes the rules as those in force. `routing` stands for where aggregates go.
    pub fn adopt_rules(self, routing: &str) -> Result<Outdated<'a>> {
        let mut outdated = Outdated::default();
        for kind in &self.rules.types {
            let forwarded_by = format!("{} {routing}", kind.aggregated_by);
            let before =
                "SELECT stored_by, aggregated_by FROM types WHERE id = ? AND documents > 0";
            if let Some((stored_by, aggregated_by)) =
                self.db.row::<(String, String)>(before, [kind.id])?
            {
                if stored_by != kind.stored_by {
                    outdated.to_store.push(kind);
                }
                // Routing matters only to a type that is forwarded.
                let is_current = if kind.is_forwarded() {
                    aggregated_by == forwarded_by
                } else {
                    aggregated_by.starts_with(&kind.aggregated_by)
                };
                if !is_current {
                    outdated.to_aggregate.push(kind);
                }
            }
            self.db.run(
                "INSERT INTO types (id, name, stored_by, aggregated_by) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET stored_by = ?3, aggregated_by = ?4",
                (kind.id, &kind.name, &kind.stored_by, forwarded_by),
            )?;
        }
        Ok(outdated)
    }

    /// Makes the next start aggregate everything again.
    pub fn forget_routing(db: &Connection) -> Result<()> {
        db.run("UPDATE types SET aggregated_by = ''", []).map(drop)
    }

    /// A type that has stored documents and no rules, and how many it has.
    pub fn type_without_rules(
        db: &Connection,
        rules: Option<&Rules>,
    ) -> Result<Option<(String, i64)>> {
        let stored = db.rows::<(TypeId, String, i64)>(
            "SELECT id, name, documents FROM types WHERE documents > 0",
            [],
        )?;
        let has_rules = |id| rules.is_some_and(|rules| rules.get(id).is_ok());
        Ok(stored
            .into_iter()
            .find(|(id, ..)| !has_rules(*id))
            .map(|(_, name, documents)| (name, documents)))
    }
}
