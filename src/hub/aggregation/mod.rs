//! Turns stored changes into aggregates in the children's queues: `impact` makes documents stale, and
//! those are aggregated here a page at a time, with the jobs taking turns.

mod impact;
mod rebuild;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rusqlite::Connection;

pub(super) use self::impact::{find_impact, mark_stale, note_changes};
pub(super) use self::rebuild::adopt_rules;
use super::dispatch::{Dispatch, Unchanged};
use super::error::Result;
use super::jobs::{self, JobKind, JobNumber};
use super::plan::Plan;
use super::routing::ChildId;
use super::store::Change;
use super::{Core, syncs};
use crate::consolidate::{DocumentId, Graph};
use crate::sql::Sql;

const PAGE_DOCUMENTS: i64 = 1000;
/// A transaction starts no further page or search after this long.
const TURN_TIME: Duration = Duration::from_millis(30);
const MOST_JOBS_IN_A_TURN: usize = 256;
/// A job waits while it has this many parcels unsent at each of its working children, so that it
/// never builds a long queue in front of other jobs.
const PARCELS_AHEAD: i64 = 4;
/// How often a job that waits is looked at, in case those children have stopped working.
const RECHECK_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn run(core: &Core) {
    let mut commits = core.store.commits();
    let mut last_served = JobNumber::default();
    loop {
        match take_a_turn(core, &mut last_served).await {
            Ok(Duration::ZERO) => {}
            Ok(pause) => drop(tokio::time::timeout(pause, commits.changed()).await),
            Err(error) => core.store.back_off(&error).await,
        }
    }
}

/// Returns how long there is nothing to do, unless something is committed.
async fn take_a_turn(core: &Core, last_served: &mut JobNumber) -> Result<Duration> {
    let working: Vec<_> = core
        .children
        .iter()
        .filter(|child| child.trouble().is_none())
        .map(|child| child.id)
        .collect();
    let plan = core.plan.clone();
    let after = *last_served;
    let (changes_wait, ready) = core
        .store
        .read(|db| Ok((impact::time_left(db, &plan)?, ready_jobs(db, after, &working)?)))?;
    if !changes_wait.is_zero() {
        let Some(ready) = ready else { return Ok(changes_wait) };
        if ready.is_empty() {
            return Ok(changes_wait.min(RECHECK_EVERY));
        }
    }
    let turn = core.store.write(move |change| {
        let Some(graph) = plan.graph(change) else { return Ok(after) };
        if changes_wait.is_zero() {
            find_impact(graph)?;
        }
        let started = Instant::now();
        let mut served = after;
        for job in ready_jobs(change, after, &working)?.unwrap_or_default() {
            aggregate_page(change, &plan, graph, job)?;
            served = job;
            if started.elapsed() > TURN_TIME {
                break;
            }
        }
        syncs::release(change, &plan)?;
        Ok(served)
    });
    *last_served = turn.await?;
    Ok(Duration::ZERO)
}

/// The jobs that can have a page now, starting after `after`. `None` if no document is stale.
fn ready_jobs(
    db: &Connection,
    after: JobNumber,
    working: &[ChildId],
) -> Result<Option<Vec<JobNumber>>> {
    let Some(first) = next_stale_job(db, after)? else { return Ok(None) };
    let mut ready = Vec::new();
    let mut next = Some(first);
    while ready.len() < MOST_JOBS_IN_A_TURN
        && let Some(job) = next
    {
        if !is_far_ahead(db, job, working)? {
            ready.push(job);
        }
        next = next_stale_job(db, job)?.filter(|&job| job != first);
    }
    Ok(Some(ready))
}

/// After the last, it wraps round to the first.
fn next_stale_job(db: &Connection, after: JobNumber) -> Result<Option<JobNumber>> {
    match db.value("SELECT min(job) FROM stale WHERE job > ?", [after])? {
        None => Ok(db.value("SELECT min(job) FROM stale", [])?),
        later => Ok(later),
    }
}

fn is_far_ahead(db: &Connection, job: JobNumber, working: &[ChildId]) -> Result<bool> {
    let unsent: Vec<(ChildId, i64)> = db.rows(
        "SELECT child, (SELECT count(*) FROM waits JOIN parcels ON id = parcel
                        WHERE waits.job = ?1 AND parcels.child = deliveries.child
                        AND parcel NOT IN (SELECT parcel FROM acceptances))
         FROM deliveries WHERE job = ?1",
        [job],
    )?;
    let at_working = unsent.iter().filter(|(child, _)| working.contains(child));
    let fewest = at_working.map(|&(_, parcels)| parcels).min();
    Ok(fewest.is_some_and(|parcels| parcels >= PARCELS_AHEAD))
}

fn aggregate_page(
    change: &Change<'_>,
    plan: &Plan,
    graph: Graph<'_>,
    job: JobNumber,
) -> Result<()> {
    let ids: Vec<DocumentId> =
        change.column("SELECT document FROM stale WHERE job = ? LIMIT ?", (job, PAGE_DOCUMENTS))?;
    // One aggregate serves every job that waits for it.
    let mut by_jobs: BTreeMap<Vec<JobNumber>, Vec<_>> = BTreeMap::new();
    for (aggregate, id) in graph.aggregate_page(&ids)?.into_iter().zip(ids) {
        let jobs = change.column("SELECT job FROM stale WHERE document = ? ORDER BY job", [id])?;
        change.run("DELETE FROM stale WHERE document = ?", [id])?;
        by_jobs.entry(jobs).or_default().extend(aggregate);
    }
    for (leaders, aggregates) in by_jobs {
        let jobs = with_followers(change, &leaders)?;
        let mut unchanged = Unchanged::Skip;
        for &job in &jobs {
            jobs::touch(change, job)?;
            if change.value("SELECT kind FROM jobs WHERE id = ?", [job])? == Some(JobKind::Resend) {
                unchanged = Unchanged::Resend;
            }
        }
        let mut dispatch = Dispatch::begin(change, plan, &jobs)?;
        aggregates.iter().try_for_each(|aggregate| dispatch.forward(aggregate, unchanged))?;
        dispatch.finish(None)?;
    }
    change.run(
        "DELETE FROM followers WHERE NOT EXISTS (SELECT 1 FROM stale WHERE stale.job = leader)",
        [],
    )?;
    Ok(())
}

/// In order, with none twice.
fn with_followers(db: &Connection, leaders: &[JobNumber]) -> Result<Vec<JobNumber>> {
    let mut jobs = leaders.to_vec();
    for leader in leaders {
        jobs.extend(
            db.column::<JobNumber>("SELECT job FROM followers WHERE leader = ?", [leader])?,
        );
    }
    jobs.sort_unstable();
    jobs.dedup();
    Ok(jobs)
}
