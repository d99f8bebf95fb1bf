//! Cancels a job.

use std::collections::{BTreeMap, HashSet};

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

/// What consolidation has stored stays, and so does what it has to forward.
pub(super) fn cancel(change: &Change<'_>, plan: &Plan, job: JobNumber) -> Result<Dropped> {
    let blocks: Vec<Option<BlockId>> =
        change.column("DELETE FROM inbox WHERE job = ? RETURNING block", [job])?;
    for &block in blocks.iter().flatten() {
        trail::note(change, Kind::Rejected, Some(&job), Some(CANCELLED), &Subject::Block(block))?;
        change.release(block)?;
    }
    let was_a_waiting_sync = change.run("DELETE FROM syncs WHERE job = ?", [job])? > 0;
    let mut dropped = Dropped { from_inbox: !blocks.is_empty(), ..Dropped::default() };
    let own = "SELECT id, child FROM waits JOIN parcels ON id = parcel WHERE job = ? AND result_turn IS NULL ORDER BY id";
    for (parcel, child) in change.rows(own, [job])? {
        dropped.parcels.entry(child).or_default().push(parcel);
    }
    drop_parcels(change, plan, dropped.parcels.values().flatten().copied())?;
    let is_unrouted = dropped.from_inbox || was_a_waiting_sync;
    let affected = plan
        .routing
        .children
        .iter()
        .filter(|child| is_unrouted || dropped.parcels.contains_key(child));
    affected.into_iter().try_for_each(|&child| mark_cancelled(change, job, child))?;
    change.run("UPDATE jobs SET is_dismissed = 1 WHERE id = ?", [job])?;
    Ok(dropped)
}

pub(super) fn mark_cancelled(change: &Change<'_>, job: JobNumber, child: ChildId) -> Result<()> {
    change.run("INSERT INTO deliveries (job, child, is_cancelled) VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET is_cancelled = 1", (job, child))?;
    change.run("UPDATE jobs SET is_cancelled = 1 WHERE id = ?", [job])?;
    Ok(())
}

/// A document stays where it is if its add or delete never leaves, and the record must say so.
fn drop_parcels(
    change: &Change<'_>,
    plan: &Plan,
    parcels: impl Iterator<Item = ParcelId>,
) -> Result<()> {
    let (mut placer, mut unsent_adds, mut unsent_deletes) =
        (Placer::new(change, plan)?, HashSet::new(), Vec::new());
    for id in parcels {
        let Some(parcel) = Parcel::find(change, id)? else { continue };
        let is_unsent = !change.finds("SELECT 1 FROM acceptances WHERE parcel = ?", [id])?;
        let records = parcel
            .block
            .filter(|_| is_unsent)
            .and_then(|block| change.payloads.load(change, block).ok());
        let lines: Vec<_> = records.iter().flat_map(|records| records.iter()).collect();
        for entry in parcel
            .entries
            .iter()
            .filter(|entry| entry.role == Role::Newcomer || entry.action == Action::Delete)
        {
            let Some(reference) = entry.reference(&lines, &plan.reference_field) else { continue };
            if entry.role == Role::Newcomer {
                unsent_adds.insert(entry.sequence);
                placer.take_back(&reference, parcel.child, Action::Add, entry.sequence)?;
            } else {
                unsent_deletes.push((reference, parcel.child, *entry));
            }
        }
        trail::note_parcel(
            change,
            Kind::Rejected,
            &parcel,
            Some(CANCELLED),
            parcel.entries.iter(),
        )?;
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
