//! The record of each job: what made it, and with which key.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::PushOptions;
use super::error::{HubError, Result};
use crate::sql::{Sql, row_id, stored_by_name};
use crate::units::Timestamp;

row_id!(pub JobNumber);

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
    let Some(key) = key else { return Ok(None) };
    Ok(db.row("SELECT id, digest FROM jobs WHERE key = ?", [key])?)
}

/// Notes that the job has moved on. Its history counts from the last such time.
pub(super) fn touch(db: &Connection, job: JobNumber) -> Result<()> {
    db.run("UPDATE jobs SET changed = ? WHERE id = ?", (Timestamp::now().0, job))?;
    Ok(())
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
