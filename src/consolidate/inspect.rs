//! Everything that is known of one stored document.

use std::collections::BTreeSet;

use rusqlite::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::editor::{Reach, Seed};
use super::graph::{Graph, Stored};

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
        let (mut links, mut linked_from, mut linked_from_count) = (Vec::new(), Vec::new(), 0);
        for (kind, rule) in
            self.rules.types.iter().flat_map(|kind| kind.links.iter().map(move |rule| (kind, rule)))
        {
            let link = |reference: &str, dangling| Link {
                link: format!("{}.{}", kind.name, rule.name),
                reference: reference.into(),
                dangling,
            };
            for target in stored.targets(&[rule.id]) {
                links.push(link(target, self.find(target)?.is_none()));
            }
            let sources = self.source_ids(rule.id, &stored.reference)?;
            linked_from_count += sources.len();
            for &source in sources.iter().take(MOST_LISTED - linked_from.len()) {
                linked_from.extend(self.get(source)?.map(|source| link(&source.reference, false)));
            }
        }
        let Stored { id, kind, .. } = stored;
        let seed = || Seed { id, kind, reach: Reach::AsStored };
        let (mut touched, mut touches) = (BTreeSet::new(), Vec::new());
        self.find_touched(|| [Ok(vec![seed()])].into_iter(), |id| Ok(touched.insert(id)))?;
        for &id in touched.iter().take(MOST_LISTED) {
            touches.extend(self.get(id)?.map(|touched| touched.reference));
        }
        touches.sort();
        let json = |text: &[u8]| serde_json::from_slice(text).ok();
        let (raw, document) = (json(&stored.content.raw), stored.content.body().and_then(json));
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
            touches_count: touched.len(),
        })
    }
}
