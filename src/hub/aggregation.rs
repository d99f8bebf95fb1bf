//! Turns stored changes into aggregates in the children's queues: changes become stale documents,
//! and those are aggregated a page at a time, with the jobs taking turns.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::dispatch::Dispatch;
use super::error::{HubError, Result};
use super::jobs::{self, JobKind, JobNumber};
use super::parcels::Parcel;
use super::plan::Plan;
use super::rejects::{Rejection, Stage};
use super::routing::ChildId;
use super::store::Change;
use super::{Core, PushOptions};
use crate::consolidate::{DocumentId, Editor, Graph, Inspection, Seed, Type};
use crate::sql::{Packed, Sql};
use crate::units::Timestamp;

const PAGE_DOCUMENTS: i64 = 1000;
/// A transaction starts no further page after this long.
const TURN_TIME: Duration = Duration::from_millis(30);
const MOST_JOBS_IN_A_TURN: usize = 256;
/// A job waits while it has this many parcels unsent at each of its working children, so that it
/// never builds a long queue in front of other jobs.
const PARCELS_AHEAD: i64 = 4;
/// How often a job that waits is looked at, in case those children have stopped working.
const RECHECK_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn run(core: &Core) {
    let (mut commits, mut last_served) = (core.store.commits(), JobNumber::default());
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
    let (plan, after) = (core.plan.clone(), *last_served);
    let (changes_wait, ready) = core
        .store
        .read(|db| Ok((time_until_impact(db, &plan)?, ready_jobs(db, after, &working)?)))?;
    match ready {
        _ if changes_wait.is_zero() => {}
        None => return Ok(changes_wait),
        Some(jobs) if jobs.is_empty() => return Ok(changes_wait.min(RECHECK_EVERY)),
        Some(_) => {}
    }
    let turn = core.store.write(move |change| {
        let Some(graph) = plan.graph(change) else { return Ok(after) };
        if changes_wait.is_zero() {
            find_impact(graph)?;
        }
        let (started, mut served) = (Instant::now(), after);
        for job in ready_jobs(change, after, &working)?.unwrap_or_default() {
            aggregate_page(change, &plan, graph, job)?;
            served = job;
            if started.elapsed() > TURN_TIME {
                break;
            }
        }
        release_syncs(change, &plan).map(|()| served)
    });
    *last_served = turn.await?;
    Ok(Duration::ZERO)
}

pub(super) fn note_changes(db: &Connection, job: JobNumber, seeds: &[Seed]) -> Result<()> {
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

fn time_until_impact(db: &Connection, plan: &Plan) -> Result<Duration> {
    let waiting =
        db.row::<(Option<i64>, Option<i64>)>(stored_changes!("sum(documents), min(stored)"), [])?;
    let (Some((Some(documents), Some(since))), Some(rules)) = (waiting, &plan.rules) else {
        return Ok(Duration::MAX);
    };
    if db.finds("SELECT 1 FROM syncs WHERE job > (SELECT min(job) FROM changes)", [])? {
        return Ok(Duration::ZERO);
    }
    Ok(rules.aggregate.time_left(documents as u64, Timestamp(since).elapsed()))
}

fn find_impact(graph: Graph<'_>) -> Result<()> {
    graph
        .db
        .column(stored_changes!("DISTINCT job"), [])?
        .into_iter()
        .try_for_each(|job| find_impact_of(graph, job))
}

fn find_impact_of(graph: Graph<'_>, job: JobNumber) -> Result<()> {
    graph.index_links()?;
    let db = graph.db;
    let pages: Vec<i64> = db.column("SELECT id FROM changes WHERE job = ?", [job])?;
    let seeds_of = |page| {
        Ok(db
            .value("SELECT seeds FROM changes WHERE id = ?", [page])?
            .map_or(Vec::new(), |Packed(seeds)| seeds))
    };
    let mark =
        |document| Ok(db.run("INSERT OR IGNORE INTO stale VALUES (?, ?)", (job, document))? == 1);
    graph.find_touched(|| pages.iter().map(seeds_of), mark)?;
    db.run("DELETE FROM changes WHERE job = ?", [job])?;
    Ok(())
}

/// The jobs that can have a page now, starting after `after`. `None` if no document is stale.
fn ready_jobs(
    db: &Connection,
    after: JobNumber,
    working: &[ChildId],
) -> Result<Option<Vec<JobNumber>>> {
    let next = |after: JobNumber| -> Result<Option<JobNumber>> {
        let later = db.value("SELECT min(job) FROM stale WHERE job > ?", [after])?;
        later.map_or_else(|| Ok(db.value("SELECT min(job) FROM stale", [])?), |job| Ok(Some(job)))
    };
    let Some(first) = next(after)? else { return Ok(None) };
    let (mut ready, mut job) = (Vec::new(), Some(first));
    while let Some(this) = job.filter(|_| ready.len() < MOST_JOBS_IN_A_TURN) {
        let unsent: Vec<(ChildId, i64)> = db.rows(
            "SELECT child, (SELECT count(*) FROM waits JOIN parcels ON id = parcel
                            WHERE waits.job = ?1 AND parcels.child = deliveries.child
                            AND parcel NOT IN (SELECT parcel FROM acceptances))
             FROM deliveries WHERE job = ?1",
            [this],
        )?;
        let fewest = unsent
            .iter()
            .filter(|(child, _)| working.contains(child))
            .map(|&(_, parcels)| parcels)
            .min();
        ready.extend(fewest.is_none_or(|parcels| parcels < PARCELS_AHEAD).then_some(this));
        job = next(this)?.filter(|&job| job != first);
    }
    Ok(Some(ready))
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
    for (jobs, aggregates) in by_jobs {
        let mut resends = false;
        for job in &jobs {
            change.run("UPDATE jobs SET changed = ? WHERE id = ?", (Timestamp::now().0, job))?;
            resends |=
                change.value("SELECT kind FROM jobs WHERE id = ?", [job])? == Some(JobKind::Resend);
        }
        let mut dispatch = Dispatch::begin(change, plan, &jobs)?;
        aggregates.iter().try_for_each(|aggregate| dispatch.forward(aggregate, resends))?;
        dispatch.finish(None)?;
    }
    Ok(())
}

