//! Takes a prepared block out of the inbox. In one transaction, each of its lines is stored, routed
//! or rejected, so a crash leaves all of that done or none.

use super::dispatch::{Dispatch, Unchanged};
use super::error::{HubError, Result};
use super::jobs::{self, JobNumber};
use super::payloads::BlockId;
use super::placements;
use super::plan::Plan;
use super::prepare::{ArrivalId, Fate, Prepared};
use super::rejects::{BY_AN_ADD_OR_DELETE, BY_AN_UPDATE, RejectId, Rejection, Stage};
use super::routing::Operation;
use super::store::Change;
use super::trail::{self, Subject};
use super::{aggregation, syncs};
use crate::consolidate::{Editor, Stored};
use crate::records::{Action, Document};
use crate::sql::Sql;
use crate::tracking::{Kind, NOT_FORWARDED};
use crate::units::Timestamp;

/// `Ok(Err(..))` rejects the operation, at that stage and for that reason.
type Outcome = Result<Result<(), (Stage, String)>>;

struct Admission<'a> {
    change: &'a Change<'a>,
    plan: &'a Plan,
    dispatch: Dispatch<'a>,
    /// Present if the block's connector is consolidated.
    editor: Option<Editor<'a>>,
    job: JobNumber,
    started: Timestamp,
    /// The lines that consolidation has taken, of forwarded types and of the others.
    stored: Vec<u32>,
    only_stored: Vec<u32>,
    /// Whether the hub has any reject of its own that an operation could supersede.
    any_awaits_retry: bool,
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
    jobs::touch(change, arrival.job)?;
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
    let mut admission = Admission::begin(change, plan, &jobs, arrival.is_consolidated)?;
    if routed != block {
        note_transformed(change, arrival.job, block, &steps)?;
    }
    let texts = lines.iter().zip(pushed.iter());
    for (index, ((operation, fate), (line, as_pushed))) in steps.into_iter().zip(texts).enumerate()
    {
        let retried = arrival.retried.as_ref().and_then(|rejects| rejects.get(index).copied());
        if let Some(reject) = retried
            && !take_up_retry(change, reject)?
        {
            continue;
        }
        let outcome = admission.take(&operation, fate, index, line)?;
        admission.supersede_rejects(&operation, outcome.is_ok(), retried)?;
        if let Err((stage, why)) = outcome {
            Rejection::at_hub(stage, Some(&operation.reference), &why, Some(as_pushed))
                .record(change, &jobs)?;
            admission.any_awaits_retry = true;
        }
    }
    admission.finish(routed)?;
    change.release(block)?;
    change.release(routed)
}

fn note_transformed(
    change: &Change<'_>,
    job: JobNumber,
    block: BlockId,
    steps: &[(Operation, Fate)],
) -> Result<()> {
    let has_passed = |(operation, fate): &(Operation, Fate)| {
        operation.action == Action::Add && !matches!(fate, Fate::Reject(Stage::Transform, _))
    };
    let passed = (0..).zip(steps).filter(|(_, step)| has_passed(step)).map(|(line, _)| line);
    let subject = Subject::Lines(block, passed.collect());
    trail::note(change, Kind::Processed, Some(&job), Some("transform"), &subject)
}

/// Whether the reject is still the last word on its reference. If so, it is forgotten.
fn take_up_retry(change: &Change<'_>, reject: RejectId) -> Result<bool> {
    let is_current =
        change.run("DELETE FROM rejects WHERE id = ? AND NOT is_superseded", [reject])? == 1;
    if !is_current {
        change.run(
            "UPDATE rejects SET is_skipped = 1 WHERE id = ? AND is_superseded = ?",
            (reject, BY_AN_ADD_OR_DELETE),
        )?;
    }
    Ok(is_current)
}

