//! Finds the forwarded documents that some changes touch, by walking the gather paths backwards.
//!
//! Along any path from such a document there is a first thing that has changed, and up to there the
//! path is the same in the old graph and the new. So only a seed's own step needs old links, and the
//! rest of the way back is walked in the graph as it is now. That holds of all stored changes together:
//! a later one may have cut the way back from an earlier one, and then its own seed makes up for it.

use foldhash::{HashSet, HashSetExt};
use rusqlite::Result;

use super::editor::{Reach, Seed};
use super::graph::{DocumentId, Graph};
use super::node::Links;
use super::rules::{Step, Type, TypeId};
use crate::sql::{Packed, Sql};

/// Remembering where a walk has been only saves time, so it may be forgotten.
const MOST_REMEMBERED: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Document(DocumentId),
    /// There may be no such document.
    Reference(String),
}

struct Walk<'a, F> {
    graph: Graph<'a>,
    root: &'a Type,
    visited: HashSet<(&'a [Step], Place)>,
    mark: F,
}

impl<'a> Graph<'a> {
    /// Calls `mark` with each touched document, perhaps more than once; it says whether that was
    /// news. `seeds` can be called again and again, and each time gives them all, page by page.
    /// The links must be indexed.
    pub fn find_touched<I: Iterator<Item = Result<Vec<Seed>>>>(
        self,
        seeds: impl Fn() -> I,
        mut mark: impl FnMut(DocumentId) -> Result<bool>,
    ) -> Result<()> {
        for root in self.rules.types.iter().filter(|kind| kind.is_forwarded()) {
            let mut unmarked = self.count(root)?;
            for page in seeds() {
                for seed in page?.iter().filter(|seed| seed.kind == root.id) {
                    let exists = self.db.finds(
                        "SELECT 1 FROM documents WHERE id = ? AND type = ?",
                        (seed.id, root.id),
                    )?;
                    unmarked -= i64::from(exists && mark(seed.id)?);
                }
            }
            // A first load touches every one directly, and then there is nothing to look for.
            if unmarked > 0 {
                let mut walk = Walk { graph: self, root, visited: HashSet::new(), mark: &mut mark };
                for page in seeds() {
                    page?.iter().try_for_each(|seed| walk.start_at(seed))?;
                }
            }
        }
        Ok(())
    }
}

impl<'a, F: FnMut(DocumentId) -> Result<bool>> Walk<'a, F> {
    fn start_at(&mut self, seed: &Seed) -> Result<()> {
        if !matches!(seed.reach, Reach::Nowhere)
            && let Some(stored) = self.graph.get(seed.id)?
        {
            self.start_at_any_step(&stored.reference, &stored.links)?;
        }
        if let Reach::Losing(reference, lost) = &seed.reach {
            self.start_at_any_step(reference, lost)?;
        }
        Ok(())
    }

    fn start_at_any_step(&mut self, reference: &str, links: &Links) -> Result<()> {
        for gather in &self.root.gathers {
            for length in 1..=gather.path.len() {
                self.step_back(&gather.path[..length], reference, links)?;
            }
        }
        Ok(())
    }

    /// Goes to wherever the last step of `path` could have come from to reach this document.
    fn step_back(&mut self, path: &'a [Step], reference: &str, links: &Links) -> Result<()> {
        match path.split_last() {
            Some((Step::Out(ids), before)) => {
                for &link in ids {
                    for source in self.graph.source_ids(link, reference)? {
                        self.visit(before, Place::Document(source))?;
                    }
                }
            }
            Some((Step::In(wanted), before)) => {
                for (_, target) in links.iter().filter(|(link, _)| link == wanted) {
                    self.visit(before, Place::Reference(target.clone()))?;
                }
            }
            None => {}
        }
        Ok(())
    }

    fn visit(&mut self, path: &'a [Step], place: Place) -> Result<()> {
        if self.visited.len() >= MOST_REMEMBERED {
            self.visited.clear();
        }
        if !self.visited.insert((path, place.clone())) {
            return Ok(());
        }
        let found: Option<(DocumentId, TypeId, String, Packed<Links>)> = match place {
            Place::Document(id) => self
                .graph
                .db
                .row("SELECT id, type, reference, links FROM documents WHERE id = ?", [id])?,
            Place::Reference(reference) => self.graph.db.row(
                "SELECT id, type, reference, links FROM documents WHERE reference = ?",
                [reference],
            )?,
        };
        match found {
            Some((id, kind, ..)) if path.is_empty() && kind == self.root.id => {
                (self.mark)(id).map(drop)
            }
            Some((_, _, reference, Packed(links))) => self.step_back(path, &reference, &links),
            None => Ok(()),
        }
    }
}
