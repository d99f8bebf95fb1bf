//! Jobs, and their statuses. A status is never stored: it is worked out from what is still queued
//! and what was rejected, so it cannot disagree with either.

use std::collections::BTreeMap;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::PushOptions;
use super::error::{HubError, Result};
use super::plan::Plan;
use super::rejects::Stage;
use super::routing::ChildId;
use crate::protocol::JobStatus;
use crate::sql::{Sql, row_id, stored_by_name};
use crate::units::Timestamp;

row_id!(pub JobNumber);

/// The most rejects that come with a job or a child. The rest are paged.
const REJECTS_SHOWN: i64 = 100;
const REJECTS_PAGE: i64 = 1000;

/// What made a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobKind {
    /// Documents were pushed.
    Push,
    /// It ends when all earlier work has settled.
    Sync,
    /// Stored documents are aggregated again, on request or because the rules have changed.
    Rebuild,
    /// The same, and even unchanged aggregates are sent.
    Resend,
}

stored_by_name!(JobKind);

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

/// An operation that did not arrive.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Reject {
    /// Its reference. There is none for operations whose stored text is damaged.
    pub reference: Option<String>,
    /// Where it was rejected.
    pub stage: Stage,
    /// The child that rejected it, unless the hub did.
    pub child: Option<String>,
    /// Why.
    pub error: String,
}

/// Some of a job's rejects.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RejectPage {
    /// In the order in which they were rejected.
    pub rejects: Vec<Reject>,
    /// The `after` that gives the next page, if there may be one.
    pub next: Option<u64>,
}

/// Some of the jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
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

pub(super) fn create(
    db: &Connection,
    kind: JobKind,
    options: &PushOptions,
    documents: usize,
    digest: i64,
) -> Result<JobNumber> {
    let PushOptions { batch, connector, idempotency_key } = options;
    db.run(
        "INSERT INTO jobs (kind, batch, connector, documents, received, changed, key, digest)
         VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7)",
        (kind, batch, connector, documents as i64, Timestamp::now().0, idempotency_key, digest),
    )?;
    Ok(JobNumber(db.last_insert_rowid()))
}

/// The job that this key made, and the digest of its body.
pub(super) fn with_key(db: &Connection, key: Option<&str>) -> Result<Option<(JobNumber, i64)>> {
    key.map_or(Ok(None), |key| Ok(db.row("SELECT id, digest FROM jobs WHERE key = ?", [key])?))
}

/// Whether any of the job has yet to reach the children's queues.
pub(super) fn is_unrouted(db: &Connection, job: JobNumber) -> Result<bool> {
    Ok(db.finds(
        "SELECT 1 FROM inbox WHERE job = ?1 UNION ALL SELECT 1 FROM changes WHERE job = ?1
         UNION ALL SELECT 1 FROM stale WHERE job = ?1 UNION ALL SELECT 1 FROM syncs WHERE job = ?1
         UNION ALL SELECT 1 FROM followers WHERE job = ?1",
        [job],
    )?)
}

pub(super) fn not_found(id: &str) -> HubError {
    HubError::NotFound(format!(
        "there is no job {id}; it may have been trimmed, or be another hub's"
    ))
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
    let row = db.row(
        "SELECT kind, batch, documents, received, is_cancelled FROM jobs WHERE id = ?",
        [job],
    )?;
    let (kind, batch, documents, received, cancelled): (_, _, i64, _, _) =
        row.ok_or_else(|| not_found(&plan.job_id(job)))?;
    let mut shares = shares_of(db, plan, job)?;
    let rejected = shares.values().map(|share| share.rejected as u64).sum();
    let has_own_rejects = shares.remove(&None).is_some();
    let is_unrouted = is_unrouted(db, job)?;
    let status_of = |share: &Share| {
        if is_unrouted {
            JobStatus::Initializing
        } else {
            JobStatus::of_all(share.statuses.iter().copied())
        }
    };
    let status = match JobStatus::of_all(shares.values().map(status_of)) {
        JobStatus::Finished if has_own_rejects => JobStatus::Failed,
        status => status,
    };
    let delivery = |(&child, share): (&Option<ChildId>, &Share)| {
        Ok(Delivery {
            name: db.value("SELECT name FROM children WHERE id = ?", [child])?.unwrap_or_default(),
            status: status_of(share),
            documents: share.documents as u64,
            pending: share.pending.min(share.documents) as u64,
            job: share.job.clone(),
            rejected: share.rejected as u64,
            rejects: if share.rejected > 0 { first_rejects(db, job, child)? } else { Vec::new() },
            error: None,
        })
    };
    Ok(Job {
        id: plan.job_id(job),
        status,
        batch,
        documents: documents as u64,
        kind,
        received: Timestamp(received).to_string(),
        cancelled,
        error: None,
        rejected,
        rejects: if has_own_rejects { first_rejects(db, job, None)? } else { Vec::new() },
        children: with_children
            .then(|| shares.iter().map(delivery).collect::<Result<_>>())
            .transpose()?,
    })
}

