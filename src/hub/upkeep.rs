//! What a hub does now and then: trims its history, and says when its children are uneven.

use std::time::Duration;

use super::dispatch::first_sequence_of;
use super::error::Result;
use super::jobs::{self, JobNumber};
use super::placements;
use super::store::Change;
use super::{ChildOverview, Core, Overview};
use crate::sql::Sql;
use crate::units::Timestamp;

const LEAST_PAUSE: Duration = Duration::from_millis(200);
const MOST_PAUSE: Duration = Duration::from_secs(60);
const JOBS_AT_A_TIME: i64 = 1000;

const SKEW_TO_WARN: f64 = 1.5;
const DOCUMENTS_TO_WARN: u64 = 1000;

pub(super) async fn run(core: &Core, history: Duration) {
    let mut has_warned = false;
    loop {
        tokio::time::sleep((history / 2).clamp(LEAST_PAUSE, MOST_PAUSE)).await;
        if let Err(error) = trim(core, Timestamp::now().minus(history)).await {
            core.store.back_off(&error).await;
        }
        let Ok(overview) = core.overview() else { continue };
        let uneven = overfull_child(&overview);
        if !has_warned && let Some((child, skew)) = uneven {
            tracing::warn!(
                event = "skew",
                skew,
                "the child `{}` holds {skew:.1} times an even share of the documents",
                child.name
            );
        }
        has_warned = uneven.is_some();
    }
}

/// The fullest child and the skew, if they are worth a warning.
fn overfull_child(overview: &Overview) -> Option<(&ChildOverview, f64)> {
    let skew = overview.skew?;
    let fullest = overview.children.iter().max_by_key(|child| child.documents)?;
    (skew >= SKEW_TO_WARN && fullest.documents >= DOCUMENTS_TO_WARN).then_some((fullest, skew))
}

async fn trim(core: &Core, before: Timestamp) -> Result<()> {
    let mut after = Some(JobNumber::default());
    while let Some(last) = after {
        let page = "SELECT id, received, changed FROM jobs WHERE id > ? ORDER BY id LIMIT ?";
        let mut page: Vec<(JobNumber, i64, i64)> =
            core.store.read(|db| Ok(db.rows(page, (last, JOBS_AT_A_TIME))?))?;
        page.retain(|&(_, received, _)| received < before.0);
        after = page.last().map(|&(job, ..)| job);
        page.retain(|&(.., changed)| changed < before.0);
        if !page.is_empty() {
            core.store
                .write(move |change| page.iter().try_for_each(|&(job, ..)| trim_job(change, job)))
                .await?;
        }
    }
    forget_deleted(core, before).await
}

/// A job whose rejects could still be retried is kept, until they are or it is cancelled.
fn trim_job(change: &Change<'_>, job: JobNumber) -> Result<()> {
    let is_needed = "SELECT 1 FROM waits WHERE job = ?1 UNION ALL
        SELECT 1 FROM rejects JOIN jobs ON jobs.id = job
        WHERE job = ?1 AND is_skipped = 0 AND NOT is_dismissed AND NOT is_superseded AND (
            child IS NULL
            OR sequence >= coalesce((SELECT latest FROM placements WHERE reference = rejects.reference), 0)
            OR (reference, child, sequence) IN (SELECT * FROM leftovers))";
    if !jobs::is_unrouted(change, job)? && !change.finds(is_needed, [job])? {
        for sql in [
            "DELETE FROM jobs WHERE id = ?",
            "DELETE FROM deliveries WHERE job = ?",
            "DELETE FROM rejects WHERE job = ?",
        ] {
            change.run(sql, [job])?;
        }
    }
    Ok(())
}

/// A deleted reference is remembered for at least as long as the history, and for as long as a retry
/// could bring it back. They are searched for once in each length of the history.
async fn forget_deleted(core: &Core, before: Timestamp) -> Result<()> {
    let mark = "SELECT marked_turn FROM hub WHERE marked < ?";
    let Some(old_turn) = core.store.read(|db| Ok(db.value::<i64>(mark, [before.0])?))? else {
        return Ok(());
    };
    let old = first_sequence_of(old_turn + 1);
    let mut after = Some(String::new());
    while let Some(last) = after {
        let page = core.store.read(|db| placements::deleted(db, &last, old))?;
        after = page.last().cloned();
        core.store.write(move |change| placements::forget_deleted(change, &page, old)).await?;
    }
    let mark_anew = |change: &Change<'_>| {
        Ok(change.run("UPDATE hub SET marked_turn = turn, marked = ?", [Timestamp::now().0])?)
    };
    core.store.write(mark_anew).await.map(drop)
}
