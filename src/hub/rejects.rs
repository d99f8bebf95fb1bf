//! Operations that did not arrive, kept with their reason until they are retried.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::jobs::JobNumber;
use super::routing::ChildId;
use super::trail::{self, Subject};
use crate::protocol::JobStatus;
use crate::sql::{Sql, name_of, row_id, stored_by_name};
use crate::tracking::Kind;

row_id!(pub RejectId);

/// `is_superseded` is 1 after an add or a delete, and this after an update.
pub(super) const BY_AN_UPDATE: u8 = 2;

/// Where an operation was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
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
