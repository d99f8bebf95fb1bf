//! Aggregates stored documents again: on request, or because the rules have changed.

use rusqlite::Connection;

use super::impact::{find_impact_of, mark_stale, note_changes};
use crate::consolidate::{DocumentId, Editor, Graph, Outdated, Type};
use crate::hub::error::{HubError, Result};
use crate::hub::jobs::{self, JobKind, JobNumber};
use crate::hub::plan::Plan;
use crate::hub::rejects::{Rejection, Stage};
use crate::hub::{Core, PushOptions, retry, syncs};
use crate::sql::Sql;

/// Makes a job that aggregates every document of these types.
fn rebuild(graph: Graph<'_>, kind: JobKind, types: &[&Type]) -> Result<JobNumber> {
    let documents = types.iter().map(|kind| graph.count(kind)).sum::<rusqlite::Result<i64>>()?;
    let job = jobs::create(graph.db, kind, &PushOptions::default(), documents as usize, 0)?;
    for kind in types {
        for id in graph.ids_of(kind)? {
            mark_stale(graph.db, job, id)?;
        }
    }
    Ok(job)
}

/// Brings the stored documents under rules that have changed, and makes a job of what that affects.
pub(in crate::hub) fn adopt_rules(db: &Connection, plan: &Plan) -> Result<()> {
    let Some(graph) = plan.graph(db) else {
        // No document is stored, so these are only of deleted ones.
        db.execute_batch("DELETE FROM changes; DELETE FROM stale; DELETE FROM followers")?;
        return syncs::release(db, plan);
    };
    let Outdated { to_store, to_aggregate } = graph.adopt_rules(&plan.routing.description)?;
    if to_store.is_empty() && to_aggregate.is_empty() {
        return Ok(());
    }
    let job = rebuild(graph, JobKind::Rebuild, &to_aggregate)?;
    tracing::info!(
        event = "rules_changed",
        "the rules have changed; job {} rebuilds what they affect",
        plan.job_id(job)
    );
    for kind in to_store {
        store_again(graph, kind, job)?;
    }
    find_impact_of(graph, job).map(drop)
}

/// A document that the new rules fail on stays as it was, and is a reject of `job`.
fn store_again(graph: Graph<'_>, kind: &Type, job: JobNumber) -> Result<()> {
    let db = graph.db;
    let documents = graph.count(kind)?;
    db.run("UPDATE jobs SET documents = max(documents, ?) WHERE id = ?", (documents, job))?;
    let forget_earlier_failure = "DELETE FROM rejects WHERE reference = ? AND child IS NULL
                                  AND NOT is_superseded AND stage = 'store' AND line IS NULL";
    let mut page = graph.page_of(kind, DocumentId::default())?;
    while let Some(last) = page.last().map(|last| last.id) {
        let mut editor = Editor::new(graph)?;
        for stored in page {
            let reference = stored.reference.clone();
            db.run(forget_earlier_failure, [&reference])?;
            if let Err(why) = editor.renew(stored)? {
                Rejection::at_hub(Stage::Store, Some(&reference), &why, None).record(db, &[job])?;
            }
        }
        note_changes(db, job, &editor.finish()?)?;
        page = graph.page_of(kind, last)?;
    }
    Ok(())
}

/// The forwarded type with this name, or all of them. There is at least one.
fn forwarded_types<'a>(plan: &'a Plan, name: Option<&str>) -> Result<Vec<&'a Type>> {
    let all = plan.rules.iter().flat_map(|rules| &rules.types);
    let forwarded: Vec<_> = all.filter(|kind| kind.is_forwarded()).collect();
    if forwarded.is_empty() {
        let why = "this hub has no [consolidate] type with a `forward`";
        return Err(HubError::NotFound(why.into()));
    }
    let Some(name) = name else { return Ok(forwarded) };
    if let Some(kind) = forwarded.iter().find(|kind| kind.name == name) {
        return Ok(vec![kind]);
    }
    let names: Vec<_> = forwarded.iter().map(|kind| kind.name.as_str()).collect();
    let names = names.join(", ");
    Err(HubError::NotFound(format!("`{name}` is not a forwarded type; those are {names}")))
}

impl Core {
    pub(in crate::hub) fn rebuild(&self, name: Option<&str>, kind: JobKind) -> Result<JobNumber> {
        // A refusal must come first, or it would fail the transaction that others share.
        forwarded_types(&self.plan, name)?;
        let plan = self.plan.clone();
        let name = name.map(String::from);
        self.store.write_blocking(move |change| {
            let types = forwarded_types(&plan, name.as_deref())?;
            let job = rebuild(plan.graph_or_not_found(change)?, kind, &types)?;
            retry::withdraw_leftovers(change, &plan, job)?;
            Ok(job)
        })
    }
}
