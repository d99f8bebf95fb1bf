//! Stores what a child has said of a parcel: that it has accepted it, and then how it ended.

use chunkrelay_actors::Records;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::hub::error::Result;
use crate::hub::parcels::{Entry, Parcel, ParcelId};
use crate::hub::placements;
use crate::hub::plan::Plan;
use crate::hub::rejects::{Rejection, Stage};
use crate::hub::store::Change;
use crate::hub::trail;
use crate::protocol::JobStatus;
use crate::protocol::index::Ticket;
use crate::records::Action;
use crate::sql::{Packed, Sql};
use crate::tracking::Kind;

/// Where a parcel stands once all of it has been sent. Entries are given by their place in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Standing {
    pub open: Vec<ChildJob<usize>>,
    /// With no entry, it is the parcel as a whole.
    pub undone: Vec<(Option<usize>, Undone)>,
    /// The id of the child's latest job.
    pub child_job: Option<String>,
}

/// A job at the child, and those of its operations that are ours to follow.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ChildJob<T> {
    pub ticket: Ticket,
    pub status: JobStatus,
    pub operations: Vec<T>,
    /// How many operations it has in all.
    pub size: usize,
}

impl<T> ChildJob<T> {
    /// The same job, to follow for these operations.
    pub fn with<U>(&self, operations: impl Iterator<Item = U>) -> ChildJob<U> {
        ChildJob {
            ticket: self.ticket.clone(),
            status: self.status,
            operations: operations.collect(),
            size: self.size,
        }
    }
}

/// Why an operation did not arrive.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Undone {
    pub status: JobStatus,
    pub error: String,
}

impl Undone {
    pub fn failed(error: String) -> Self {
        Self { status: JobStatus::Failed, error }
    }
}

pub(super) fn stored_standing(db: &Connection, parcel: ParcelId) -> Result<Option<Standing>> {
    Ok(db
        .value("SELECT progress FROM acceptances WHERE parcel = ?", [parcel])?
        .map(|Packed(standing)| standing))
}

/// A parcel that has been cancelled meanwhile is left alone.
pub(super) fn record(
    change: &Change<'_>,
    plan: &Plan,
    parcel: &Parcel,
    standing: &Standing,
    is_final: bool,
) -> Result<()> {
    if !change.finds("SELECT 1 FROM parcels WHERE id = ?", [parcel.id])? {
        return Ok(());
    }
    if let Some(id) = &standing.child_job {
        let name_it = "UPDATE deliveries SET child_job = ?
                       WHERE child = ? AND job IN (SELECT job FROM waits WHERE parcel = ?)";
        change.run(name_it, (id, parcel.child, parcel.id))?;
    }
    let mut has_arrived = vec![true; parcel.entries.len()];
    for place in standing.undone.iter().filter_map(|(place, _)| *place) {
        has_arrived[place] = false;
    }
    let arrived = || {
        let entries = parcel.entries.iter().zip(&has_arrived);
        entries.filter_map(|(entry, has_arrived)| has_arrived.then_some(entry))
    };
    let was_accepted = parcel.is_accepted(change)?;
    if !was_accepted {
        trail::note_parcel(change, Kind::Indexed, parcel, None, arrived())?;
    }
    if is_final {
        // With polling off, nobody finds out what became of a child's job.
        if was_accepted || standing.child_job.is_none() {
            trail::note_parcel(change, Kind::Committed, parcel, None, arrived())?;
        }
        return settle(change, plan, parcel, &standing.undone, arrived());
    }
    let status = standing.open.iter().map(|job| job.status).min().unwrap_or(JobStatus::Processing);
    change.run(
        "INSERT OR REPLACE INTO acceptances VALUES (?, ?, ?)",
        (parcel.id, status, Packed(standing)),
    )?;
    Ok(())
}

/// Takes the parcel out of its queue, and records what that means for each operation.
fn settle<'a>(
    change: &Change<'_>,
    plan: &Plan,
    parcel: &Parcel,
    undone: &[(Option<usize>, Undone)],
    arrived: impl Iterator<Item = &'a Entry>,
) -> Result<()> {
    let needs_lines =
        !undone.is_empty() || parcel.entries.iter().any(|entry| entry.action == Action::Delete);
    let records = match parcel.block {
        Some(block) if needs_lines => change.payloads.load_or_nothing(change, block)?,
        _ => Records::default(),
    };
    let lines: Vec<_> = records.iter().collect();
    let field = &plan.reference_field;
    let is_result = parcel.result_turn.is_some();
    let waiters = parcel.remove(change)?;
    for (place, Undone { status, error }) in undone {
        let entry = place.map(|place| &parcel.entries[place]);
        let jobs: Vec<_> = waiters
            .iter()
            .filter(|waiter| entry.is_none_or(|entry| waiter.is_concerned_by(entry)))
            .map(|waiter| waiter.job)
            .collect();
        let sequence = entry.map_or(0, |entry| entry.sequence);
        let reference = entry.and_then(|entry| entry.reference(&lines, field));
        let line = entry.filter(|_| reference.is_some()).map(|entry| entry.text(&lines, field));
        let rejection = Rejection {
            stage: Stage::Deliver,
            child: Some(parcel.child),
            status: *status,
            is_result,
            sequence,
            reference: reference.as_deref(),
            error,
            line: line.as_deref(),
        };
        rejection.record(change, &jobs)?;
        if is_result && let Some(reference) = &reference {
            placements::note_not_arrived(change, reference, sequence)?;
        }
    }
    for entry in arrived.filter(|entry| entry.action == Action::Delete) {
        if let Some(reference) = entry.reference(&lines, field) {
            placements::clear_leftover(change, &reference, parcel.child, entry.sequence)?;
        }
    }
    Ok(())
}
