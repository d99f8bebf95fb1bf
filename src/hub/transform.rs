//! Passes a block's adds through the servers of `[transform]`, and puts each result in its line's place.

use chunkrelay_actors::{LaneOptions, Observer, Part, Pool, Records};

use super::Core;
use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::payloads::BlockId;
use super::prepare::Arrival;
use super::trail::{self, Subject};
use crate::records::{Action, Document};
use crate::tracking::Kind;

const NO_UPDATES: &str =
    "a partial update cannot pass through the transform; send the whole document";

/// A block after the transform, line for line.
pub(super) struct Transformed {
    /// One that is refused stays as it was pushed.
    pub lines: Records,
    pub refusals: Vec<Option<String>>,
}

impl Core {
    pub(super) async fn transformed(
        &self,
        pool: &Pool,
        arrival: &Arrival,
        pushed: &Records,
    ) -> Result<Transformed> {
        let mut heads = Vec::new();
        let mut adds = Vec::with_capacity(pushed.byte_len());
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
        let lane = self.lane_for(arrival, places);
        let parts =
            pool.process(lane, Records::from_lines(adds)).await.map_err(|_| HubError::Stopped)?;
        let mut results = parts.iter().flat_map(results_in);
        let mut text = Vec::with_capacity(pushed.byte_len());
        let mut refusals = Vec::new();
        for (line, reference, action) in heads {
            let outcome = match action {
                Action::Add => {
                    let result = results.next().unwrap_or(Ok(b""));
                    result.and_then(|result| self.still_adds(result.trim_ascii(), &reference))
                }
                Action::Update => Err(NO_UPDATES.into()),
                Action::Delete => Ok(line),
            };
            text.extend_from_slice(outcome.as_ref().unwrap_or(&line));
            text.push(b'\n');
            refusals.push(outcome.err());
        }
        Ok(Transformed { lines: Records::from_lines(text), refusals })
    }

    fn lane_for(&self, arrival: &Arrival, places: Vec<u32>) -> LaneOptions {
        let tracked_block = arrival.block.filter(|_| self.shipper.is_some());
        LaneOptions {
            name: format!("{}-transform-{}-{}", self.plan.id, arrival.id.0, arrival.received.0),
            tag: arrival.batch.as_deref().map(Into::into),
            observer: tracked_block.map(|block| self.observer(arrival.job, block, places)),
            ..LaneOptions::default()
        }
    }

    /// Notes each request to the transform, whose records are at these `places` in the block.
    fn observer(&self, job: JobNumber, block: BlockId, places: Vec<u32>) -> Observer {
        let post = self.store.poster();
        Observer::new(move |departure| {
            let departed = &places[departure.first as usize..][..departure.records];
            let subject = Subject::Lines(block, departed.into());
            let kind = Kind::of(departure);
            let detail = format!("transform, {departure}");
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

/// For each record of the part, its result or why it was rejected.
fn results_in(part: &Part) -> impl Iterator<Item = Result<&[u8], String>> {
    let reply = part.result.iter();
    let lines = reply.flat_map(|reply| reply.text.split(|&byte| byte == b'\n').take(reply.records));
    let rejection = part.result.as_ref().err();
    lines.map(Ok).chain(rejection.map(|rejection| Err(rejection.failure.message.clone())))
}
