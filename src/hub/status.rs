//! How far each job has got. A status is never stored: it is worked out from what is still queued
//! and what was rejected, so it cannot disagree with either.

use std::collections::BTreeMap;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::Result;
use super::jobs::{self, JobKind, JobNumber};
use super::plan::Plan;
use super::rejects::{self, Reject};
use super::routing::ChildId;
use crate::protocol::JobStatus;
use crate::sql::Sql;
use crate::units::Timestamp;

const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;
/// A page may come short, or a rare status would have all history searched at once.
const MOST_SEARCHED: usize = 20_000;

/// One push, sync or rebuild, and how far it has got.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Job {
    /// What it is asked for by.
    pub id: String,
    /// Its status as a whole.
    pub status: JobStatus,
    /// Its batch tag.
    pub batch: Option<String>,
    /// How many operations were pushed.
    pub documents: u64,
    /// What made it.
    pub kind: JobKind,
    /// When it was stored, in RFC 3339.
    pub received: String,
    /// Whether a cancel dropped any of it.
    pub cancelled: bool,
    /// What is holding it up before its children, if anything is.
    pub error: Option<String>,
    /// How many rejects it has, at the hub and at all children.
    pub rejected: u64,
    /// The first 100 operations that the hub itself rejected.
    pub rejects: Vec<Reject>,
    /// Each child's part in it, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub children: Option<Vec<Delivery>>,
}

/// One child's part in a job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Delivery {
    /// The child's name.
    pub name: String,
    /// How far it has got.
    pub status: JobStatus,
    /// How many operations were routed to it.
    pub documents: u64,
    /// How many of those have not yet settled.
    pub pending: u64,
    /// The latest id that the child gave for its own job.
    pub job: Option<String>,
    /// How many did not arrive.
    pub rejected: u64,
    /// The first 100 of those.
    pub rejects: Vec<Reject>,
    /// What is holding the child up, if it has work waiting and cannot take it.
    pub error: Option<String>,
}

/// Some of the jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobPage {
    /// Newest first.
    pub jobs: Vec<Job>,
    /// The `before` that gives the next page, if there may be one.
    pub next: Option<String>,
}

/// Which jobs to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// Only jobs older than the one with this id.
    pub before: Option<String>,
    /// Only jobs with this batch tag.
    pub batch: Option<String>,
    /// Only jobs with this status.
    pub status: Option<JobStatus>,
    /// The most to list: 50 by default, and at most 1,000.
    pub limit: Option<usize>,
    /// Whether each job comes with its children.
    pub children: bool,
}

/// What is known of one child's part, before it is put in words.
#[derive(Default)]
struct Share {
    documents: i64,
    pending: i64,
    rejected: i64,
    job: Option<String>,
    /// Of all but what has finished.
    statuses: Vec<JobStatus>,
}

pub(super) fn find(
    db: &Connection,
    plan: &Plan,
    job: JobNumber,
    with_children: bool,
) -> Result<Job> {
    let id = plan.job_id(job);
    let row = "SELECT kind, batch, documents, received, is_cancelled FROM jobs WHERE id = ?";
    let (kind, batch, documents, received, cancelled): (_, _, i64, _, _) =
        db.row(row, [job])?.ok_or_else(|| jobs::not_found(&id))?;
    let mut shares = shares_of(db, plan, job)?;
    let rejected = shares.values().map(|share| share.rejected as u64).sum();
    let has_own_rejects = shares.remove(&None).is_some();
    if jobs::is_unrouted(db, job)? {
        for share in shares.values_mut() {
            share.statuses = vec![JobStatus::Initializing];
        }
    }
    let status = match JobStatus::of_all(shares.values().map(Share::status)) {
        JobStatus::Finished if has_own_rejects => JobStatus::Failed,
        status => status,
    };
    let deliveries = shares.into_iter().map(|(child, share)| share.delivery(db, job, child));
    Ok(Job {
        id,
        status,
        batch,
        documents: documents as u64,
        kind,
        received: Timestamp(received).to_string(),
        cancelled,
        error: None,
        rejected,
        rejects: if has_own_rejects { rejects::first(db, job, None)? } else { Vec::new() },
        children: if with_children { Some(deliveries.collect::<Result<_>>()?) } else { None },
    })
}

