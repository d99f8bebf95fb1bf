//! Blocks of lines, each written once however many children wait for it. A small block lives in the
//! database, where it shares a sync with others. A large one is a file, which is quicker to write
//! and gives its space back at once.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use chunkrelay_actors::Records;
use rusqlite::Connection;
use twox_hash::XxHash3_64;

use super::error::{HubError, Result};
use crate::files::{make_private_folder, sync_folder};
use crate::sql::{Sql, row_id};

row_id!(pub BlockId);

pub(super) const BLOCK_BYTES: usize = 2 << 20;
pub(super) const MOST_BLOCK_LINES: usize = 10_000;
const MOST_INLINE_BYTES: usize = 64 << 10;

pub(super) struct Payloads {
    folder: PathBuf,
    next_id: AtomicI64,
    bytes: AtomicU64,
}

/// A block that no row names yet. Dropping it takes it back.
pub(super) struct Staged {
    pub id: BlockId,
    lines: usize,
    bytes: usize,
    hash: i64,
    inline: Option<Vec<u8>>,
    owner: Option<Arc<Payloads>>,
}

/// A block that no row names any more.
pub(super) struct Freed {
    id: BlockId,
    bytes: u64,
    is_file: bool,
}

impl Payloads {
    /// Removes the files of pushes that were never committed.
    pub fn open(data_dir: &Path, db: &Connection) -> Result<Self> {
        let folder = data_dir.join("payloads");
        make_private_folder(&folder)?;
        let blocks: Vec<(BlockId, i64)> = db.rows("SELECT id, bytes FROM blocks", [])?;
        let payloads = Self {
            next_id: blocks.iter().map(|(id, _)| id.0 + 1).max().unwrap_or(1).into(),
            bytes: blocks.iter().map(|&(_, bytes)| bytes as u64).sum::<u64>().into(),
            folder,
        };
        let wanted: HashSet<_> = blocks.iter().map(|&(id, _)| payloads.path(id)).collect();
        for entry in fs::read_dir(&payloads.folder)? {
            let path = entry?.path();
            let is_ours = path
                .file_stem()
                .and_then(|stem| stem.to_str()?.parse().ok())
                .is_some_and(|id| payloads.path(BlockId(id)) == path);
            if is_ours && !wanted.contains(&path) {
                fs::remove_file(path)?;
            }
        }
        Ok(payloads)
    }

    /// The size of all blocks, staged ones included.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The free bytes on its disk, and all the bytes there.
    pub fn disk(&self) -> io::Result<[u64; 2]> {
        crate::files::disk_space(&self.folder)
    }

    fn path(&self, id: BlockId) -> PathBuf {
        self.folder.join(format!("{}.jsonl", id.0))
    }

    /// Once this returns, a file is durable.
    pub fn stage(self: &Arc<Self>, records: &Records) -> Result<Staged> {
        let mut hasher = XxHash3_64::new();
        records.segments().for_each(|segment| hasher.write(&segment));
        let bytes = records.byte_len();
        self.bytes.fetch_add(bytes as u64, Relaxed);
        let staged = Staged {
            id: BlockId(self.next_id.fetch_add(1, Relaxed)),
            lines: records.len(),
            bytes,
            hash: hasher.finish() as i64,
            inline: (bytes <= MOST_INLINE_BYTES)
                .then(|| records.segments().collect::<Vec<_>>().concat()),
            owner: Some(self.clone()),
        };
        if staged.inline.is_none() {
            let mut file = File::create(self.path(staged.id))?;
            records.segments().try_for_each(|segment| file.write_all(&segment))?;
            file.sync_data()?;
            sync_folder(&self.folder)?;
        }
        Ok(staged)
    }

    /// [`HubError::Damaged`] if it is gone or changed.
    pub fn load(&self, db: &Connection, id: BlockId) -> Result<Records> {
        let damaged = |place: &str| {
            HubError::Damaged(format!(
                "{place} is damaged or missing, so its operations are lost; push them again"
            ))
        };
        let in_database = || damaged(&format!("block {} in hub.db", id.0));
        let (hash, inline): (i64, Option<Vec<u8>>) =
            db.row("SELECT hash, text FROM blocks WHERE id = ?", [id])?.ok_or_else(in_database)?;
        let checked = |text: Vec<u8>| {
            (XxHash3_64::oneshot(&text) as i64 == hash).then(|| Records::from_lines(text))
        };
        if let Some(text) = inline {
            return checked(text).ok_or_else(in_database);
        }
        let path = self.path(id);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        checked(text).ok_or_else(|| damaged(&path.display().to_string()))
    }

    /// A damaged block gives no lines. Its loss is reported where it is routed or sent.
    pub fn load_or_nothing(&self, db: &Connection, id: BlockId) -> Result<Records> {
        match self.load(db, id) {
            Err(HubError::Damaged(_)) => Ok(Records::default()),
            records => records,
        }
    }

    /// Deletes the block's row if nothing needs it.
    pub fn release(db: &Connection, id: BlockId) -> Result<Option<Freed>> {
        let freed = db.row::<(i64, bool)>(
            "DELETE FROM blocks WHERE id = ?1
             AND NOT EXISTS (SELECT 1 FROM parcels WHERE block = ?1)
             AND NOT EXISTS (SELECT 1 FROM inbox WHERE block = ?1)
             AND NOT EXISTS (SELECT 1 FROM trail WHERE block = ?1)
             RETURNING bytes, text IS NULL",
            [id],
        )?;
        Ok(freed.map(|(bytes, is_file)| Freed { id, bytes: bytes as u64, is_file }))
    }

    /// A file that cannot be removed now is removed at the next start.
    pub fn discard(&self, Freed { id, bytes, is_file }: Freed) {
        if is_file {
            let _ = fs::remove_file(self.path(id));
        }
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}

impl Staged {
    pub fn lines(&self) -> usize {
        self.lines
    }

    pub fn insert(&self, db: &Connection) -> Result<()> {
        let row = (self.id, self.lines as i64, self.bytes as i64, self.hash, &self.inline);
        db.run("INSERT INTO blocks (id, lines, bytes, hash, text) VALUES (?, ?, ?, ?, ?)", row)?;
        Ok(())
    }

    /// Its row is committed.
    pub fn keep(mut self) {
        self.owner = None;
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.take() {
            owner.discard(Freed {
                id: self.id,
                bytes: self.bytes as u64,
                is_file: self.inline.is_none(),
            });
        }
    }
}
