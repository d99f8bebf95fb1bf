//! The children's queues. A parcel is some operations of one block for one child, with no reference
//! twice, so that it can be sent, and sent again, in any order.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::jobs::{self, JobNumber};
use super::payloads::BlockId;
use super::routing::ChildId;
use super::store::Change;
use super::trail;
use crate::records::{Action, Document};
use crate::sql::{Packed, Sql, row_id};
use crate::tracking::Kind;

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
    pub role: Role,
}

/// What an operation means for where its document is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Role {
    Plain,
    /// The child did not hold the document before.
    Newcomer,
    /// The line adds the document to another child, and this one is to delete it.
    Withdrawal,
    /// A newcomer that is withdrawn from the child that held it.
    Mover,
}

impl Role {
    pub fn is_part_of_a_move(self) -> bool {
        matches!(self, Self::Withdrawal | Self::Mover)
    }
}

impl Entry {
    /// The operation, as the child gets it.
    pub fn text<'a>(&self, lines: &[&'a [u8]], reference_field: &str) -> Cow<'a, [u8]> {
        let line = lines.get(self.line as usize).copied().unwrap_or_default();
        if self.role == Role::Withdrawal
            && let Ok(document) = Document::parse(line, reference_field)
        {
            let mut deletion = Vec::new();
            document.push_deletion(&mut deletion);
            return deletion.into();
        }
        line.into()
    }

    pub fn reference(&self, lines: &[&[u8]], reference_field: &str) -> Option<String> {
        let document = Document::parse(lines.get(self.line as usize)?, reference_field).ok()?;
        Some(document.reference.into_owned())
    }
}

pub(super) struct Parcel {
    pub id: ParcelId,
    /// Random, for its requests' keys, since ids repeat after a restore.
    pub nonce: i64,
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
        let (id, nonce, child, block, batch, result_turn, Packed(entries)) = row.try_into()?;
        Ok(Self { id, nonce, child, block, batch, result_turn, entries })
    }
}

impl Parcel {
    pub fn new(child: ChildId, block: Option<BlockId>, entries: Vec<Entry>) -> Self {
        Self {
            id: ParcelId::default(),
            nonce: 0,
            child,
            block,
            batch: None,
            result_turn: None,
            entries,
        }
    }

    pub fn find(db: &Connection, id: ParcelId) -> Result<Option<Self>> {
        Ok(db.row(
            "SELECT id, nonce, child, block, batch, result_turn, entries FROM parcels WHERE id = ?",
            [id],
        )?)
    }

    pub fn next_for(db: &Connection, child: ChildId, after: ParcelId) -> Result<Option<Self>> {
        let next =
            db.value("SELECT min(id) FROM parcels WHERE child = ? AND id > ?", (child, after))?;
        next.map_or(Ok(None), |id| Self::find(db, id))
    }

    /// Whether its child has taken it as a job of its own.
    pub fn is_accepted(&self, db: &Connection) -> Result<bool> {
        Ok(db.finds("SELECT 1 FROM acceptances WHERE parcel = ?", [self.id])?)
    }

    /// Puts it at the end of its child's queue, with the batch tag of the last of `jobs`.
    pub fn queue(mut self, db: &Connection, jobs: &[JobNumber], documents: usize) -> Result<()> {
        let Self { child, block, result_turn, entries, .. } = &self;
        let operations = entries.len() as i64;
        let first_sequence = entries.iter().map(|entry| entry.sequence).min();
        db.run(
            "INSERT INTO parcels (child, block, operations, first_sequence, batch, result_turn, entries)
             VALUES (?, ?, ?, ?, (SELECT batch FROM jobs WHERE id = ?), ?, ?)",
            (child, block, operations, first_sequence, jobs.last(), result_turn, Packed(entries)),
        )?;
        self.id = ParcelId(db.last_insert_rowid());
        for &job in jobs {
            Waiter { job, only: None }.wait_for(db, self.id, self.child, documents)?;
        }
        trail::note_parcel(db, Kind::Queued, &self, None, self.entries.iter())
    }

    /// Takes it out of its queue. Returns the jobs that were waiting for it.
    pub fn remove(&self, change: &Change<'_>) -> Result<Vec<Waiter>> {
        change.run("DELETE FROM parcels WHERE id = ?", [self.id])?;
        change.run("DELETE FROM acceptances WHERE parcel = ?", [self.id])?;
        if let Some(block) = self.block {
            change.release(block)?;
        }
        let waits = "SELECT job, only FROM waits WHERE parcel = ?";
        let mut waiters = Vec::new();
        for (job, only) in change.rows::<(_, Option<_>)>(waits, [self.id])? {
            change.run("DELETE FROM waits WHERE job = ? AND parcel = ?", (job, self.id))?;
            jobs::touch(change, job)?;
            waiters.push(Waiter { job, only: only.map(|Packed(hashes)| hashes) });
        }
        Ok(waiters)
    }
}

/// A job that waits for a parcel.
pub(super) struct Waiter {
    pub job: JobNumber,
    /// The hashes of the references that concern it, unless all do.
    pub only: Option<BTreeSet<u64>>,
}

impl Waiter {
    pub fn is_concerned_by(&self, entry: &Entry) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&entry.reference_hash))
    }

    /// Adds `documents` to what that child has of the job.
    pub fn wait_for(
        mut self,
        db: &Connection,
        parcel: ParcelId,
        child: ChildId,
        documents: usize,
    ) -> Result<()> {
        let known = "SELECT only FROM waits WHERE job = ? AND parcel = ?";
        if let Some((before,)) =
            db.row::<(Option<Packed<BTreeSet<u64>>>,)>(known, (self.job, parcel))?
        {
            self.only = self.only.zip(before).map(|(now, Packed(before))| &now | &before);
        }
        db.run(
            "INSERT OR REPLACE INTO waits VALUES (?, ?, ?)",
            (self.job, parcel, self.only.map(Packed)),
        )?;
        db.run(
            "INSERT INTO deliveries (job, child, documents) VALUES (?, ?, ?3)
             ON CONFLICT DO UPDATE SET documents = documents + ?3",
            (self.job, child, documents as i64),
        )?;
        Ok(())
    }
}
