//! Aggregates stored documents again: on request, or because the rules have changed.

use rusqlite::Connection;

use super::impact::{find_impact_of, mark_stale, note_changes};
use crate::consolidate::{DocumentId, Editor, Graph, Type};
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
        graph
            .ids_of(kind)?
            .into_iter()
            .try_for_each(|id| mark_stale(graph.db, job, id).map(drop))?;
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
    let [to_store, to_aggregate] = graph.adopt_rules(&plan.routing.description)?;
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
        db.run(
            "UPDATE jobs SET documents = max(documents, ?) WHERE id = ?",
            (graph.count(kind)?, job),
        )?;
        let mut page = graph.page_of(kind, DocumentId::default())?;
        while let Some(last) = page.last().map(|last| last.id) {
            let mut editor = Editor::new(graph)?;
            for stored in page {
                let reference = stored.reference.clone();
                // What earlier rules made of it no longer matters.
                db.run("DELETE FROM rejects WHERE reference = ? AND child IS NULL AND NOT is_superseded AND stage = 'store' AND line IS NULL", [&reference])?;
                if let Err(why) = editor.renew(stored)? {
                    Rejection::at_hub(Stage::Store, Some(&reference), &why, None)
                        .record(db, &[job])?;
                }
            }
            note_changes(db, job, &editor.finish()?)?;
            page = graph.page_of(kind, last)?;
        }
    }
    find_impact_of(graph, job).map(drop)
}

impl Core {
    pub(in crate::hub) fn rebuild(&self, name: Option<&str>, resends: bool) -> Result<JobNumber> {
        let (plan, name) = (self.plan.clone(), name.map(String::from));
        self.store.write_blocking(move |change| {
            let forwarded = || {
                plan.rules.iter().flat_map(|rules| &rules.types).filter(|kind| kind.is_forwarded())
            };
            let types: Vec<_> = forwarded()
                .filter(|kind| name.as_ref().is_none_or(|name| kind.name == *name))
                .collect();
            let Some(graph) = plan.graph(change).filter(|_| !types.is_empty()) else {
                let names: Vec<_> = forwarded().map(|kind| kind.name.as_str()).collect();
                return Ok(Err(HubError::NotFound(match name.filter(|_| !names.is_empty()) {
                    Some(name) => {
                        format!("`{name}` is not a forwarded type; those are {}", names.join(", "))
                    }
                    None => "this hub has no [consolidate] type with a `forward`".into(),
                })));
            };
            let job =
                rebuild(graph, if resends { JobKind::Resend } else { JobKind::Rebuild }, &types)?;
            retry::withdraw_leftovers(change, &plan, job).map(|()| Ok(job))
        })?
    }
}
