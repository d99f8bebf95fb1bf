//! Walks a document's gather paths, and reads the neighbours at their ends.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rusqlite::Result;

use super::graph::{Graph, Stored};
use super::rules::{Step, Type};

/// A filter needs about ten times the size of what it is given.
pub(super) const MOST_GATHERED_BYTES: usize = 24 << 20;
pub(super) const MOST_GATHERED: usize = 150_000;

/// All that is needed to build one aggregate, with no database.
pub(super) struct Gathered<'a> {
    pub root: Stored,
    pub kind: &'a Type,
    /// The documents at the end of each of its type's paths.
    pub lists: Vec<Vec<Arc<Stored>>>,
    pub is_too_large: bool,
}

impl Gathered<'_> {
    pub fn bytes(&self) -> usize {
        let all = self.lists.iter().flatten().map(Arc::as_ref).chain([&self.root]);
        all.filter_map(|each| each.content.body()).map(<[u8]>::len).sum()
    }
}

/// Neighbours that are linked to tend to be shared, so each is read once for a page.
pub(super) type Targets = HashMap<String, Option<Arc<Stored>>>;

impl<'a> Graph<'a> {
    /// The links must be indexed.
    pub(super) fn gather(self, root: Stored, targets: &mut Targets) -> Result<Gathered<'a>> {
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
        let mut next = Vec::new();
        let mut seen = HashSet::default();
        let mut bytes = 0;
        // Returns whether there is room for more.
        let mut take = |document: Arc<Stored>| {
            if seen.insert(document.id) {
                bytes += document.content.raw.len();
                next.push(document);
            }
            next.len() <= MOST_GATHERED && bytes <= MOST_GATHERED_BYTES
        };
        for document in from {
            match step {
                Step::In(link) => {
                    let take = |source| take(Arc::new(source));
                    if !self.each_source(*link, &document.reference, take)? {
                        return Ok(None);
                    }
                }
                Step::Out(links) => {
                    for target in document.targets(links) {
                        if !self.target(target, targets)?.is_none_or(&mut take) {
                            return Ok(None);
                        }
                    }
                }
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
