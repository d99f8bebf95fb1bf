//! Notes what happens to documents, in the transaction that makes it happen. A note names lines of a
//! block where it can, so that nothing is parsed or copied there; `spooler` does that later.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::jobs::JobNumber;
use super::parcels::{Entry, Parcel};
use super::payloads::BlockId;
use crate::records::Action;
use crate::sql::{Packed, Sql};
use crate::tracking::Kind;
use crate::units::Timestamp;

/// Which documents a note is about.
#[derive(Serialize, Deserialize)]
pub(super) enum Subject {
    /// Every line of the block. If the event is `added`, each has the event that its action gives.
    Block(BlockId),
    Lines(BlockId, Vec<u32>),
    Named(Vec<String>),
}

pub(super) fn set_kept(db: &Connection, is_kept: bool) -> Result<()> {
    db.run("UPDATE hub SET is_tracked = ?1 WHERE is_tracked != ?1", [is_kept])?;
    if !is_kept && let Some(events) = db.value::<i64>("SELECT sum(events) FROM trail", [])? {
        tracing::warn!(
            "{events} events, and the payloads that they name, stay in the data folder until tracking is on again"
        );
    }
    Ok(())
}

fn is_kept(db: &Connection) -> Result<bool> {
    Ok(db.finds("SELECT 1 FROM hub WHERE is_tracked", [])?)
}

/// A note keeps its block from being freed. One about a block that is gone is of cancelled work.
pub(super) fn note(
    db: &Connection,
    kind: Kind,
    job: Option<&JobNumber>,
    detail: Option<&str>,
    subject: &Subject,
) -> Result<()> {
    note_at(Timestamp::now(), db, kind, job, detail, subject)
}

pub(super) fn note_at(
    time: Timestamp,
    db: &Connection,
    kind: Kind,
    job: Option<&JobNumber>,
    detail: Option<&str>,
    subject: &Subject,
) -> Result<()> {
    let (block, events) = match subject {
        Subject::Block(block) => (Some(block), None),
        Subject::Lines(block, lines) => (Some(block), Some(lines.len() as i64)),
        Subject::Named(references) => (None, Some(references.len() as i64)),
    };
    if events != Some(0) && is_kept(db)? {
        db.run(
            "INSERT INTO trail (time, event, job, batch, detail, block, events, subject)
             SELECT ?1, ?2, ?3, (SELECT batch FROM jobs WHERE id = ?3), ?4, ?5,
                    coalesce(?6, (SELECT lines FROM blocks WHERE id = ?5)), ?7
             WHERE ?5 IS NULL OR ?5 IN (SELECT id FROM blocks)",
            (time.0, kind, job, detail, block, events, Packed(subject)),
        )?;
    }
    Ok(())
}

/// About some operations of a parcel that is still queued. The detail starts with the child's name.
pub(super) fn note_parcel<'a>(
    db: &Connection,
    kind: Kind,
    parcel: &Parcel,
    more: Option<&str>,
    entries: impl Iterator<Item = &'a Entry>,
) -> Result<()> {
    let Some(block) = parcel.block else { return Ok(()) };
    if !is_kept(db)? {
        return Ok(());
    }
    let Some(job) = db.value("SELECT max(job) FROM waits WHERE parcel = ?", [parcel.id])? else {
        return Ok(());
    };
    let child: Option<String> =
        db.value("SELECT name FROM children WHERE id = ?", [parcel.child])?;
    let (deletes, others): (Vec<&Entry>, _) =
        entries.partition(|entry| entry.action == Action::Delete);
    for (entries, how) in [(others, None), (deletes, Some("as a delete"))] {
        let detail =
            [child.as_deref(), how, more].into_iter().flatten().collect::<Vec<_>>().join(", ");
        let subject = Subject::Lines(block, entries.iter().map(|entry| entry.line).collect());
        note(db, kind, Some(&job), Some(&detail), &subject)?;
    }
    Ok(())
}
