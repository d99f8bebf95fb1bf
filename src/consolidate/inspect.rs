//! Everything that is known of one stored document.

use std::collections::BTreeSet;

use rusqlite::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::editor::{Reach, Seed};
use super::graph::{Graph, Stored};
use super::rules::LinkId;

const MOST_LISTED: usize = 1000;

/// A stored document, its links, its aggregate, and what a change to it would touch.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Inspection {
    /// Its reference.
    pub reference: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// As it was pushed, with any updates merged in.
    #[schema(value_type = Object)]
    pub raw: Option<Box<RawValue>>,
    /// As its type's transform left it. `None` if that yields nothing.
    #[schema(value_type = Option<Object>)]
    pub document: Option<Box<RawValue>>,
    /// What it links to.
    pub links: Vec<Link>,
    /// The first 1,000 documents that link to it.
    pub linked_from: Vec<Link>,
    /// How many do.
    pub linked_from_count: usize,
    /// What would be forwarded for it now.
    #[schema(value_type = Option<Object>)]
    pub aggregate: Option<Box<RawValue>>,
    /// Why it has no aggregate, if its filter fails.
    pub error: Option<String>,
    /// The first 1,000 forwarded documents that a change to it would have aggregated again.
    pub touches: Vec<String>,
    /// How many there are.
    pub touches_count: usize,
}

/// One end of a link between two documents.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Link {
    /// The link, as `type.link`.
    pub link: String,
    /// The document at its other end.
    pub reference: String,
    /// Whether no such document is stored.
    pub dangling: bool,
}

impl Graph<'_> {
    /// The links must be indexed.
    pub fn inspect(self, stored: Stored) -> Result<Inspection> {
        let links = self.links_of(&stored)?;
        let (linked_from, linked_from_count) = self.links_to(&stored)?;
        let (touches, touches_count) = self.touched_by(&stored)?;
        let json = |text: &[u8]| serde_json::from_slice(text).ok();
        let raw = json(&stored.content.raw);
        let document = stored.content.body().and_then(json);
        let built = self.aggregate(stored)?;
        Ok(Inspection {
            reference: built.reference,
            kind: built.kind.name.clone(),
            raw,
            document,
            links,
            linked_from,
            linked_from_count,
            aggregate: built.result.as_ref().ok().and_then(|result| json(result.as_ref()?)),
            error: built.result.err(),
            touches,
            touches_count,
        })
    }

    /// Every link in the rules, with its name as `type.link`.
    fn named_links(self) -> impl Iterator<Item = (LinkId, String)> {
        self.rules.types.iter().flat_map(|kind| {
            kind.links.iter().map(|rule| (rule.id, format!("{}.{}", kind.name, rule.name)))
        })
    }

    fn links_of(self, stored: &Stored) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for (id, name) in self.named_links() {
            for target in stored.targets(&[id]) {
                let dangling = self.find(target)?.is_none();
                links.push(Link { link: name.clone(), reference: target.into(), dangling });
            }
        }
        Ok(links)
    }

    /// The first of them, and how many there are.
    fn links_to(self, stored: &Stored) -> Result<(Vec<Link>, usize)> {
        let mut listed = Vec::new();
        let mut count = 0;
        for (id, name) in self.named_links() {
            let sources = self.source_ids(id, &stored.reference)?;
            count += sources.len();
            for &source in sources.iter().take(MOST_LISTED - listed.len()) {
                if let Some(Stored { reference, .. }) = self.get(source)? {
                    listed.push(Link { link: name.clone(), reference, dangling: false });
                }
            }
        }
        Ok((listed, count))
    }

    /// The references of the first of them, and how many there are.
    fn touched_by(self, stored: &Stored) -> Result<(Vec<String>, usize)> {
        let seed = || Seed { id: stored.id, kind: stored.kind, reach: Reach::AsStored };
        let mut touched = BTreeSet::new();
        self.find_touched(|| [Ok(vec![seed()])].into_iter(), |id| Ok(touched.insert(id)))?;
        let mut listed = Vec::new();
        for &id in touched.iter().take(MOST_LISTED) {
            listed.extend(self.get(id)?.map(|touched| touched.reference));
        }
        listed.sort();
        Ok((listed, touched.len()))
    }
}
