//! The record of which children hold each reference.
//!
//! A *leftover* is a child that may still have a document, since its delete has not yet succeeded
//! there. No child is both a holder and a leftover, and a reference with a leftover has a placement.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::routing::ChildId;
use crate::sql::{Packed, Sql};

/// In place of an aggregate's digest, when it did not arrive.
pub(super) const NOT_ARRIVED: i64 = 0;
const PAGE: i64 = 10_000;

#[derive(Clone, Default)]
pub(super) struct Placement {
    /// A deleted reference has none.
    pub holders: Vec<ChildId>,
    pub route: Vec<u64>,
    /// The sequence of its last operation.
    pub latest: i64,
    /// Of the aggregate last sent, if that is what the holders have.
    pub digest: Option<i64>,
    pub updates: Option<Updates>,
}

/// The updates since a reference was last added.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Updates {
    pub count: usize,
    /// The sequence of that add.
    pub after: i64,
}

pub(super) fn find(db: &Connection, reference: &str) -> Result<Option<Placement>> {
    let sql = "SELECT holders, route, latest, digest, updates FROM placements WHERE reference = ?";
    let row: Option<(_, _, _, _, Option<_>)> = db.row(sql, [reference])?;
    Ok(row.map(|(Packed(holders), Packed(route), latest, digest, updates)| {
        let updates = updates.map(|Packed(updates)| updates);
        Placement { holders, route, latest, digest, updates }
    }))
}

impl Placement {
    /// The sequence of its last add or delete, which makes everything before it moot.
    pub fn replaced(&self) -> i64 {
        self.updates.map_or(self.latest, |updates| updates.after)
    }

    pub fn store(&self, db: &Connection, reference: &str) -> Result<()> {
        self.insert(db, "INSERT OR REPLACE INTO placements VALUES (?, ?, ?, ?, ?, ?)", reference)
            .map(drop)
    }

    /// Returns whether the reference was new.
    pub fn store_if_new(&self, db: &Connection, reference: &str) -> Result<bool> {
        self.insert(db, "INSERT OR IGNORE INTO placements VALUES (?, ?, ?, ?, ?, ?)", reference)
    }

    fn insert(&self, db: &Connection, sql: &str, reference: &str) -> Result<bool> {
        let Self { holders, route, latest, digest, updates } = self;
        let row = (reference, Packed(holders), Packed(route), latest, digest, updates.map(Packed));
        Ok(db.run(sql, row)? == 1)
    }
}

/// The aggregate with this sequence has been rejected, so the next is sent even if it is the same.
pub(super) fn note_not_arrived(db: &Connection, reference: &str, sequence: i64) -> Result<()> {
    let sql = "UPDATE placements SET digest = ?
               WHERE reference = ? AND latest = ? AND digest IS NOT NULL";
    db.run(sql, (NOT_ARRIVED, reference, sequence))?;
    Ok(())
}

pub(super) fn leftovers(db: &Connection, reference: &str) -> Result<Vec<ChildId>> {
    Ok(db.column("SELECT child FROM leftovers WHERE reference = ?", [reference])?)
}

/// Whether the delete with this sequence is the last that `child` was to get, and is still owed.
pub(super) fn is_left_over(
    db: &Connection,
    reference: &str,
    child: ChildId,
    sequence: i64,
) -> Result<bool> {
    Ok(db.finds(
        "SELECT 1 FROM leftovers WHERE reference = ? AND child = ? AND sequence = ?",
        (reference, child, sequence),
    )?)
}

pub(super) fn note_leftover(
    db: &Connection,
    reference: &str,
    child: ChildId,
    sequence: i64,
) -> Result<()> {
    db.run("INSERT OR REPLACE INTO leftovers VALUES (?, ?, ?)", (reference, child, sequence))?;
    Ok(())
}

/// Unless it is owed a later delete than `sequence`. Returns whether there was one to clear.
pub(super) fn clear_leftover(
    db: &Connection,
    reference: &str,
    child: ChildId,
    sequence: i64,
) -> Result<bool> {
    let sql = "DELETE FROM leftovers WHERE reference = ? AND child = ? AND sequence <= ?";
    Ok(db.run(sql, (reference, child, sequence))? == 1)
}

/// Takes a child off the record, and gives `list` each reference that it held.
pub(super) fn forget_child(
    db: &Connection,
    child: ChildId,
    mut list: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let mut after = Some(String::new());
    while let Some(last) = after {
        let page = "SELECT reference, holders FROM placements
                    WHERE reference > ? ORDER BY reference LIMIT ?";
        let page: Vec<(String, Packed<Vec<ChildId>>)> = db.rows(page, (last, PAGE))?;
        after = page.last().map(|(reference, _)| reference.clone());
        for (reference, Packed(mut holders)) in
            page.into_iter().filter(|(_, holders)| holders.0.contains(&child))
        {
            list(&reference)?;
            holders.retain(|&holder| holder != child);
            db.run(
                "UPDATE placements SET holders = ? WHERE reference = ?",
                (Packed(holders), reference),
            )?;
        }
    }
    db.run("DELETE FROM leftovers WHERE child = ?", [child])?;
    db.run("UPDATE children SET documents = 0 WHERE id = ?", [child])?;
    Ok(())
}

/// Some of the references that were deleted before the sequence `before`, in order.
pub(super) fn deleted(db: &Connection, after: &str, before: i64) -> Result<Vec<String>> {
    // x'00' is an empty list, packed.
    let sql = "SELECT reference FROM placements WHERE reference > ? AND holders = x'00'
               AND latest < ? ORDER BY reference LIMIT ?";
    Ok(db.column(sql, (after, before, PAGE))?)
}

/// Forgets those of them that no child may still have, and that no retry could bring back.
pub(super) fn forget_deleted(db: &Connection, references: &[String], before: i64) -> Result<()> {
    db.run(
        "DELETE FROM placements WHERE reference IN (SELECT value FROM json_each(?1)) AND holders = x'00'
         AND latest < min(?2, coalesce((SELECT min(first_sequence) FROM parcels), ?2))
         AND reference NOT IN (SELECT reference FROM leftovers)
         AND reference NOT IN (SELECT reference FROM rejects WHERE child IS NOT NULL AND line IS NOT NULL)",
        (serde_json::json!(references).to_string(), before),
    )?;
    Ok(())
}
