//! Takes a prepared block out of the inbox. In one transaction, each of its lines is stored, routed
//! or rejected, so a crash leaves all of that done or none.

use super::dispatch::Dispatch;
use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::payloads::BlockId;
use super::placements;
use super::plan::Plan;
use super::prepare::{ArrivalId, Fate, Prepared};
use super::rejects::{BY_AN_UPDATE, RejectId, Rejection, Stage};
use super::routing::Operation;
use super::store::Change;
use super::trail::{self, Subject};
use super::{aggregation, syncs};
use crate::consolidate::{Editor, Stored};
use crate::records::{Action, Document};
use crate::sql::Sql;
use crate::tracking::Kind;
use crate::units::Timestamp;

type Outcome = Result<Result<(), (Stage, String)>>;

struct Admission<'a> {
    change: &'a Change<'a>,
    plan: &'a Plan,
    dispatch: Dispatch<'a>,
    /// Present if the block's connector is consolidated.
    editor: Option<Editor<'a>>,
    /// The lines that consolidation has taken, and when it began to.
    stored: (Vec<u32>, Timestamp),
}

pub(super) fn admit(change: &Change<'_>, plan: &Plan, prepared: Prepared) -> Result<()> {
    let Prepared { arrival, pushed, transformed, steps, damage } = prepared;
    match change.value::<ArrivalId>("SELECT min(id) FROM inbox", [])? {
        Some(oldest) if oldest == arrival.id => {}
        Some(oldest) if oldest < arrival.id => {
            return Err(HubError::Storage("an earlier block could not be routed".into()));
        }
        // It has been cancelled.
        _ => return Ok(()),
    }
    let jobs = [arrival.job];
    change.run("DELETE FROM inbox WHERE id = ?", [arrival.id])?;
    change.run("UPDATE jobs SET changed = ? WHERE id = ?", (Timestamp::now().0, arrival.job))?;
    let Some(block) = arrival.block else {
        return syncs::arrive(change, plan, arrival.job);
    };
    if let Some(why) = damage {
        tracing::error!(event = "damaged", "job {}: {why}", plan.job_id(arrival.job));
        Rejection::at_hub(Stage::Route, None, &why, None).record(change, &jobs)?;
    }
    let (lines, routed) = match transformed {
        Some((lines, staged)) => (lines, change.adopt(staged)?),
        None => (pushed.clone(), block),
    };
    let editor =
        plan.graph(change).filter(|_| arrival.is_consolidated).map(Editor::new).transpose()?;
    let mut admission = Admission {
        change,
        plan,
        dispatch: Dispatch::begin(change, plan, &jobs)?,
        editor,
        stored: (Vec::new(), Timestamp::now()),
    };
    let mut any_awaits_retry =
        change.finds("SELECT 1 FROM rejects WHERE child IS NULL AND NOT is_superseded", [])?;
    if routed != block {
        let has_passed = |(operation, fate): &(Operation, Fate)| {
            operation.action == Action::Add && !matches!(fate, Fate::Reject(Stage::Transform, _))
        };
        let passed =
            (0..).zip(&steps).filter(|(_, step)| has_passed(step)).map(|(line, _)| line).collect();
        trail::note(
            change,
            Kind::Processed,
            jobs.last(),
            Some("transform"),
            &Subject::Lines(block, passed),
        )?;
    }
    for (index, (((operation, fate), line), as_pushed)) in
        steps.into_iter().zip(lines.iter()).zip(pushed.iter()).enumerate()
    {
        let retried = arrival.retried.as_ref().and_then(|rejects| rejects.get(index));
        if let Some(&reject) = retried
            && !take_up_retry(change, reject)?
        {
            continue;
        }
        let outcome = admission.take(&operation, fate, index, line)?;
        // A rejected update may be waiting for just the operation that it would supersede. Anything
        // else has done its superseding the first time round.
        let is_update = operation.action == Action::Update;
        if any_awaits_retry && if is_update { outcome.is_ok() } else { retried.is_none() } {
            change.run(
                "UPDATE rejects SET is_superseded = ? WHERE reference = ? AND child IS NULL AND NOT is_superseded
                 AND id < coalesce(?, id + 1)",
                (if is_update { BY_AN_UPDATE } else { 1 }, &operation.reference, retried),
            )?;
        }
        if let Err((stage, why)) = outcome {
            Rejection::at_hub(stage, Some(&operation.reference), &why, Some(as_pushed))
                .record(change, &jobs)?;
            any_awaits_retry = true;
        }
    }
    admission.finish(arrival.job, routed)?;
    change.release(block)?;
    change.release(routed)
}

