//! Makes a block from the inbox ready to route: transformed, parsed and sorted by what is to become
//! of each line. It needs no transaction, so it goes on beside the one in hand.

use chunkrelay_actors::{LaneOptions, Observer, Pool, Records};
use rusqlite::Connection;

use super::Core;
use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::payloads::{BlockId, Staged};
use super::rejects::{RejectId, Stage};
use super::routing::Operation;
use super::trail::{self, Subject};
use crate::consolidate::Node;
use crate::records::{Action, Document};
use crate::sql::{Packed, Sql, row_id};
use crate::tracking::Kind;
use crate::units::Timestamp;

row_id!(pub ArrivalId);

/// A row of the inbox.
pub(super) struct Arrival {
    pub id: ArrivalId,
    pub job: JobNumber,
    /// `None` is a sync.
    pub block: Option<BlockId>,
    pub retried: Option<Vec<RejectId>>,
    pub received: Timestamp,
    pub is_consolidated: bool,
    /// About how much memory it takes once prepared.
    pub weight: usize,
    batch: Option<String>,
}

pub(super) struct Prepared {
    pub arrival: Arrival,
    pub pushed: Records,
    /// Line for line, what the transform made of `pushed`.
    pub transformed: Option<(Records, Staged)>,
    /// One for each line.
    pub steps: Vec<(Operation, Fate)>,
    pub damage: Option<String>,
}

pub(super) enum Fate {
    /// Consolidation's if its reference is a stored document's, and otherwise straight to routing.
    ByReference,
    Store(Box<Node>),
    Reject(Stage, String),
}

/// For each line of a block, the line to go on with and any reason to reject it.
type Transformed = (Records, Vec<Option<String>>);

impl Core {
    pub(super) fn next_arrival(
        &self,
        db: &Connection,
        after: ArrivalId,
    ) -> Result<Option<Arrival>> {
        let row = db.row(
            "SELECT inbox.id, job, block, retried, received, connector, batch, 1024 + coalesce(2 * bytes + 200 * lines, 0)
             FROM inbox JOIN jobs ON jobs.id = job LEFT JOIN blocks ON blocks.id = block
             WHERE inbox.id > ? ORDER BY inbox.id LIMIT 1",
            [after],
        )?;
        Ok(row.map(
            |(id, job, block, retried, received, connector, batch, weight): (
                _,
                _,
                _,
                Option<_>,
                _,
                Option<String>,
                _,
                i64,
            )| Arrival {
                id,
                job,
                block,
                retried: retried.map(|Packed(rejects)| rejects),
                received: Timestamp(received),
                is_consolidated: self
                    .plan
                    .rules
                    .as_ref()
                    .is_some_and(|rules| rules.covers(connector.as_deref())),
                weight: weight as usize,
                batch,
            },
        ))
    }

    pub(super) async fn prepare(&self, arrival: Arrival) -> Result<Prepared> {
        let load = |block| self.store.read(|db| self.store.payloads.load(db, block));
        let (pushed, damage) = match arrival.block.map(load).transpose() {
            Ok(pushed) => (pushed.unwrap_or_default(), None),
            Err(HubError::Damaged(why)) => (Records::default(), Some(why)),
            Err(error) => return Err(error),
        };
        let (lines, mut refusals) = match self.transform.as_ref().filter(|_| !pushed.is_empty()) {
            Some(pool) => self.transformed(pool, &arrival, &pushed).await?,
            None => (pushed.clone(), Vec::new()),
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
        let staged =
            (!refusals.is_empty()).then(|| self.store.payloads.stage(&lines)).transpose()?;
        Ok(Prepared {
            arrival,
            pushed,
            transformed: staged.map(|staged| (lines, staged)),
            steps,
            damage,
        })
    }

    /// For a line that intake has passed.
    fn parse<'a>(&'a self, line: &'a [u8]) -> Result<Document<'a>> {
        Document::parse(line, &self.plan.reference_field).map_err(HubError::damaged_database)
    }

    fn fate_of(&self, document: &Document<'_>, is_consolidated: bool) -> Fate {
        let rules =
            self.plan.rules.as_ref().filter(|_| is_consolidated && document.action == Action::Add);
        match rules
            .and_then(|rules| rules.type_of(document))
            .map(|kind| Node::added(kind, document))
        {
            None => Fate::ByReference,
            Some(Ok(node)) => Fate::Store(node.into()),
            Some(Err(why)) => Fate::Reject(Stage::Store, why),
        }
    }

    async fn transformed(
        &self,
        pool: &Pool,
        arrival: &Arrival,
        pushed: &Records,
    ) -> Result<Transformed> {
        let (mut heads, mut adds) = (Vec::new(), Vec::with_capacity(pushed.byte_len()));
        let mut places = Vec::new();
        for (line, place) in pushed.iter().zip(0..) {
            let Document { reference, action, .. } = self.parse(line)?;
            if action == Action::Add {
                places.push(place);
                adds.extend_from_slice(line);
                adds.push(b'\n');
            }
            heads.push((line, reference, action));
        }
        let name = format!("{}-transform-{}-{}", self.plan.id, arrival.id.0, arrival.received.0);
        let lane = LaneOptions {
            name,
            tag: arrival.batch.as_deref().map(Into::into),
            observer: self
                .shipper
                .as_ref()
                .and(arrival.block)
                .map(|block| self.observer(arrival.job, block, places)),
            ..LaneOptions::default()
        };
        let parts =
            pool.process(lane, Records::from_lines(adds)).await.map_err(|_| HubError::Stopped)?;
        let mut results = parts.iter().flat_map(|part| {
            let lines = part
                .result
                .iter()
                .flat_map(|reply| reply.text.split(|&byte| byte == b'\n').take(reply.records));
            lines.map(Ok).chain(
                part.result.as_ref().err().map(|rejection| Err(rejection.failure.message.clone())),
            )
        });
        let (mut text, mut refusals) = (Vec::with_capacity(pushed.byte_len()), Vec::new());
        for (line, reference, action) in heads {
            let outcome = match action {
                Action::Add => results
                    .next()
                    .unwrap_or(Ok(b""))
                    .and_then(|result| self.still_adds(result.trim_ascii(), &reference)),
                Action::Update => Err(
                    "a partial update cannot pass through the transform; send the whole document"
                        .into(),
                ),
                Action::Delete => Ok(line),
            };
            text.extend_from_slice(outcome.as_ref().unwrap_or(&line));
            text.push(b'\n');
            refusals.push(outcome.err());
        }
        Ok((Records::from_lines(text), refusals))
    }

    /// Notes each request to the transform, whose records are at these `places` in the block.
    fn observer(&self, job: JobNumber, block: BlockId, places: Vec<u32>) -> Observer {
        let post = self.store.poster();
        Observer::new(move |departure| {
            let subject = Subject::Lines(
                block,
                places[departure.first as usize..][..departure.records].into(),
            );
            let (kind, detail) = (Kind::of(departure), format!("transform, {departure}"));
            post(Box::new(move |change| {
                trail::note(change, kind, Some(&job), Some(&detail), &subject)
            }));
        })
    }

    /// Deletes skip the transform, so they could not find a document that it had renamed.
    fn still_adds<'a>(&self, result: &'a [u8], reference: &str) -> Result<&'a [u8], String> {
        let field = &self.plan.reference_field;
        let document = Document::parse(result, field)
            .map_err(|why| format!("the transform's result is no document: {why}"))?;
        if document.reference != reference || document.action != Action::Add {
            return Err(format!("the transform must not change `{field}` or `_op`"));
        }
        Ok(result)
    }
}
