//! One turn of routing: operations and aggregates in, placements and parcels out.

use std::collections::{BTreeMap, BTreeSet};

use chunkrelay_actors::Records;
use foldhash::HashMap;

use super::error::Result;
use super::jobs::JobNumber;
use super::parcels::{Entry, Parcel, ParcelId, Role, Waiter};
use super::payloads::BlockId;
use super::placements::{self, Placement};
use super::placer::{Placed, Placer};
use super::plan::Plan;
use super::rejects::{Rejection, Stage};
use super::routing::{ChildId, Operation, hash};
use super::store::Change;
use super::trail::{self, Subject};
use crate::consolidate::Aggregate;
use crate::records::{Action, Document};
use crate::sql::Sql;
use crate::tracking::Kind;

/// A sequence has this many bits for an operation's place in its turn. A pushed line takes three
/// places at most, and a block has at most 10,000.
const PLACE_BITS: u32 = 16;

pub(super) fn first_sequence_of(turn: i64) -> i64 {
    turn << PLACE_BITS
}

/// Operations from different sources never share a parcel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Push,
    /// Pushed too, but a cancel may have to spare them.
    Move,
    Consolidation,
}

/// What to do with an aggregate that the children have already.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unchanged {
    Skip,
    Resend,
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
    /// By wave, child and source.
    parcels: BTreeMap<(u32, ChildId, Source), Vec<Entry>>,
    /// The lines that consolidation has made, which become a block of their own.
    results: Vec<u8>,
    result_lines: usize,
    /// Unchanged aggregates, by the parcel that already has them.
    on_their_way: BTreeMap<(ParcelId, ChildId), BTreeSet<u64>>,
    any_aggregate_has_failed: bool,
    /// The references that have been aggregated, by what came of it.
    aggregated: BTreeMap<Option<&'static str>, Vec<String>>,
}