impl Share {
    fn status(&self) -> JobStatus {
        JobStatus::of_all(self.statuses.iter().copied())
    }

    fn delivery(self, db: &Connection, job: JobNumber, child: Option<ChildId>) -> Result<Delivery> {
        Ok(Delivery {
            name: db.value("SELECT name FROM children WHERE id = ?", [child])?.unwrap_or_default(),
            status: self.status(),
            documents: self.documents as u64,
            pending: self.pending.min(self.documents) as u64,
            job: self.job,
            rejected: self.rejected as u64,
            rejects: if self.rejected > 0 { rejects::first(db, job, child)? } else { Vec::new() },
            error: None,
        })
    }
}

/// By child, and under `None` what the hub itself has rejected, if anything.
fn shares_of(
    db: &Connection,
    plan: &Plan,
    job: JobNumber,
) -> Result<BTreeMap<Option<ChildId>, Share>> {
    let mut shares: BTreeMap<_, _> =
        plan.routing.children.iter().map(|&child| (Some(child), Share::default())).collect();
    let given = "SELECT child, documents, is_cancelled, child_job FROM deliveries WHERE job = ?";
    for (child, documents, is_cancelled, id) in db.rows(given, [job])? {
        let statuses = if is_cancelled { vec![JobStatus::Cancelled] } else { Vec::new() };
        shares.insert(child, Share { documents, job: id, statuses, ..Share::default() });
    }
    let rejects = "SELECT child, status, count(*) FROM rejects
                   WHERE job = ? AND is_skipped = 0 GROUP BY child, status";
    for (child, status, count) in db.rows::<(_, _, i64)>(rejects, [job])? {
        let share = shares.entry(child).or_default();
        share.rejected += count;
        if share.statuses != [JobStatus::Cancelled] {
            share.statuses.push(status);
        }
    }
    let waits = "SELECT child, status, operations FROM waits JOIN parcels ON id = waits.parcel
                 LEFT JOIN acceptances ON id = acceptances.parcel WHERE job = ?";
    for (child, status, operations) in db.rows::<(_, Option<_>, i64)>(waits, [job])? {
        let share = shares.entry(child).or_default();
        share.pending += operations;
        share.statuses.push(status.unwrap_or(JobStatus::ToBeSent));
    }
    Ok(shares)
}

pub(super) fn list(db: &Connection, plan: &Plan, filter: &JobFilter) -> Result<JobPage> {
    let limit = filter.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE);
    let before = match &filter.before {
        Some(id) => plan.job_number(id).ok_or_else(|| jobs::not_found(id))?,
        None => JobNumber(i64::MAX),
    };
    let searched = if filter.status.is_some() { MOST_SEARCHED } else { limit + 1 };
    let numbers: Vec<JobNumber> = match &filter.batch {
        Some(batch) => db.column(
            "SELECT id FROM jobs WHERE batch = ? AND id < ? ORDER BY id DESC LIMIT ?",
            (batch, before, searched as i64),
        )?,
        None => db.column(
            "SELECT id FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?",
            (before, searched as i64),
        )?,
    };
    let oldest_of_all = numbers.last().filter(|_| numbers.len() < searched);
    let mut page = JobPage { jobs: Vec::new(), next: None };
    for number in &numbers {
        let job = find(db, plan, *number, filter.children)?;
        page.next = (Some(number) != oldest_of_all).then(|| job.id.clone());
        if filter.status.is_none_or(|wanted| wanted == job.status) {
            page.jobs.push(job);
        }
        if page.jobs.len() == limit {
            break;
        }
    }
    Ok(page)
}
