//! Cancels a job: drops what it has in the inbox and the queues, and corrects the placements.

use std::collections::{BTreeMap, HashSet};

use chunkrelay_actors::Records;

use super::error::Result;
use super::jobs::JobNumber;
use super::parcels::{Parcel, ParcelId, Role};
use super::payloads::BlockId;
use super::placer::Placer;
use super::plan::Plan;
use super::routing::ChildId;
use super::store::Change;
use super::trail::{self, Subject};
use crate::records::Action;
use crate::sql::Sql;
use crate::tracking::Kind;

const CANCELLED: &str = "its job was cancelled";

/// What a cancel has taken away from under the hub's threads.
#[derive(Default)]
pub(super) struct Dropped {
    pub from_inbox: bool,
    /// In order.
    pub parcels: BTreeMap<ChildId, Vec<ParcelId>>,
}

/// What becomes of the moves between children that are half done.
#[derive(Clone, Copy)]
pub(super) enum Moves {
    Finish,
    GiveUp,
}

/// It spares all that consolidation has stored or has to forward.
pub(super) fn cancel(
    change: &Change<'_>,
    plan: &Plan,
    job: JobNumber,
    moves: Moves,
) -> Result<Dropped> {
    let blocks: Vec<Option<BlockId>> =
        change.column("DELETE FROM inbox WHERE job = ? RETURNING block", [job])?;
    for &block in blocks.iter().flatten() {
        trail::note(change, Kind::Rejected, Some(&job), Some(CANCELLED), &Subject::Block(block))?;
        change.release(block)?;
    }
    let was_a_waiting_sync = change.run("DELETE FROM syncs WHERE job = ?", [job])? > 0;
    let mut dropped = Dropped { from_inbox: !blocks.is_empty(), ..Dropped::default() };
    let own = "SELECT id, child FROM waits JOIN parcels ON id = parcel
               WHERE job = ? AND result_turn IS NULL ORDER BY id";
    let own: Vec<(ParcelId, ChildId)> = change.rows(own, [job])?;
    change.run("UPDATE jobs SET is_dismissed = 1 WHERE id = ?", [job])?;
    let spared = match moves {
        Moves::Finish => moves_to_finish(change, own.iter().map(|&(parcel, _)| parcel))?,
        Moves::GiveUp => HashSet::new(),
    };
    for (parcel, child) in own.into_iter().filter(|(parcel, _)| !spared.contains(parcel)) {
        dropped.parcels.entry(child).or_default().push(parcel);
    }
    drop_parcels(change, plan, dropped.parcels.values().flatten().copied())?;
    let is_unrouted = dropped.from_inbox || was_a_waiting_sync;
    for &child in &plan.routing.children {
        if is_unrouted || dropped.parcels.contains_key(&child) {
            mark_cancelled(change, job, child)?;
        }
    }
    Ok(dropped)
}

pub(super) fn mark_cancelled(change: &Change<'_>, job: JobNumber, child: ChildId) -> Result<()> {
    change.run(
        "INSERT INTO deliveries (job, child, is_cancelled) VALUES (?, ?, 1)
         ON CONFLICT DO UPDATE SET is_cancelled = 1",
        (job, child),
    )?;
    change.run("UPDATE jobs SET is_cancelled = 1 WHERE id = ?", [job])?;
    Ok(())
}

/// If a child has taken the delete of a document that has yet to reach its new child, this gives all
/// the unsent parcels of moves, and otherwise none. With only some of them, a document that the job
/// moves twice could end in two children.
fn moves_to_finish(
    change: &Change<'_>,
    parcels: impl Iterator<Item = ParcelId>,
) -> Result<HashSet<ParcelId>> {
    let mut moves = HashSet::new();
    let mut unsent_adds = HashSet::new();
    let mut unsent_deletes = HashSet::new();
    for id in parcels {
        let Some(parcel) = Parcel::find(change, id)? else { continue };
        if parcel.is_accepted(change)? {
            continue;
        }
        for entry in parcel.entries.iter().filter(|entry| entry.role.is_part_of_a_move()) {
            moves.insert(id);
            let half =
                if entry.role == Role::Mover { &mut unsent_adds } else { &mut unsent_deletes };
            half.insert(entry.sequence);
        }
    }
    Ok(if unsent_adds.is_subset(&unsent_deletes) { HashSet::new() } else { moves })
}

/// A document stays where it is if its add or delete never leaves, and the record must say so.
fn drop_parcels(
    change: &Change<'_>,
    plan: &Plan,
    parcels: impl Iterator<Item = ParcelId>,
) -> Result<()> {
    let mut placer = Placer::new(change, plan)?;
    let mut unsent_adds = HashSet::new();
    let mut unsent_deletes = Vec::new();
    for id in parcels {
        let Some(parcel) = Parcel::find(change, id)? else { continue };
        let records = match parcel.block {
            Some(block) if !parcel.is_accepted(change)? => {
                change.payloads.load(change, block).unwrap_or_default()
            }
            _ => Records::default(),
        };
        let lines: Vec<_> = records.iter().collect();
        for entry in &parcel.entries {
            let is_new_there = matches!(entry.role, Role::Newcomer | Role::Mover);
            if !is_new_there && entry.action != Action::Delete {
                continue;
            }
            let Some(reference) = entry.reference(&lines, &plan.reference_field) else { continue };
            if is_new_there {
                unsent_adds.insert(entry.sequence);
                placer.take_back(&reference, parcel.child, Action::Add, entry.sequence)?;
            } else {
                unsent_deletes.push((reference, parcel.child, *entry));
            }
        }
        let all = parcel.entries.iter();
        trail::note_parcel(change, Kind::Rejected, &parcel, Some(CANCELLED), all)?;
        parcel.remove(change)?;
    }
    for (reference, child, entry) in unsent_deletes {
        // Once the other child has the document, it has moved, and this one's copy is a leftover.
        if entry.role != Role::Withdrawal || unsent_adds.contains(&entry.sequence) {
            placer.take_back(&reference, child, Action::Delete, entry.sequence)?;
        }
    }
    placer.finish()
}