/// Queues each sync behind the work before it, once all of that is queued.
pub(super) fn release_syncs(db: &Connection, plan: &Plan) -> Result<()> {
    let free = "SELECT job FROM syncs WHERE NOT EXISTS (SELECT 1 FROM changes WHERE changes.job < syncs.job)
                AND NOT EXISTS (SELECT 1 FROM stale WHERE stale.job < syncs.job)";
    for job in db.column::<JobNumber>(free, [])? {
        db.run("DELETE FROM syncs WHERE job = ?", [job])?;
        plan.routing
            .children
            .iter()
            .try_for_each(|&child| Parcel::new(child, None, Vec::new()).queue(db, &[job], 0))?;
    }
    Ok(())
}

/// Makes a job that aggregates every document of these types.
pub(super) fn rebuild(db: &Connection, kind: JobKind, types: &[&Type]) -> Result<JobNumber> {
    let job = jobs::create(db, kind, &PushOptions::default(), 0, 0)?;
    for kind in types {
        let documents =
            db.run("INSERT INTO stale SELECT ?, id FROM documents WHERE type = ?", (job, kind.id))?;
        db.run("UPDATE jobs SET documents = documents + ? WHERE id = ?", (documents as i64, job))?;
    }
    Ok(job)
}

/// Brings the stored documents under rules that have changed, and makes a job of what that affects.
pub(super) fn adopt_rules(db: &Connection, plan: &Plan) -> Result<()> {
    let Some(graph) = plan.graph(db) else {
        // No document is stored, so these are only of deleted ones.
        db.execute_batch("DELETE FROM changes; DELETE FROM stale")?;
        return release_syncs(db, plan);
    };
    let [to_store, to_aggregate] = graph.adopt_rules()?;
    if to_store.is_empty() && to_aggregate.is_empty() {
        return Ok(());
    }
    let job = rebuild(db, JobKind::Rebuild, &to_aggregate)?;
    tracing::info!(
        event = "rules_changed",
        "the rules have changed; job {} rebuilds what they affect",
        plan.job_id(job)
    );
    for kind in to_store {
        let mut page = graph.page_of(kind, DocumentId::default())?;
        while let Some(last) = page.last().map(|last| last.id) {
            let mut editor = Editor::new(graph)?;
            for stored in page {
                let reference = stored.reference.clone();
                if let Err(why) = editor.renew(stored)? {
                    Rejection::at_hub(Stage::Store, Some(&reference), &why, None)
                        .record(db, &[job])?;
                }
            }
            note_changes(db, job, &editor.finish()?)?;
            page = graph.page_of(kind, last)?;
        }
    }
    find_impact_of(graph, job)
}

impl Core {
    pub(super) fn inspect(&self, reference: &str) -> Result<Inspection> {
        let plan = self.plan.clone();
        if self.store.read(|db| Ok(plan.graph(db).map(Graph::is_indexed).transpose()?))?
            == Some(false)
        {
            self.store.write_blocking(move |change| {
                Ok(plan.graph(change).map(Graph::index_links).transpose()?)
            })?;
        }
        self.store.read(|db| {
            let graph = self.plan.graph(db).ok_or_else(|| HubError::NotFound("this hub has no [consolidate] table, and stores no documents".into()))?;
            let stored = graph.find(reference)?.ok_or_else(|| {
                HubError::NotFound(format!("no document `{reference}` is stored; one that has just been pushed is after the next commit or sync"))
            })?;
            Ok(graph.inspect(stored)?)
        })
    }

    pub(super) fn rebuild(&self, name: Option<&str>, resends: bool) -> Result<JobNumber> {
        let (plan, name) = (self.plan.clone(), name.map(String::from));
        self.store.write_blocking(move |change| {
            let forwarded = || {
                plan.rules.iter().flat_map(|rules| &rules.types).filter(|kind| kind.is_forwarded())
            };
            let types: Vec<_> = forwarded()
                .filter(|kind| name.as_ref().is_none_or(|name| kind.name == *name))
                .collect();
            if types.is_empty() {
                let names: Vec<_> = forwarded().map(|kind| kind.name.as_str()).collect();
                return Ok(Err(HubError::NotFound(match name.filter(|_| !names.is_empty()) {
                    Some(name) => {
                        format!("`{name}` is not a forwarded type; those are {}", names.join(", "))
                    }
                    None => "this hub has no [consolidate] type with a `forward`".into(),
                })));
            }
            rebuild(change, if resends { JobKind::Resend } else { JobKind::Rebuild }, &types)
                .map(Ok)
        })?
    }
}
