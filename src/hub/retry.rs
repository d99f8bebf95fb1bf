//! Sends a job's rejects again, except where that would undo a later operation.

use std::collections::BTreeMap;

use chunkrelay_actors::Records;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::aggregation::mark_stale;
use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::parcels::{Entry, Parcel, Role};
use super::payloads::{BLOCK_BYTES, MOST_BLOCK_LINES};
use super::placements;
use super::plan::Plan;
use super::rejects::{BY_AN_UPDATE, BY_NOTHING, RejectId, Stage};
use super::routing::{ChildId, hash};
use super::status;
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

/// Where rejects are sent again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    /// `None` is the inbox.
    child: Option<ChildId>,
    is_result: bool,
}

/// Lines for one target, which will be one block.
#[derive(Default)]
struct Bundle {
    text: Vec<u8>,
    rejects: Vec<RejectId>,
    entries: Vec<Entry>,
    references: foldhash::HashSet<u64>,
}

/// A retry, part of the way through a job's rejects.
struct Retry<'a> {
    change: &'a Change<'a>,
    plan: &'a Plan,
    job: JobNumber,
    chains: Chains,
    bundles: BTreeMap<Target, Bundle>,
    resent: u64,
    skipped: IndexSet<String>,
    skipped_count: u64,
}

pub(super) fn retry(change: &Change<'_>, plan: &Plan, job: JobNumber) -> Result<Retried> {
    let mut retry = Retry {
        change,
        plan,
        job,
        chains: chains_in(change, job)?,
        bundles: BTreeMap::new(),
        resent: 0,
        skipped: IndexSet::new(),
        skipped_count: 0,
    };
    // What is rejected again is kept again, even if a cancel had let the job's rejects go.
    change.run("UPDATE jobs SET is_dismissed = 0 WHERE id = ?", [job])?;
    let mut after = RejectId::default();
    while let Some(row) = next_row(change, job, after)? {
        after = row.id;
        retry.take(row)?;
    }
    for (target, bundle) in retry.bundles {
        bundle.queue(change, job, target)?;
    }
    Ok(Retried {
        id: plan.job_id(job),
        status: status::find(change, plan, job, false)?.status,
        resent: retry.resent,
        skipped: retry.skipped.into_iter().collect(),
        skipped_count: retry.skipped_count,
    })
}

impl Retry<'_> {
    fn take(&mut self, row: Row) -> Result<()> {
        let later = later_than(self.change, &row, &self.chains)?;
        let is_latest_aggregate =
            row.is_result && later == Later::Nothing && !row.deletes(self.plan);
        let is_retired = row.child.is_some_and(|id| !self.plan.routing.children.contains(&id));
        if row.stage == Stage::Aggregate || is_latest_aggregate {
            self.aggregate_again(&row)
        } else if later != Later::Nothing {
            self.skip(row, later)
        } else if row.line.is_some() && !is_retired {
            self.resend(row)
        } else {
            Ok(())
        }
    }

    fn aggregate_again(&mut self, row: &Row) -> Result<()> {
        if let Some(graph) = self.plan.graph(self.change)
            && let Some(stored) = graph.find(&row.reference)?
        {
            mark_stale(self.change, self.job, stored.id)?;
        }
        self.change.run("DELETE FROM rejects WHERE id = ?", [row.id])?;
        self.resent += 1;
        Ok(())
    }

    fn skip(&mut self, row: Row, later: Later) -> Result<()> {
        if later == Later::Replacement {
            let no_longer_counts = "UPDATE rejects SET is_skipped = 1, line = NULL WHERE id = ?";
            self.change.run(no_longer_counts, [row.id])?;
        }
        self.skipped_count += 1;
        if self.skipped.len() < MOST_SKIPPED_LISTED {
            self.skipped.insert(row.reference);
        }
        Ok(())
    }

    fn resend(&mut self, row: Row) -> Result<()> {
        let target = Target { child: row.child, is_result: row.is_result };
        let bundle = self.bundles.entry(target).or_default();
        if !bundle.has_room_for(&row) {
            std::mem::take(bundle).queue(self.change, self.job, target)?;
        }
        self.resent += 1;
        bundle.add(self.change, self.plan, row)
    }
}

/// Makes `job` withdraw the aggregates that children still hold because their deletes have failed.
pub(super) fn withdraw_leftovers(change: &Change<'_>, plan: &Plan, job: JobNumber) -> Result<()> {
    change.run(
        "INSERT INTO rejects (job, child, stage, status, is_result, sequence, reference, error, line)
         SELECT ?, child, stage, status, is_result, sequence, reference, error, line
         FROM rejects JOIN leftovers USING (reference, child, sequence)
         WHERE is_result GROUP BY reference, child",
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
        "SELECT id, child, stage, is_superseded, is_result, sequence, reference, line
         FROM rejects INDEXED BY rejects_by_job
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
    /// Or only updates that have failed too, and are sent again behind it.
    Nothing,
    /// Sending it would undo these, and yet it is still missing.
    Updates,
    /// An add or a delete, which makes it moot.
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
            BY_NOTHING => Later::Nothing,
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
            let action = Document::parse(&line, &plan.reference_field)
                .map_err(HubError::damaged_database)?
                .action;
            let reference_hash = hash(&row.reference);
            self.references.insert(reference_hash);
            self.entries.push(Entry {
                reference_hash,
                sequence: row.sequence,
                line: self.rejects.len() as u32,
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

    fn queue(self, change: &Change<'_>, job: JobNumber, target: Target) -> Result<()> {
        let block = change.add_block(&Records::from_lines(self.text))?;
        if let Some(child) = target.child {
            let mut parcel = Parcel::new(child, Some(block), self.entries);
            parcel.result_turn = target.is_result.then_some(0);
            return parcel.queue(change, &[job], 0);
        }
        let row = (job, block, Packed(self.rejects));
        change.run("INSERT INTO inbox (job, block, retried) VALUES (?, ?, ?)", row)?;
        Ok(())
    }
}
