//! Stores what a child has said of a parcel: that it has accepted it, and then how it ended.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::hub::error::{HubError, Result};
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
#[derive(Default, Serialize, Deserialize)]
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
        let name_it = "UPDATE deliveries SET child_job = ? WHERE child = ? AND job IN (SELECT job FROM waits WHERE parcel = ?)";
        change.run(name_it, (id, parcel.child, parcel.id))?;
    }
    let mut has_arrived = vec![true; parcel.entries.len()];
    standing
        .undone
        .iter()
        .filter_map(|(place, _)| *place)
        .for_each(|place| has_arrived[place] = false);
    let arrived = || {
        parcel
            .entries
            .iter()
            .zip(&has_arrived)
            .filter_map(|(entry, has_arrived)| has_arrived.then_some(entry))
    };
    let was_accepted = change.finds("SELECT 1 FROM acceptances WHERE parcel = ?", [parcel.id])?;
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

fn settle<'a>(
    change: &Change<'_>,
    plan: &Plan,
    parcel: &Parcel,
    undone: &[(Option<usize>, Undone)],
    arrived: impl Iterator<Item = &'a Entry>,
) -> Result<()> {
    let is_plain =
        undone.is_empty() && parcel.entries.iter().all(|entry| entry.action != Action::Delete);
    let records = match parcel
        .block
        .filter(|_| !is_plain)
        .map(|block| change.payloads.load(change, block))
        .transpose()
    {
        Err(HubError::Damaged(_)) => None,
        records => records?,
    };
    let lines: Vec<_> = records.iter().flat_map(|records| records.iter()).collect();
    let (waiters, field) = (parcel.remove(change)?, &plan.reference_field);
    for (place, Undone { status, error }) in undone {
        let entry = place.map(|place| &parcel.entries[place]);
        let jobs: Vec<_> = waiters
            .iter()
            .filter(|waiter| entry.is_none_or(|entry| waiter.is_concerned_by(entry)))
            .map(|waiter| waiter.job)
            .collect();
        let reference = entry.and_then(|entry| entry.reference(&lines, field));
        let line = entry.filter(|_| reference.is_some()).map(|entry| entry.text(&lines, field));
        let (sequence, reference, line) =
            (entry.map_or(0, |entry| entry.sequence), reference.as_deref(), line.as_deref());
        Rejection {
            stage: Stage::Deliver,
            child: Some(parcel.child),
            status: *status,
            is_result: parcel.result_turn.is_some(),
            sequence,
            reference,
            error,
            line,
        }
        .record(change, &jobs)?;
        if let Some(reference) = reference.filter(|_| parcel.result_turn.is_some()) {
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