impl<'a> Admission<'a> {
    fn begin(
        change: &'a Change<'a>,
        plan: &'a Plan,
        jobs: &'a [JobNumber; 1],
        is_consolidated: bool,
    ) -> Result<Self> {
        let graph = plan.graph(change).filter(|_| is_consolidated);
        let awaiting_retry = "SELECT 1 FROM rejects WHERE child IS NULL AND NOT is_superseded";
        Ok(Self {
            change,
            plan,
            editor: graph.map(Editor::new).transpose()?,
            dispatch: Dispatch::begin(change, plan, jobs)?,
            job: jobs[0],
            started: Timestamp::now(),
            stored: Vec::new(),
            only_stored: Vec::new(),
            any_awaits_retry: change.finds(awaiting_retry, [])?,
        })
    }

    fn take(&mut self, operation: &Operation, fate: Fate, index: usize, line: &[u8]) -> Outcome {
        let reference = &operation.reference;
        let kind;
        let edited = match (fate, &mut self.editor) {
            (Fate::Reject(stage, why), _) => return Ok(Err((stage, why))),
            (_, None) => return self.route(operation, index),
            (Fate::Store(node), Some(editor)) => {
                kind = editor.graph.rules.get(node.kind)?;
                editor.add(reference, *node, self.dispatch.next_sequence())?
            }
            (Fate::ByReference, Some(editor)) => {
                let Some(stored) = editor.graph.find(reference)? else {
                    return self.route_unstored(operation, index);
                };
                kind = editor.graph.rules.get(stored.kind)?;
                match operation.action {
                    Action::Add => Err(editor.clash_with(&stored)?),
                    Action::Update => {
                        let update = Document::parse(line, &self.plan.reference_field)
                            .map_err(HubError::damaged_database)?;
                        editor.update(stored, &update, self.dispatch.next_sequence())?
                    }
                    Action::Delete => Ok(delete(editor, &mut self.dispatch, stored, line)?),
                }
            }
        };
        if edited.is_ok() {
            let lines = if kind.is_forwarded() { &mut self.stored } else { &mut self.only_stored };
            lines.push(index as u32);
        }
        Ok(edited.map_err(|why| (Stage::Store, why)))
    }

    /// An update of an unknown reference may be of a part, which no child should ever get.
    fn route_unstored(&mut self, operation: &Operation, index: usize) -> Outcome {
        if operation.action == Action::Update
            && placements::find(self.change, &operation.reference)?.is_none()
        {
            let why = "it updates a document that the hub does not have; send the whole document";
            return Ok(Err((Stage::Store, why.into())));
        }
        self.route(operation, index)
    }

    fn route(&mut self, operation: &Operation, index: usize) -> Outcome {
        Ok(self.dispatch.route(operation, index)?.map_err(|why| (Stage::Route, why)))
    }

    /// Marks the hub's earlier rejects on this reference, so that no retry can undo the operation.
    fn supersede_rejects(
        &self,
        operation: &Operation,
        was_taken: bool,
        retried: Option<RejectId>,
    ) -> Result<()> {
        let (supersedes, how) = match operation.action {
            // A rejected update may be waiting for just the operation that it would supersede.
            Action::Update => (was_taken, BY_AN_UPDATE),
            // One that is retried has done its superseding the first time round.
            Action::Add | Action::Delete => (retried.is_none(), BY_AN_ADD_OR_DELETE),
        };
        if supersedes && self.any_awaits_retry {
            self.change.run(
                "UPDATE rejects SET is_superseded = ? WHERE reference = ? AND child IS NULL
                 AND NOT is_superseded AND id < coalesce(?, id + 1)",
                (how, &operation.reference, retried),
            )?;
        }
        Ok(())
    }

    fn finish(self, routed: BlockId) -> Result<()> {
        if let Some(editor) = self.editor {
            for (lines, detail) in [(self.stored, None), (self.only_stored, Some(NOT_FORWARDED))] {
                let subject = Subject::Lines(routed, lines);
                let job = Some(&self.job);
                trail::note_at(self.started, self.change, Kind::Stored, job, detail, &subject)?;
            }
            aggregation::note_changes(self.change, self.job, &editor.finish()?)?;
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
                dispatch.forward(&aggregate, Unchanged::Skip)?;
            }
        }
    }
    dispatch.withdraw(&stored.reference, deletion)?;
    Ok(editor.delete(stored)?)
}
