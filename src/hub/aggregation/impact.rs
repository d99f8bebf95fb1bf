//! Keeps each job's stored changes until the `aggregate` conditions are met, and then marks what they
//! touch as stale for that job.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::TURN_TIME;
use crate::consolidate::{DocumentId, Graph, Seed};
use crate::hub::error::Result;
use crate::hub::jobs::JobNumber;
use crate::hub::plan::Plan;
use crate::hub::syncs;
use crate::sql::{Packed, Sql};
use crate::units::Timestamp;

/// A job that changes few documents and touches many may lead others that change the same ones.
const FEW: i64 = 1000;
/// In place of the time when changes were stored, once they are due whatever the conditions say.
const OVERDUE: i64 = 0;

pub(in crate::hub) fn note_changes(db: &Connection, job: JobNumber, seeds: &[Seed]) -> Result<()> {
    if !seeds.is_empty() {
        let row = (job, seeds.len() as i64, Timestamp::now().0, Packed(seeds));
        db.run("INSERT INTO changes (job, documents, stored, seeds) VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}

/// A job's changes wait until all of it is stored, or a large push in no particular order would have
/// its documents aggregated again and again.
macro_rules! stored_changes {
    ($columns:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM changes WHERE NOT EXISTS (SELECT 1 FROM inbox WHERE inbox.job = changes.job)"
        )
    };
}

pub(super) fn time_left(db: &Connection, plan: &Plan) -> Result<Duration> {
    let Some(rules) = &plan.rules else { return Ok(Duration::MAX) };
    let waiting: Option<(Option<i64>, Option<i64>)> =
        db.row(stored_changes!("sum(documents), min(stored)"), [])?;
    let Some((Some(documents), Some(since))) = waiting else { return Ok(Duration::MAX) };
    if since == OVERDUE || syncs::any_awaits_changes(db)? {
        return Ok(Duration::ZERO);
    }
    Ok(rules.aggregate.time_left(documents as u64, Timestamp(since).elapsed()))
}

/// Does as much as makes a turn. The rest stays due, and the newest jobs go first, so that a small
/// one never waits for a line of large ones.
pub(in crate::hub) fn find_impact(graph: Graph<'_>) -> Result<()> {
    let db = graph.db;
    let started = Instant::now();
    let mut due: Vec<JobNumber> = db.column(stored_changes!("DISTINCT job"), [])?;
    due.sort_unstable();
    while started.elapsed() < TURN_TIME
        && let Some(job) = due.pop()
    {
        let changed = few_seeds_of(db, job)?;
        if find_impact_of(graph, job)? > FEW as usize
            && let Some(changed) = changed
        {
            let covered = changed.iter().filter_map(Seed::if_thorough).collect();
            for other in std::mem::take(&mut due) {
                if !follow(db, other, job, &covered)? {
                    due.push(other);
                }
            }
        }
    }
    for job in due {
        db.run("UPDATE changes SET stored = ?2 WHERE job = ?1 AND stored != ?2", (job, OVERDUE))?;
    }
    Ok(())
}

/// Returns how many documents it has made stale.
pub(super) fn find_impact_of(graph: Graph<'_>, job: JobNumber) -> Result<usize> {
    graph.index_links()?;
    let db = graph.db;
    let mut marked = 0;
    let pages: Vec<i64> = db.column("SELECT id FROM changes WHERE job = ?", [job])?;
    let mark =
        |document| mark_stale(db, job, document).inspect(|&is_news| marked += usize::from(is_news));
    graph.find_touched(|| pages.iter().map(|&page| seeds_in(db, page)), mark)?;
    db.run("DELETE FROM changes WHERE job = ?", [job])?;
    syncs::cover_stored_changes(db, job)?;
    Ok(marked)
}

/// Returns whether that is news.
pub(in crate::hub) fn mark_stale(
    db: &Connection,
    job: JobNumber,
    document: DocumentId,
) -> rusqlite::Result<bool> {
    Ok(db.run("INSERT OR IGNORE INTO stale VALUES (?, ?)", (job, document))? == 1)
}

fn seeds_in(db: &Connection, page: i64) -> rusqlite::Result<Vec<Seed>> {
    Ok(db
        .value("SELECT seeds FROM changes WHERE id = ?", [page])?
        .map_or(Vec::new(), |Packed(seeds)| seeds))
}

/// The job's seeds, if they are few and in one page.
fn few_seeds_of(db: &Connection, job: JobNumber) -> Result<Option<Vec<Seed>>> {
    let page = db.value(
        "SELECT min(id) FROM changes WHERE job = ? HAVING count(*) = 1 AND sum(documents) <= ?",
        (job, FEW),
    )?;
    Ok(page.map(|page| seeds_in(db, page)).transpose()?)
}

/// Lets `job` share the leader's stale documents, if its own could only be among them.
fn follow(
    db: &Connection,
    job: JobNumber,
    leader: JobNumber,
    covered: &HashSet<DocumentId>,
) -> Result<bool> {
    let is_covered =
        |seed: &Seed| seed.if_plain().is_some_and(|document| covered.contains(&document));
    let follows = few_seeds_of(db, job)?.is_some_and(|seeds| seeds.iter().all(is_covered));
    if follows {
        db.run("DELETE FROM changes WHERE job = ?", [job])?;
        db.run("INSERT OR IGNORE INTO followers VALUES (?, ?)", (job, leader))?;
        syncs::cover_stored_changes(db, job)?;
    }
    Ok(follows)
}
