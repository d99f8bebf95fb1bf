//! Makes a block from the inbox ready to route: transformed, parsed and sorted by what is to become
//! of each line. It needs no transaction, so it goes on beside the one in hand.

use chunkrelay_actors::Records;
use rusqlite::Connection;

use super::Core;
use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::payloads::{BlockId, Staged};
use super::rejects::{RejectId, Stage};
use super::routing::Operation;
use super::transform::Transformed;
use crate::consolidate::Node;
use crate::records::{Action, Document};
use crate::sql::{Packed, Sql, row_id};
use crate::units::Timestamp;

row_id!(pub ArrivalId);

/// A row of the inbox.
pub(super) struct Arrival {
    pub id: ArrivalId,
    pub job: JobNumber,
    /// `None` is a sync.
    pub block: Option<BlockId>,
    /// For each line, the reject that it tries again.
    pub retried: Option<Vec<RejectId>>,
    pub received: Timestamp,
    pub is_consolidated: bool,
    /// About how much memory it takes once prepared.
    pub weight: usize,
    pub batch: Option<String>,
}

pub(super) struct Prepared {
    pub arrival: Arrival,
    pub pushed: Records,
    /// Line for line, what the transform made of `pushed`.
    pub transformed: Option<(Records, Staged)>,
    /// One for each line.
    pub steps: Vec<(Operation, Fate)>,
    /// Why the block cannot be read, if it cannot.
    pub damage: Option<String>,
}

pub(super) enum Fate {
    /// Consolidation's if its reference is a stored document's, and otherwise straight to routing.
    ByReference,
    Store(Box<Node>),
    Reject(Stage, String),
}

impl Core {
    pub(super) fn next_arrival(
        &self,
        db: &Connection,
        after: ArrivalId,
    ) -> Result<Option<Arrival>> {
        let next = "SELECT inbox.id, job, block, retried, received, connector, batch,
                           1024 + coalesce(2 * bytes + 200 * lines, 0)
                    FROM inbox JOIN jobs ON jobs.id = job LEFT JOIN blocks ON blocks.id = block
                    WHERE inbox.id > ? ORDER BY inbox.id LIMIT 1";
        let row: Option<(_, _, _, Option<_>, _, Option<String>, _, i64)> = db.row(next, [after])?;
        let Some((id, job, block, retried, received, connector, batch, weight)) = row else {
            return Ok(None);
        };
        let rules = self.plan.rules.as_ref();
        Ok(Some(Arrival {
            id,
            job,
            block,
            retried: retried.map(|Packed(rejects)| rejects),
            received: Timestamp(received),
            is_consolidated: rules.is_some_and(|rules| rules.covers(connector.as_deref())),
            weight: weight as usize,
            batch,
        }))
    }

    pub(super) async fn prepare(&self, arrival: Arrival) -> Result<Prepared> {
        let (pushed, damage) = match arrival.block.map(|block| self.store.load(block)).transpose() {
            Ok(pushed) => (pushed.unwrap_or_default(), None),
            Err(HubError::Damaged(why)) => (Records::default(), Some(why)),
            Err(error) => return Err(error),
        };
        let Transformed { lines, mut refusals } = match &self.transform {
            Some(pool) if !pushed.is_empty() => self.transformed(pool, &arrival, &pushed).await?,
            _ => Transformed { lines: pushed.clone(), refusals: Vec::new() },
        };
        let step = |(index, line)| {
            let document = self.parse(line)?;
            let fate = match refusals.get_mut(index).and_then(Option::take) {
                Some(why) => Fate::Reject(Stage::Transform, why),
                None => self.fate_of(&document, arrival.is_consolidated),
            };
            Ok((self.plan.routing.operation(&document), fate))
        };
        let steps = lines.iter().enumerate().map(step).collect::<Result<_>>()?;
        let transformed = if refusals.is_empty() {
            None
        } else {
            let staged = self.store.payloads.stage(&lines)?;
            Some((lines, staged))
        };
        Ok(Prepared { arrival, pushed, transformed, steps, damage })
    }

    /// For a line that intake has passed.
    pub(super) fn parse<'a>(&'a self, line: &'a [u8]) -> Result<Document<'a>> {
        Document::parse(line, &self.plan.reference_field).map_err(HubError::damaged_database)
    }

    fn fate_of(&self, document: &Document<'_>, is_consolidated: bool) -> Fate {
        let kind = match &self.plan.rules {
            Some(rules) if is_consolidated && document.action == Action::Add => {
                rules.type_of(document)
            }
            _ => None,
        };
        match kind.map(|kind| Node::added(kind, document)) {
            None => Fate::ByReference,
            Some(Ok(node)) => Fate::Store(node.into()),
            Some(Err(why)) => Fate::Reject(Stage::Store, why),
        }
    }
}