impl<'a> Dispatch<'a> {
    pub fn begin(change: &'a Change<'a>, plan: &'a Plan, jobs: &'a [JobNumber]) -> Result<Self> {
        change.run("UPDATE hub SET turn = turn + 1", [])?;
        let turn = change.value("SELECT turn FROM hub", [])?.unwrap_or(0);
        let any_failure =
            "SELECT 1 FROM rejects WHERE child IS NULL AND NOT is_superseded AND is_result";
        let any_aggregate_has_failed = plan.rules.is_some() && change.finds(any_failure, [])?;
        Ok(Self {
            change,
            plan,
            jobs,
            placer: Placer::new(change, plan)?,
            turn,
            places_taken: 0,
            waves: HashMap::default(),
            parcels: BTreeMap::new(),
            results: Vec::new(),
            result_lines: 0,
            on_their_way: BTreeMap::new(),
            any_aggregate_has_failed,
            aggregated: BTreeMap::new(),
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

    /// Brings the children into line with an aggregate. If it cannot be built or routed, they keep
    /// what they have.
    pub fn forward(&mut self, aggregate: &Aggregate<'_>, unchanged: Unchanged) -> Result<()> {
        let Aggregate { reference, kind, result, deletion } = aggregate;
        let lines_before = self.result_lines;
        let outcome = match result {
            Ok(Some(line)) => {
                self.send_if_changed(line, &self.plan.routing.named(&kind.forward), unchanged)?
            }
            Ok(None) => self.withdraw(reference, deletion).map(Ok)?,
            Err(why) => Err(why.clone()),
        };
        if outcome.is_ok() {
            let how = if result == &Ok(None) {
                Some("to nothing")
            } else {
                (self.result_lines == lines_before).then_some("unchanged")
            };
            self.aggregated.entry(how).or_default().push(reference.clone());
        }
        if self.any_aggregate_has_failed {
            let supersede = "UPDATE rejects SET is_superseded = 1 WHERE reference = ?
                             AND child IS NULL AND NOT is_superseded AND is_result";
            self.change.run(supersede, [reference])?;
        }
        outcome.or_else(|why| {
            Rejection::at_hub(Stage::Aggregate, Some(reference), &why, None)
                .record(self.change, self.jobs)
        })
    }

    /// Sends this delete to whoever may hold its reference.
    pub fn withdraw(&mut self, reference: &str, deletion: &[u8]) -> Result<()> {
        let Some(held) = placements::find(self.change, reference)? else { return Ok(()) };
        let mut holders = placements::leftovers(self.change, reference)?;
        holders.extend(&held.holders);
        if !holders.is_empty() {
            let operation = Operation {
                reference: reference.into(),
                action: Action::Delete,
                route: Vec::new(),
            };
            // A delete needs no route, and so is never refused.
            let _ = self.send_result(&operation, deletion, &holders, None)?;
        }
        Ok(())
    }

    fn send_if_changed(
        &mut self,
        line: &[u8],
        among: &[ChildId],
        unchanged: Unchanged,
    ) -> Result<Result<(), String>> {
        let operation = match Document::parse(line, &self.plan.reference_field) {
            Ok(document) => self.plan.routing.operation(&document),
            Err(why) => return Ok(Err(why)),
        };
        // It is odd, so that it is never NOT_ARRIVED.
        let digest = Some(twox_hash::XxHash3_64::oneshot(line) as i64 | 1);
        let is_the_same = |held: &Placement| {
            held.digest == digest && self.plan.routing.keeps(&operation, among, &held.holders)
        };
        match placements::find(self.change, &operation.reference)? {
            Some(held) if unchanged == Unchanged::Skip && is_the_same(&held) => {
                self.wait_if_on_its_way(&operation.reference, &held).map(Ok)
            }
            _ => self.send_result(&operation, line, among, digest),
        }
    }

    /// An aggregate that is still queued does the work of these jobs too.
    fn wait_if_on_its_way(&mut self, reference: &str, held: &Placement) -> Result<()> {
        let of_turn = "SELECT id, child FROM parcels WHERE result_turn = ?";
        for (parcel, child) in self.change.rows(of_turn, [held.latest >> PLACE_BITS])? {
            if held.holders.contains(&child) {
                self.on_their_way.entry((parcel, child)).or_default().insert(hash(reference));
            }
        }
        Ok(())
    }

    fn send_result(
        &mut self,
        operation: &Operation,
        line: &[u8],
        among: &[ChildId],
        digest: Option<i64>,
    ) -> Result<Result<(), String>> {
        let place = (Source::Consolidation, self.result_lines);
        self.results.extend_from_slice(line);
        self.results.push(b'\n');
        self.result_lines += 1;
        self.send(operation, among, digest, place)
    }

    fn send(
        &mut self,
        operation: &Operation,
        among: &[ChildId],
        digest: Option<i64>,
        (source, line): (Source, usize),
    ) -> Result<Result<(), String>> {
        let sequence = self.next_sequence();
        let placed = match self.placer.place(operation, among, sequence, digest)? {
            Ok(placed) => placed,
            Err(why) => return Ok(Err(why)),
        };
        let reference_hash = hash(&operation.reference);
        let wave = self.waves.entry(reference_hash).or_default();
        *wave += 1;
        let mut enter = |child, action, role: Role| {
            let is_move = source == Source::Push && role.is_part_of_a_move();
            let parcel = (*wave, child, if is_move { Source::Move } else { source });
            let entry = Entry { reference_hash, sequence, line: line as u32, action, role };
            self.parcels.entry(parcel).or_default().push(entry);
        };
        for &child in &placed.to {
            enter(child, operation.action, role_at(child, operation.action, &placed));
        }
        for &child in &placed.away_from {
            enter(child, Action::Delete, Role::Withdrawal);
        }
        Ok(Ok(()))
    }

    /// Queues the parcels. `pushed` is the block whose lines were routed, if any were.
    pub fn finish(self, pushed: Option<BlockId>) -> Result<()> {
        self.placer.finish()?;
        for (how, references) in self.aggregated {
            let subject = Subject::Named(references);
            trail::note(self.change, Kind::Aggregated, self.jobs.last(), how, &subject)?;
        }
        for ((parcel, child), only) in self.on_their_way {
            for &job in self.jobs {
                let waiter = Waiter { job, only: Some(only.clone()) };
                waiter.wait_for(self.change, parcel, child, only.len())?;
            }
        }
        let has_results = self.parcels.keys().any(|(.., source)| *source == Source::Consolidation);
        let results = has_results
            .then(|| self.change.add_block(&Records::from_lines(self.results)))
            .transpose()?;
        for ((_, child, source), entries) in self.parcels {
            let parcel = match source {
                Source::Push | Source::Move => Parcel::new(child, pushed, entries),
                Source::Consolidation => {
                    Parcel { result_turn: Some(self.turn), ..Parcel::new(child, results, entries) }
                }
            };
            let documents = parcel.entries.len();
            parcel.queue(self.change, self.jobs, documents)?;
        }
        Ok(())
    }
}

fn role_at(child: ChildId, action: Action, placed: &Placed) -> Role {
    if action != Action::Add || placed.held_by.contains(&child) {
        Role::Plain
    } else if placed.held_by.iter().any(|holder| placed.away_from.contains(holder)) {
        Role::Mover
    } else {
        Role::Newcomer
    }
}
