//! The index that finds a document by what it links to.
//!
//! New documents enter it late and all at once, in order, which is several times quicker than one by
//! one. Their ids only ever rise, so those that it lacks are the ones above a mark.

use foldhash::HashMap;
use rusqlite::Result;

use super::graph::{DocumentId, Graph};
use super::node::Links;
use super::rules::LinkId;
use crate::sql::{Packed, Sql};

/// Bounds the memory for sorting.
const MOST_AT_ONCE: usize = 2 << 20;
const MOST_TARGETS_AT_ONCE: usize = 256 << 10;

impl Graph<'_> {
    /// The last document whose links are indexed, and the last that there has been.
    pub(super) fn marks(self) -> Result<(DocumentId, DocumentId)> {
        Ok(self.db.row("SELECT last_indexed, last_document FROM graph", [])?.unwrap_or_default())
    }

    pub fn is_indexed(self) -> Result<bool> {
        self.marks().map(|(indexed, last)| indexed == last)
    }

    /// Brings the index up to date.
    pub fn index_links(self) -> Result<()> {
        let (indexed, last) = self.marks()?;
        if indexed == last {
            return Ok(());
        }
        let mut newer = self.db.prepare_cached("SELECT id, links FROM documents WHERE id > ?")?;
        let mut sources = HashMap::<_, Vec<_>>::default();
        let mut count = 0;
        for row in newer.query_map([indexed], |row| <(DocumentId, Packed<Links>)>::try_from(row))? {
            let (id, Packed(links)) = row?;
            count += links.len();
            links.into_iter().for_each(|link| sources.entry(link).or_default().push(id));
            if count >= MOST_AT_ONCE || sources.len() >= MOST_TARGETS_AT_ONCE {
                self.insert_links(std::mem::take(&mut sources))?;
                count = 0;
            }
        }
        self.insert_links(sources)?;
        self.db.run("UPDATE graph SET last_indexed = last_document", []).map(drop)
    }

    fn insert_links(self, sources: HashMap<(LinkId, String), Vec<DocumentId>>) -> Result<()> {
        let mut sources: Vec<_> = sources.into_iter().collect();
        sources.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        for ((link, target), ids) in sources {
            let insert = "INSERT OR FAIL INTO links SELECT ?, ?, value FROM json_each(?)";
            self.db.run(insert, (link, target, serde_json::to_string(&ids).unwrap_or_default()))?;
        }
        Ok(())
    }

    /// For a document that is indexed already.
    pub(super) fn relink(self, source: DocumentId, old: &Links, new: &Links) -> Result<()> {
        for (link, target) in only_in(old, new) {
            let delete = "DELETE FROM links WHERE link = ? AND target = ? AND source = ?";
            self.db.run(delete, (link, target, source))?;
        }
        for (link, target) in only_in(new, old) {
            let insert = "INSERT INTO links (link, target, source) VALUES (?, ?, ?)";
            self.db.run(insert, (link, target, source))?;
        }
        Ok(())
    }
}

fn only_in<'a>(these: &'a Links, others: &Links) -> impl Iterator<Item = &'a (LinkId, String)> {
    these.iter().filter(|link| others.binary_search(link).is_err())
}
