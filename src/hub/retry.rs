//! Sends a job's rejects again, except where that would undo a later operation.

use std::collections::BTreeMap;

use chunkrelay_actors::Records;
use serde::{Deserialize, Serialize};

use super::aggregation::mark_stale;
use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::parcels::{Entry, Parcel, Role};
use super::payloads::{BLOCK_BYTES, MOST_BLOCK_LINES};
use super::placements;
use super::plan::Plan;
use super::rejects::{BY_AN_UPDATE, RejectId, Stage};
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
    is_superseded: u8,
    is_result: bool,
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
    references: foldhash::HashSet<u64>,
}

pub(super) fn retry(change: &Change<'_>, plan: &Plan, job: JobNumber) -> Result<Retried> {
    let (mut skipped, mut skipped_count, mut resent) = (indexmap::IndexSet::new(), 0, 0);
    let (mut bundles, mut after) = (BTreeMap::<_, Bundle>::new(), RejectId::default());
    let chains = chains_in(change, job)?;
    while let Some(row) = next_row(change, job, after)? {
        after = row.id;
        let later = later_than(change, &row, &chains)?;
        if row.stage == Stage::Aggregate
            || (row.is_result && !row.deletes(plan) && later == Later::Nothing)
        {
            let stored =
                plan.graph(change).map(|graph| graph.find(&row.reference)).transpose()?.flatten();
            stored.map(|stored| mark_stale(change, job, stored.id)).transpose()?;
            resent += change.run("DELETE FROM rejects WHERE id = ?", [row.id])? as u64;
        } else if later != Later::Nothing {
            if later == Later::Replacement {
                change
                    .run("UPDATE rejects SET is_skipped = 1, line = NULL WHERE id = ?", [row.id])?;
            }
            skipped_count += 1;
            skipped.extend((skipped.len() < MOST_SKIPPED_LISTED).then_some(row.reference));
        } else if row.line.is_some()
            && row.child.is_none_or(|child| plan.routing.children.contains(&child))
        {
            let target = (row.child, row.is_result);
            let bundle = bundles.entry(target).or_default();
            if !bundle.has_room_for(&row) {
                std::mem::take(bundle).queue(change, job, target)?;
            }
            bundle.add(change, plan, row)?;
            resent += 1;
        }
    }
    for (target, bundle) in bundles.into_iter().filter(|(_, bundle)| !bundle.rejects.is_empty()) {
        bundle.queue(change, job, target)?;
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

/// Makes `job` withdraw the aggregates that children still hold because their deletes have failed.
pub(super) fn withdraw_leftovers(change: &Change<'_>, plan: &Plan, job: JobNumber) -> Result<()> {
    change.run(
        "INSERT INTO rejects (job, child, stage, status, is_result, sequence, reference, error, line)
         SELECT ?, child, stage, status, is_result, sequence, reference, error, line
         FROM rejects JOIN leftovers USING (reference, child, sequence) WHERE is_result GROUP BY reference, child",
        [job],
    )?;
    retry(change, plan, job).map(drop)
}

impl Row {
    fn deletes(&self, plan: &Plan) -> bool {
        let document =
            self.line.as_ref().and_then(|line| Document::parse(line, &plan.reference_field).ok());
        document.is_some_and(|document| document.action == Action::Delete)
    }
}

fn next_row(change: &Change<'_>, job: JobNumber, after: RejectId) -> Result<Option<Row>> {
    let row = change.row(
        "SELECT id, child, stage, is_superseded, is_result, sequence, reference, line FROM rejects INDEXED BY rejects_by_job
         WHERE job = ? AND id > ? AND NOT is_skipped AND reference IS NOT NULL ORDER BY id LIMIT 1",
        (job, after),
    )?;
    Ok(row.map(|(id, child, stage, is_superseded, is_result, sequence, reference, line)| Row {
        id,
        child,
        stage,
        is_superseded,
        is_result,
        sequence,
        reference,
        line,
    }))
}

/// What has happened to a reject's reference since.
#[derive(PartialEq)]
enum Later {
    /// Or nothing that is not being sent again behind it.
    Nothing,
    /// Sending it would undo these, and yet it is still missing.
    Updates,
    Replacement,
}

/// The sequences of a job's rejects at its children, by the hash of their reference.
type Chains = foldhash::HashMap<(ChildId, u64), Vec<i64>>;

fn chains_in(change: &Change<'_>, job: JobNumber) -> Result<Chains> {
    let updated = "SELECT child, reference, sequence FROM rejects JOIN placements USING (reference)
                   WHERE job = ? AND child IS NOT NULL AND updates IS NOT NULL";
    let mut chains = Chains::default();
    for (child, reference, sequence) in change.rows::<(_, String, _)>(updated, [job])? {
        chains.entry((child, hash(&reference))).or_default().push(sequence);
    }
    Ok(chains)
}

fn later_than(change: &Change<'_>, row: &Row, chains: &Chains) -> Result<Later> {
    let Some(child) = row.child else {
        return Ok(match row.is_superseded {
            0 => Later::Nothing,
            BY_AN_UPDATE => Later::Updates,
            _ => Later::Replacement,
        });
    };
    let Some(placement) = placements::find(change, &row.reference)?
        .filter(|placement| placement.latest > row.sequence)
    else {
        return Ok(Later::Nothing);
    };
    let chain = chains.get(&(child, hash(&row.reference))).into_iter().flatten();
    let have_all_failed = placement.updates.is_some_and(|updates| {
        chain.filter(|&&sequence| sequence > updates.after).count() == updates.count
    });
    // A document that has moved away may be updated where it is now, and still be left over here.
    Ok(if placements::is_left_over(change, &row.reference, child, row.sequence)? {
        Later::Nothing
    } else if placement.replaced() > row.sequence {
        Later::Replacement
    } else if have_all_failed {
        Later::Nothing
    } else {
        Later::Updates
    })
}

impl Bundle {
    /// A parcel has no reference twice.
    fn has_room_for(&self, row: &Row) -> bool {
        self.text.len() < BLOCK_BYTES
            && self.rejects.len() < MOST_BLOCK_LINES
            && !self.references.contains(&hash(&row.reference))
    }

    fn add(&mut self, change: &Change<'_>, plan: &Plan, row: Row) -> Result<()> {
        let line = row.line.unwrap_or_default();
        // One at the hub stays until its turn in the inbox, since it can be superseded until then.
        if row.child.is_some() {
            let action: Action = Document::parse(&line, &plan.reference_field)
                .map_err(HubError::damaged_database)?
                .action;
            let (reference_hash, place) = (hash(&row.reference), self.rejects.len() as u32);
            self.references.insert(reference_hash);
            self.entries.push(Entry {
                reference_hash,
                sequence: row.sequence,
                line: place,
                action,
                role: Role::Plain,
            });
            change.run("DELETE FROM rejects WHERE id = ?", [row.id])?;
        }
        self.rejects.push(row.id);
        self.text.extend(line);
        self.text.push(b'\n');
        Ok(())
    }

    fn queue(
        self,
        change: &Change<'_>,
        job: JobNumber,
        (child, is_result): (Option<ChildId>, bool),
    ) -> Result<()> {
        let block = change.add_block(&Records::from_lines(self.text))?;
        match child {
            Some(child) => Parcel {
                result_turn: is_result.then_some(0),
                ..Parcel::new(child, Some(block), self.entries)
            }
            .queue(change, &[job], 0),
            None => Ok(change
                .run(
                    "INSERT INTO inbox (job, block, retried) VALUES (?, ?, ?)",
                    (job, block, Packed(self.rejects)),
                )
                .map(drop)?),
        }
    }
}