/// By child, and under `None` what the hub itself has rejected, if anything.
fn shares_of(
    db: &Connection,
    plan: &Plan,
    job: JobNumber,
) -> Result<BTreeMap<Option<ChildId>, Share>> {
    let mut shares: BTreeMap<_, _> =
        plan.routing.children.iter().map(|&child| (Some(child), Share::default())).collect();
    for (child, documents, is_cancelled, id) in db.rows(
        "SELECT child, documents, is_cancelled, child_job FROM deliveries WHERE job = ?",
        [job],
    )? {
        let statuses = if is_cancelled { vec![JobStatus::Cancelled] } else { Vec::new() };
        shares.insert(child, Share { documents, job: id, statuses, ..Share::default() });
    }
    let rejects = "SELECT child, status, count(*) FROM rejects WHERE job = ? AND is_skipped = 0 GROUP BY child, status";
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

/// A query that gives a reject's id and a [`Reject`].
macro_rules! rejects {
    ($rest:literal) => {
        concat!(
            "SELECT rejects.id, reference, stage, name, error FROM rejects LEFT JOIN children ON children.id = child
             WHERE job = ? AND is_skipped = 0 AND ",
            $rest
        )
    };
}

fn reject_rows(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> Result<Vec<(i64, Reject)>> {
    let reject =
        |(id, reference, stage, child, error)| (id, Reject { reference, stage, child, error });
    Ok(db.rows(sql, params)?.into_iter().map(reject).collect())
}

fn first_rejects(db: &Connection, job: JobNumber, child: Option<ChildId>) -> Result<Vec<Reject>> {
    let rows = reject_rows(db, rejects!("child IS ? LIMIT ?"), (job, child, REJECTS_SHOWN))?;
    Ok(rows.into_iter().map(|(_, reject)| reject).collect())
}

pub(super) fn rejects_after(db: &Connection, job: JobNumber, after: u64) -> Result<RejectPage> {
    let after = i64::try_from(after).unwrap_or(i64::MAX);
    let rows = reject_rows(
        db,
        rejects!("rejects.id > ? ORDER BY rejects.id LIMIT ?"),
        (job, after, REJECTS_PAGE),
    )?;
    let next = rows.get(REJECTS_PAGE as usize - 1).map(|(id, _)| *id as u64);
    Ok(RejectPage { rejects: rows.into_iter().map(|(_, reject)| reject).collect(), next })
}

pub(super) fn list(db: &Connection, plan: &Plan, filter: &JobFilter) -> Result<JobPage> {
    // A page may come short, or a rare status would have all history searched at once.
    const MOST_SEARCHED: i64 = 20_000;
    let limit = filter.limit.unwrap_or(50).clamp(1, 1000);
    let before = filter
        .before
        .as_ref()
        .map_or(Ok(JobNumber(i64::MAX)), |id| plan.job_number(id).ok_or_else(|| not_found(id)))?;
    let searched = if filter.status.is_some() { MOST_SEARCHED } else { limit as i64 + 1 };
    let numbers: Vec<JobNumber> = match &filter.batch {
        Some(batch) => db.column(
            "SELECT id FROM jobs WHERE batch = ? AND id < ? ORDER BY id DESC LIMIT ?",
            (batch, before, searched),
        )?,
        None => db.column(
            "SELECT id FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?",
            (before, searched),
        )?,
    };
    let mut page = JobPage { jobs: Vec::new(), next: None };
    for (index, &number) in numbers.iter().enumerate() {
        let job = find(db, plan, number, filter.children)?;
        let is_last = index + 1 == numbers.len() && (numbers.len() as i64) < searched;
        page.next = (!is_last).then(|| job.id.clone());
        page.jobs.extend(filter.status.is_none_or(|wanted| wanted == job.status).then_some(job));
        if page.jobs.len() == limit {
            break;
        }
    }
    Ok(page)
}
