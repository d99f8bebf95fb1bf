//! Holds each sync back until consolidation has queued all that came before it.

use rusqlite::Connection;

use super::aggregation::find_impact;
use super::error::Result;
use super::jobs::JobNumber;
use super::parcels::Parcel;
use super::plan::Plan;
use crate::sql::Sql;

/// All that was pushed before the sync has been routed or stored, and nothing after it.
pub(super) fn arrive(db: &Connection, plan: &Plan, job: JobNumber) -> Result<()> {
    db.run("INSERT INTO syncs (job, last_awaited) VALUES (?1, ?1)", [job])?;
    if let Some(graph) = plan.graph(db) {
        find_impact(graph)?;
    }
    release(db, plan)
}

pub(super) fn any_awaits_changes(db: &Connection) -> Result<bool> {
    Ok(db.finds("SELECT 1 FROM syncs WHERE last_awaited >= (SELECT min(job) FROM changes)", [])?)
}

/// The impact of `job` has been looked for. Whatever later changes were stored by then may have hidden
/// some of it, so a sync that waits for `job` waits for those too.
pub(super) fn cover_stored_changes(db: &Connection, job: JobNumber) -> Result<()> {
    db.run(
        "UPDATE syncs SET last_awaited = max(last_awaited, coalesce((SELECT max(job) FROM changes), 0),
                                             coalesce((SELECT max(job) FROM stale), 0))
         WHERE job > ?",
        [job],
    )?;
    Ok(())
}

/// Queues each sync that waits for nothing more, behind the work before it.
pub(super) fn release(db: &Connection, plan: &Plan) -> Result<()> {
    let free = "SELECT job FROM syncs
                WHERE NOT EXISTS (SELECT 1 FROM changes WHERE changes.job <= last_awaited)
                AND NOT EXISTS (SELECT 1 FROM stale WHERE stale.job <= last_awaited)";
    for job in db.column::<JobNumber>(free, [])? {
        db.run("DELETE FROM syncs WHERE job = ?", [job])?;
        for &child in &plan.routing.children {
            Parcel::new(child, None, Vec::new()).queue(db, &[job], 0)?;
        }
    }
    Ok(())
}
