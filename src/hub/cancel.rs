//! Cancels a job, and lets go of a child.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::parcels::{Parcel, ParcelId};
use super::payloads::BlockId;
use super::placements::{self, Placer};
use super::plan::Plan;
use super::routing::ChildId;
use super::store::Change;
use crate::records::Action;
use crate::sql::{Packed, Sql};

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
    blocks.iter().flatten().try_for_each(|&block| change.release(block))?;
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

fn mark_cancelled(change: &Change<'_>, job: JobNumber, child: ChildId) -> Result<()> {
    change.run("INSERT INTO deliveries (job, child, is_cancelled) VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET is_cancelled = 1", (job, child))?;
    change.run("UPDATE jobs SET is_cancelled = 1 WHERE id = ?", [job])?;
    Ok(())
}

/// A document whose delete never leaves stays where it is, and so must stay on record there.
fn drop_parcels(
    change: &Change<'_>,
    plan: &Plan,
    parcels: impl Iterator<Item = ParcelId>,
) -> Result<()> {
    let (mut unsent_adds, mut unsent_deletes) = (HashSet::new(), Vec::new());
    for id in parcels {
        let Some(parcel) = Parcel::find(change, id)? else { continue };
        let is_unsent = !change.finds("SELECT 1 FROM acceptances WHERE parcel = ?", [id])?;
        let having =
            |action| parcel.entries.iter().filter(move |entry| is_unsent && entry.action == action);
        unsent_adds.extend(having(Action::Add).map(|entry| entry.sequence));
        if let Some((block, _)) = parcel.block.zip(having(Action::Delete).next())
            && let Ok(records) = change.payloads.load(change, block)
        {
            let lines: Vec<_> = records.iter().collect();
            let named = having(Action::Delete).filter_map(|entry| {
                Some((entry.reference(&lines, &plan.reference_field)?, parcel.child, *entry))
            });
            unsent_deletes.extend(named);
        }
        parcel.remove(change)?;
    }
    let mut placer = Placer::new(change, plan)?;
    for (reference, child, entry) in unsent_deletes {
        // Once the other child has the document, it has moved, and this one's copy is a leftover.
        if !entry.is_withdrawal || unsent_adds.contains(&entry.sequence) {
            placer.stay(&reference, child, entry.sequence, entry.is_withdrawal)?;
        }
    }
    placer.finish()
}

/// Writes each reference that the child holds to `list`, as a line of JSON, and then forgets the
/// child and its queue. Returns how many there were.
pub(super) fn retire(change: &Change<'_>, name: &str, mut list: impl Write) -> Result<u64> {
    let child: ChildId = (change.value("SELECT id FROM children WHERE name = ?", [name])?)
        .ok_or_else(|| {
            let names: Vec<String> =
                change.column("SELECT name FROM children", []).unwrap_or_default();
            HubError::NotFound(format!(
                "the hub has never had a child `{name}`; it knows: {}",
                names.join(", ")
            ))
        })?;
    let field: String = change.value("SELECT reference_field FROM hub", [])?.unwrap_or_default();
    let unlisted = |error| {
        HubError::Storage(format!("cannot write the list, so the child is not retired: {error}"))
    };
    let (mut after, mut count) = (String::new(), 0);
    loop {
        let page = "SELECT reference, holders FROM placements WHERE reference > ? ORDER BY reference LIMIT 10000";
        let page: Vec<(String, Packed<Vec<ChildId>>)> = change.rows(page, [&after])?;
        let Some((last, _)) = page.last() else { break };
        after.clone_from(last);
        for (reference, Packed(holders)) in
            page.into_iter().filter(|(_, holders)| holders.0.contains(&child))
        {
            writeln!(list, "{}", serde_json::json!({ &field: reference })).map_err(unlisted)?;
            placements::forget(change, &reference, holders, child)?;
            count += 1;
        }
    }
    list.flush().map_err(unlisted)?;
    while let Some(parcel) = Parcel::next_for(change, child, ParcelId::default())? {
        parcel
            .remove(change)?
            .into_iter()
            .try_for_each(|job| mark_cancelled(change, job, child))?;
    }
    change.run("DELETE FROM leftovers WHERE child = ?", [child])?;
    change.run("UPDATE children SET documents = 0 WHERE id = ?", [child])?;
    Ok(count)
}
