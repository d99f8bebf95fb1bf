//! One turn of routing: operations and aggregates in, placements and parcels out.

use std::collections::BTreeMap;

use chunkrelay_actors::Records;
use foldhash::HashMap;

use super::error::Result;
use super::jobs::JobNumber;
use super::parcels::{Entry, Parcel, await_parcel};
use super::payloads::BlockId;
use super::placements::{self, NOT_ARRIVED, Placed, Placement, Placer};
use super::plan::Plan;
use super::rejects::{Rejection, Stage};
use super::routing::{ChildId, Operation, hash};
use super::settings::Mode;
use super::store::Change;
use crate::consolidate::Aggregate;
use crate::records::{Action, Document};
use crate::sql::Sql;

/// A sequence has this many bits for an operation's place in its turn. A pushed line takes three
/// places at most, and a block has at most 10,000.
const PLACE_BITS: u32 = 16;

pub(super) fn first_sequence_of(turn: i64) -> i64 {
    turn << PLACE_BITS
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Push,
    Consolidation,
}

pub(super) struct Dispatch<'a> {
    change: &'a Change<'a>,
    plan: &'a Plan,
    /// The jobs that wait for what it queues.
    jobs: &'a [JobNumber],
    placer: Placer<'a>,
    turn: i64,
    places_taken: i64,
    /// The nth operation on a reference goes in the nth wave of parcels.
    waves: HashMap<u64, u32>,
    parcels: BTreeMap<(u32, ChildId, Source), Vec<Entry>>,
    results: Vec<u8>,
    result_lines: usize,
}

impl<'a> Dispatch<'a> {
    pub fn begin(change: &'a Change<'a>, plan: &'a Plan, jobs: &'a [JobNumber]) -> Result<Self> {
        change.run("UPDATE hub SET turn = turn + 1", [])?;
        let turn = change.value("SELECT turn FROM hub", [])?.unwrap_or(0);
        let (waves, parcels, results, result_lines) = Default::default();
        Ok(Self {
            change,
            plan,
            jobs,
            placer: Placer::new(change, plan)?,
            turn,
            places_taken: 0,
            waves,
            parcels,
            results,
            result_lines,
        })
    }

    pub fn next_sequence(&mut self) -> i64 {
        self.places_taken += 1;
        first_sequence_of(self.turn) + self.places_taken
    }

    /// Routes the operation on this line of the pushed block, or says why it cannot be.
    pub fn route(&mut self, operation: &Operation, line: usize) -> Result<Result<(), String>> {
        self.send(operation, &self.plan.routing.children, None, (Source::Push, line))
    }

    /// Brings the children into line with an aggregate. One that they have is not sent again,
    /// unless `resends`.
    pub fn forward(&mut self, aggregate: &Aggregate<'_>, resends: bool) -> Result<()> {
        let held = placements::find(self.change, &aggregate.reference)?.unwrap_or_default();
        let among = self.plan.routing.named(&aggregate.kind.forward);
        let refusal = match &aggregate.result {
            Ok(Some(line)) => {
                let digest = (twox_hash::XxHash3_64::oneshot(line) as i64) | 1;
                if held.digest == Some(digest) && self.is_well_placed(&held, &among) && !resends {
                    return self.await_arrival(&held);
                }
                match self.send_result(line, &among, Some(digest))? {
                    Ok(()) => return Ok(()),
                    Err(why) => Some(why),
                }
            }
            Ok(None) => None,
            Err(why) => Some(why.clone()),
        };
        if let Some(why) = refusal {
            Rejection::at_hub(Stage::Aggregate, Some(&aggregate.reference), &why, None)
                .record(self.change, self.jobs)?;
        }
        self.withdraw(&aggregate.reference, &aggregate.deletion)
    }

    /// Sends this delete to whoever may hold an aggregate with its reference.
    pub fn withdraw(&mut self, reference: &str, deletion: &[u8]) -> Result<()> {
        let Some(held) = placements::find(self.change, reference)? else { return Ok(()) };
        let mut holders: Vec<ChildId> =
            self.change.column("SELECT child FROM leftovers WHERE reference = ?", [reference])?;
        holders.extend(&held.holders);
        if !holders.is_empty() && (held.digest.is_some() || held.holders.is_empty()) {
            // A delete needs no route, and so is never refused.
            let _ = self.send_result(deletion, &holders, None)?;
        }
        Ok(())
    }

    fn is_well_placed(&self, held: &Placement, among: &[ChildId]) -> bool {
        let wanted = if self.plan.routing.mode == Mode::Mirror { among.len() } else { 1 };
        held.holders.len() == wanted && held.holders.iter().all(|holder| among.contains(holder))
    }

    /// An aggregate that is still on its way does the work of these jobs too.
    fn await_arrival(&self, held: &Placement) -> Result<()> {
        let parcels = self.change.rows(
            "SELECT id, child FROM parcels WHERE result_turn = ?",
            [held.latest >> PLACE_BITS],
        )?;
        for (parcel, child) in parcels.into_iter().filter(|(_, child)| held.holders.contains(child))
        {
            self.jobs
                .iter()
                .try_for_each(|&job| await_parcel(self.change, job, parcel, child, 0))?;
        }
        Ok(())
    }

    fn send_result(
        &mut self,
        line: &[u8],
        among: &[ChildId],
        digest: Option<i64>,
    ) -> Result<Result<(), String>> {
        debug_assert_ne!(digest, Some(NOT_ARRIVED));
        let operation = match Document::parse(line, &self.plan.reference_field) {
            Ok(document) => self.plan.routing.operation(&document),
            Err(why) => return Ok(Err(why)),
        };
        let place = (Source::Consolidation, self.result_lines);
        self.results.extend_from_slice(line);
        self.results.push(b'\n');
        self.result_lines += 1;
        self.send(&operation, among, digest, place)
    }

    fn send(
        &mut self,
        operation: &Operation,
        among: &[ChildId],
        digest: Option<i64>,
        (source, line): (Source, usize),
    ) -> Result<Result<(), String>> {
        let sequence = self.next_sequence();
        Ok(self.placer.place(operation, among, sequence, digest)?.map(
            |Placed { to, away_from }| {
                let reference_hash = hash(&operation.reference);
                let wave = self.waves.entry(reference_hash).or_default();
                *wave += 1;
                let entry = Entry {
                    reference_hash,
                    sequence,
                    line: line as u32,
                    action: operation.action,
                    is_withdrawal: false,
                };
                let withdrawal = Entry { action: Action::Delete, is_withdrawal: true, ..entry };
                for (children, entry) in [(to, entry), (away_from, withdrawal)] {
                    children.into_iter().for_each(|child| {
                        self.parcels.entry((*wave, child, source)).or_default().push(entry)
                    });
                }
            },
        ))
    }

    /// Queues the parcels. `pushed` is the block whose lines were routed, if any were.
    pub fn finish(self, pushed: Option<BlockId>) -> Result<()> {
        self.placer.finish()?;
        let has_results = self.parcels.keys().any(|(.., source)| *source == Source::Consolidation);
        let results = has_results
            .then(|| self.change.add_block(&Records::from_lines(self.results)))
            .transpose()?;
        for ((_, child, source), entries) in self.parcels {
            let parcel = match source {
                Source::Push => Parcel::new(child, pushed, entries),
                Source::Consolidation => {
                    Parcel { result_turn: Some(self.turn), ..Parcel::new(child, results, entries) }
                }
            };
            parcel.queue(self.change, self.jobs, parcel.entries.len())?;
        }
        Ok(())
    }
}
