//! Operations that did not arrive, kept with their reason until they are retried.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::Result;
use super::jobs::JobNumber;
use super::routing::ChildId;
use super::trail::{self, Subject};
use crate::protocol::JobStatus;
use crate::sql::{Sql, name_of, row_id, stored_by_name};
use crate::tracking::Kind;

row_id!(pub RejectId);

/// The most rejects that come with a job or a child. The rest are paged.
const MOST_SHOWN: i64 = 100;
const PAGE: usize = 1000;

/// The values of `is_superseded`, by what has come later on the same reference.
pub(super) const BY_NOTHING: u8 = 0;
pub(super) const BY_AN_ADD_OR_DELETE: u8 = 1;
pub(super) const BY_AN_UPDATE: u8 = 2;

/// Where an operation was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// By the servers of `[transform]`.
    Transform,
    /// By consolidation, before it was stored.
    Store,
    /// By its type's `aggregate` filter.
    Aggregate,
    /// No child could be chosen for it.
    Route,
    /// By a child.
    Deliver,
}

stored_by_name!(Stage, JobStatus);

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

/// A reject, as it is stored.
pub(super) struct Rejection<'a> {
    pub stage: Stage,
    pub child: Option<ChildId>,
    pub status: JobStatus,
    /// Whether consolidation made the operation.
    pub is_result: bool,
    pub sequence: i64,
    pub reference: Option<&'a str>,
    pub error: &'a str,
    /// What a retry sends again.
    pub line: Option<&'a [u8]>,
}

impl<'a> Rejection<'a> {
    pub fn at_hub(
        stage: Stage,
        reference: Option<&'a str>,
        error: &'a str,
        line: Option<&'a [u8]>,
    ) -> Self {
        Self {
            stage,
            child: None,
            status: JobStatus::Failed,
            is_result: stage == Stage::Aggregate,
            sequence: 0,
            reference,
            error,
            line,
        }
    }

    pub fn record(&self, db: &Connection, jobs: &[JobNumber]) -> Result<()> {
        let Self { stage, child, status, is_result, sequence, reference, error, line } = self;
        let by = db
            .value("SELECT name FROM children WHERE id = ?", [child])?
            .unwrap_or_else(|| name_of(stage));
        let subject = Subject::Named(reference.map(String::from).into_iter().collect());
        trail::note(db, Kind::Rejected, jobs.last(), Some(&format!("{by}, {error}")), &subject)?;
        for job in jobs {
            db.run(
                "INSERT INTO rejects (job, child, stage, status, is_result, sequence, reference, error, line)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (job, child, stage, status, is_result, sequence, reference, error, line),
            )?;
        }
        Ok(())
    }
}

/// A query that gives a reject's id and a [`Reject`].
macro_rules! rejects {
    ($rest:literal) => {
        concat!(
            "SELECT rejects.id, reference, stage, name, error
             FROM rejects LEFT JOIN children ON children.id = child
             WHERE job = ? AND is_skipped = 0 AND ",
            $rest
        )
    };
}

type Row = (i64, Option<String>, Stage, Option<String>, String);

fn reject_in((_, reference, stage, child, error): Row) -> Reject {
    Reject { reference, stage, child, error }
}

/// A job's first rejects at a child, or with `None` at the hub itself.
pub(super) fn first(
    db: &Connection,
    job: JobNumber,
    child: Option<ChildId>,
) -> Result<Vec<Reject>> {
    let rows = db.rows(rejects!("child IS ? LIMIT ?"), (job, child, MOST_SHOWN))?;
    Ok(rows.into_iter().map(reject_in).collect())
}

pub(super) fn page(db: &Connection, job: JobNumber, after: u64) -> Result<RejectPage> {
    let after = i64::try_from(after).unwrap_or(i64::MAX);
    let later = rejects!("rejects.id > ? ORDER BY rejects.id LIMIT ?");
    let rows: Vec<Row> = db.rows(later, (job, after, PAGE as i64))?;
    let next = rows.get(PAGE - 1).map(|&(id, ..)| id as u64);
    Ok(RejectPage { rejects: rows.into_iter().map(reject_in).collect(), next })
}