/// Whether the reject is still the last word on its reference. If so, it is forgotten.
fn take_up_retry(change: &Change<'_>, reject: RejectId) -> Result<bool> {
    let is_current =
        change.run("DELETE FROM rejects WHERE id = ? AND NOT is_superseded", [reject])? == 1;
    if !is_current {
        change.run(
            "UPDATE rejects SET is_skipped = 1 WHERE id = ? AND is_superseded = 1",
            [reject],
        )?;
    }
    Ok(is_current)
}

impl Admission<'_> {
    fn take(&mut self, operation: &Operation, fate: Fate, index: usize, line: &[u8]) -> Outcome {
        let reference = &operation.reference;
        let edited = match (fate, &mut self.editor) {
            (Fate::Reject(stage, why), _) => return Ok(Err((stage, why))),
            (Fate::Store(node), Some(editor)) => {
                editor.add(reference, *node, self.dispatch.next_sequence())?
            }
            (Fate::ByReference, Some(editor)) => match (
                editor.graph.find(reference)?,
                operation.action,
            ) {
                (Some(stored), Action::Add) => Err(editor.clash_with(&stored)?),
                (Some(stored), Action::Update) => {
                    let update = Document::parse(line, &self.plan.reference_field)
                        .map_err(HubError::damaged_database)?;
                    editor.update(stored, &update, self.dispatch.next_sequence())?
                }
                (Some(stored), Action::Delete) => {
                    Ok(delete(editor, &mut self.dispatch, stored, line)?)
                }
                // It may be part of a document that is never forwarded.
                (None, Action::Update) if placements::find(self.change, reference)?.is_none() => {
                    Err("it updates a document that the hub does not have; send the whole document"
                        .into())
                }
                (None, _) => return self.route(operation, index),
            },
            (_, None) => return self.route(operation, index),
        };
        self.stored.0.extend(edited.is_ok().then_some(index as u32));
        Ok(edited.map_err(|why| (Stage::Store, why)))
    }

    fn route(&mut self, operation: &Operation, index: usize) -> Outcome {
        Ok(self.dispatch.route(operation, index)?.map_err(|why| (Stage::Route, why)))
    }

    fn finish(self, job: JobNumber, routed: BlockId) -> Result<()> {
        if let Some(editor) = self.editor {
            let (lines, time) = self.stored;
            trail::note_at(
                time,
                self.change,
                Kind::Stored,
                Some(&job),
                None,
                &Subject::Lines(routed, lines),
            )?;
            aggregation::note_changes(self.change, job, &editor.finish()?)?;
        }
        self.dispatch.finish(Some(routed))
    }
}

fn delete(
    editor: &mut Editor<'_>,
    dispatch: &mut Dispatch<'_>,
    stored: Stored,
    deletion: &[u8],
) -> Result<()> {
    let graph = editor.graph;
    if graph.rules.get(stored.kind)?.is_forwarded() {
        // An add that has not gone out yet goes now, so that children see both, in order.
        let sent = placements::find(graph.db, &stored.reference)?.unwrap_or_default();
        if stored.sequence > sent.latest {
            let aggregate = editor.aggregate(stored.clone())?;
            if aggregate.result.is_ok() {
                dispatch.forward(&aggregate, false)?;
            }
        }
    }
    dispatch.withdraw(&stored.reference, deletion)?;
    Ok(editor.delete(stored)?)
}
