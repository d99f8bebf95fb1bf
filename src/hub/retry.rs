//! Sends a job's rejects again, except where that would undo a later operation.

use std::collections::BTreeMap;

use chunkrelay_actors::Records;
use serde::{Deserialize, Serialize};

use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::parcels::{Entry, Parcel};
use super::payloads::{BLOCK_BYTES, MOST_BLOCK_LINES};
use super::placements;
use super::plan::Plan;
use super::rejects::{RejectId, Stage};
use super::routing::{ChildId, hash};
use super::store::Change;
use crate::protocol::JobStatus;
use crate::records::{Action, Document};
use crate::sql::{Packed, Sql};

const MOST_SKIPPED_LISTED: usize = 10_000;

/// What a retry has set going.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Retried {
    /// The job, which goes on under the same id.
    pub id: String,
    /// Its status now.
    pub status: JobStatus,
    /// How many operations are sent again.
    pub resent: u64,
    /// The first 10,000 references that were left out, because they have had a later operation.
    pub skipped: Vec<String>,
    /// How many operations were left out for that reason.
    pub skipped_count: u64,
}

struct Row {
    id: RejectId,
    child: Option<ChildId>,
    stage: Stage,
    is_superseded: bool,
    sequence: i64,
    reference: String,
    line: Option<Vec<u8>>,
}

/// Lines that will be one block: for a child, or under `None` for the inbox.
#[derive(Default)]
struct Bundle {
    text: Vec<u8>,
    rejects: Vec<RejectId>,
    entries: Vec<Entry>,
}

pub(super) fn retry(change: &Change<'_>, plan: &Plan, job: JobNumber) -> Result<Retried> {
    let (mut skipped, mut skipped_count, mut resent) = (indexmap::IndexSet::new(), 0, 0);
    let (mut bundles, mut after) = (BTreeMap::<_, Bundle>::new(), RejectId::default());
    while let Some(row) = next_row(change, job, after)? {
        after = row.id;
        if row.stage == Stage::Aggregate {
            change.run(
                "INSERT OR IGNORE INTO stale SELECT ?, id FROM documents WHERE reference = ?",
                (job, &row.reference),
            )?;
            resent += change.run("DELETE FROM rejects WHERE id = ?", [row.id])? as u64;
        } else if has_a_later_operation(change, &row)? {
            skipped_count += change
                .run("UPDATE rejects SET is_skipped = 1, line = NULL WHERE id = ?", [row.id])?
                as u64;
            skipped.extend((skipped.len() < MOST_SKIPPED_LISTED).then_some(row.reference));
        } else if row.line.is_some()
            && row.child.is_none_or(|child| plan.routing.children.contains(&child))
        {
            let (child, bundle) = (row.child, bundles.entry(row.child).or_default());
            bundle.add(change, plan, row)?;
            resent += 1;
            if bundle.text.len() >= BLOCK_BYTES || bundle.rejects.len() >= MOST_BLOCK_LINES {
                std::mem::take(bundle).queue(change, job, child)?;
            }
        }
    }
    for (child, bundle) in bundles.into_iter().filter(|(_, bundle)| !bundle.rejects.is_empty()) {
        bundle.queue(change, job, child)?;
    }
    let status = super::jobs::find(change, plan, job, false)?.status;
    Ok(Retried {
        id: plan.job_id(job),
        status,
        resent,
        skipped: skipped.into_iter().collect(),
        skipped_count,
    })
}

fn next_row(change: &Change<'_>, job: JobNumber, after: RejectId) -> Result<Option<Row>> {
    let row = change.row(
        "SELECT id, child, stage, is_superseded, sequence, reference, line FROM rejects INDEXED BY rejects_by_job
         WHERE job = ? AND id > ? AND NOT is_skipped AND reference IS NOT NULL ORDER BY id LIMIT 1",
        (job, after),
    )?;
    Ok(row.map(|(id, child, stage, is_superseded, sequence, reference, line)| Row {
        id,
        child,
        stage,
        is_superseded,
        sequence,
        reference,
        line,
    }))
}

fn has_a_later_operation(change: &Change<'_>, row: &Row) -> Result<bool> {
    let Some(child) = row.child else { return Ok(row.is_superseded) };
    // A document that has moved away may be updated where it is now, and still be left over here.
    let is_left_over = "SELECT 1 FROM leftovers WHERE reference = ? AND child = ? AND sequence = ?";
    Ok(placements::find(change, &row.reference)?
        .is_some_and(|placement| placement.latest > row.sequence)
        && !change.finds(is_left_over, (&row.reference, child, row.sequence))?)
}

impl Bundle {
    fn add(&mut self, change: &Change<'_>, plan: &Plan, row: Row) -> Result<()> {
        let line = row.line.unwrap_or_default();
        // One at the hub stays until its turn in the inbox, since it can be superseded until then.
        if row.child.is_some() {
            let action: Action = Document::parse(&line, &plan.reference_field)
                .map_err(HubError::damaged_database)?
                .action;
            let (reference_hash, place) = (hash(&row.reference), self.rejects.len() as u32);
            self.entries.push(Entry {
                reference_hash,
                sequence: row.sequence,
                line: place,
                action,
                is_withdrawal: false,
            });
            change.run("DELETE FROM rejects WHERE id = ?", [row.id])?;
        }
        self.rejects.push(row.id);
        self.text.extend(line);
        self.text.push(b'\n');
        Ok(())
    }

    fn queue(self, change: &Change<'_>, job: JobNumber, child: Option<ChildId>) -> Result<()> {
        let block = change.add_block(&Records::from_lines(self.text))?;
        match child {
            Some(child) => Parcel::new(child, Some(block), self.entries).queue(change, &[job], 0),
            None => Ok(change
                .run(
                    "INSERT INTO inbox (job, block, retried) VALUES (?, ?, ?)",
                    (job, block, Packed(self.rejects)),
                )
                .map(drop)?),
        }
    }
}
