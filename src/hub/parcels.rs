//! The children's queues. A parcel is some operations of one block for one child, with no reference
//! twice, so that it can be sent, and sent again, in any order.

use std::borrow::Cow;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::jobs::JobNumber;
use super::payloads::BlockId;
use super::routing::ChildId;
use super::store::Change;
use crate::records::{Action, Document};
use crate::sql::{Packed, Sql, row_id};
use crate::units::Timestamp;

row_id!(pub ParcelId);

/// One operation in a parcel.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(with = "postcard::fixint::le")]
    pub reference_hash: u64,
    pub sequence: i64,
    /// Its place in the block.
    pub line: u32,
    pub action: Action,
    /// The line adds the document to another child, and this one is to delete it.
    pub is_withdrawal: bool,
}

impl Entry {
    /// The operation, as the child gets it.
    pub fn text<'a>(&self, lines: &[&'a [u8]], reference_field: &str) -> Cow<'a, [u8]> {
        let line = lines.get(self.line as usize).copied().unwrap_or_default();
        match self.is_withdrawal.then(|| Document::parse(line, reference_field)) {
            Some(Ok(document)) => {
                let mut deletion = Vec::new();
                document.push_deletion(&mut deletion);
                deletion.into()
            }
            _ => line.into(),
        }
    }

    pub fn reference(&self, lines: &[&[u8]], reference_field: &str) -> Option<String> {
        Some(
            Document::parse(lines.get(self.line as usize)?, reference_field)
                .ok()?
                .reference
                .into_owned(),
        )
    }
}

pub(super) struct Parcel {
    pub id: ParcelId,
    pub child: ChildId,
    /// `None` is a sync.
    pub block: Option<BlockId>,
    pub batch: Option<String>,
    /// The turn in which consolidation made it, if it did.
    pub result_turn: Option<i64>,
    pub entries: Vec<Entry>,
}

impl TryFrom<&rusqlite::Row<'_>> for Parcel {
    type Error = rusqlite::Error;

    fn try_from(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let (id, child, block, batch, result_turn, Packed(entries)) = row.try_into()?;
        Ok(Self { id, child, block, batch, result_turn, entries })
    }
}

impl Parcel {
    pub fn new(child: ChildId, block: Option<BlockId>, entries: Vec<Entry>) -> Self {
        Self { id: ParcelId::default(), child, block, batch: None, result_turn: None, entries }
    }

    pub fn find(db: &Connection, id: ParcelId) -> Result<Option<Self>> {
        Ok(db.row(
            "SELECT id, child, block, batch, result_turn, entries FROM parcels WHERE id = ?",
            [id],
        )?)
    }

    pub fn next_for(db: &Connection, child: ChildId, after: ParcelId) -> Result<Option<Self>> {
        let next =
            db.value("SELECT min(id) FROM parcels WHERE child = ? AND id > ?", (child, after))?;
        next.map_or(Ok(None), |id| Self::find(db, id))
    }

    /// Puts it at the end of its child's queue, with the batch tag of the last of `jobs`.
    pub fn queue(&self, db: &Connection, jobs: &[JobNumber], documents: usize) -> Result<()> {
        db.run(
            "INSERT INTO parcels (child, block, operations, first_sequence, batch, result_turn, entries)
             VALUES (?, ?, ?, ?, (SELECT batch FROM jobs WHERE id = ?), ?, ?)",
            (self.child, self.block, self.entries.len() as i64, self.entries.iter().map(|entry| entry.sequence).min(), jobs.last(), self.result_turn, Packed(&self.entries)),
        )?;
        let id = ParcelId(db.last_insert_rowid());
        jobs.iter().try_for_each(|&job| await_parcel(db, job, id, self.child, documents))
    }

    /// Takes it out of its queue. Returns the jobs that waited for it.
    pub fn remove(&self, change: &Change<'_>) -> Result<Vec<JobNumber>> {
        change.run("DELETE FROM parcels WHERE id = ?", [self.id])?;
        change.run("DELETE FROM acceptances WHERE parcel = ?", [self.id])?;
        self.block.map_or(Ok(()), |block| change.release(block))?;
        let jobs = change.column("SELECT job FROM waits WHERE parcel = ?", [self.id])?;
        for job in &jobs {
            change.run("DELETE FROM waits WHERE job = ? AND parcel = ?", (job, self.id))?;
            change.run("UPDATE jobs SET changed = ? WHERE id = ?", (Timestamp::now().0, job))?;
        }
        Ok(jobs)
    }
}

/// Makes `job` wait for a parcel, which adds `documents` to what that child has of the job.
pub(super) fn await_parcel(
    db: &Connection,
    job: JobNumber,
    parcel: ParcelId,
    child: ChildId,
    documents: usize,
) -> Result<()> {
    db.run("INSERT OR IGNORE INTO waits VALUES (?, ?)", (job, parcel))?;
    db.run(
        "INSERT INTO deliveries (job, child, documents) VALUES (?, ?, ?3)
         ON CONFLICT DO UPDATE SET documents = documents + ?3",
        (job, child, documents as i64),
    )?;
    Ok(())
}
