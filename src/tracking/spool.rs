//! The folder where events wait for their back end. Segments are written as drafts, and are sealed
//! by being renamed. It knows nothing of back ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::event::Entry;
use super::segment;
use crate::files::{claim_folder, open_private, sync_folder};
use crate::machine::random_hex;

const LOCK: &str = "lock";
const DISCARDED: &str = "discarded";
const SEALED: &str = "events";

pub struct Spool {
    pub folder: PathBuf,
    /// Tells a back end which segments are one sequence.
    pub(super) id: String,
    /// Whether an earlier process left any in it.
    pub(super) had_segments: bool,
    lock: File,
    next_number: AtomicU64,
    bytes: AtomicU64,
}

#[derive(Clone, Copy)]
pub enum DraftKind {
    /// Whatever has been written counts, even after a crash.
    Open,
    /// It counts only once its owner has noted its id somewhere else.
    Proposed,
}

impl DraftKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Proposed => "proposed",
        }
    }
}

pub struct Draft<'a> {
    spool: &'a Spool,
    pub id: String,
    path: PathBuf,
    file: File,
    pub bytes: u64,
    pub events: usize,
}

impl Spool {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let taken = "it is in use by another component; give each a spool_dir of its own";
        let mut lock = claim_folder(folder, LOCK)?.ok_or_else(|| io::Error::other(taken))?;
        let mut id = String::new();
        lock.read_to_string(&mut id)?;
        if id.is_empty() {
            id = random_hex(8)?;
            lock.write_all(id.as_bytes()).and_then(|()| lock.sync_all())?;
        }
        let mut spool = Self {
            folder: folder.into(),
            id,
            had_segments: false,
            lock,
            next_number: 0.into(),
            bytes: 0.into(),
        };
        for extension in [SEALED, DraftKind::Open.extension(), DraftKind::Proposed.extension()] {
            for (number, path) in spool.files(extension)? {
                spool.next_number.fetch_max(number + 1, Relaxed);
                spool.bytes.fetch_add(fs::metadata(path)?.len(), Relaxed);
            }
        }
        for (_, path) in spool.files(DraftKind::Open.extension())? {
            spool.seal(&path)?;
        }
        spool.had_segments = spool.bytes() > 0;
        Ok(spool)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The segments with this extension, oldest first.
    fn files(&self, extension: &str) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|own| own == extension)
                && let Some((number, _)) = id_of(&path).split_once('-')
                && let Ok(number) = number.parse()
            {
                files.push((number, path));
            }
        }
        files.sort_unstable();
        Ok(files)
    }

    pub(super) fn sealed(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.files(SEALED)?.into_iter().map(|(_, path)| path).collect())
    }

    pub fn draft(&self, source: &str, kind: DraftKind) -> io::Result<Draft<'_>> {
        let id = format!("{:012}-{}", self.next_number.fetch_add(1, Relaxed), random_hex(8)?);
        let path = self.folder.join(format!("{id}.{}", kind.extension()));
        let mut draft =
            Draft { spool: self, file: open_private(&path)?, id, path, bytes: 0, events: 0 };
        draft.write(&segment::head(source)?).inspect_err(|_| drop(fs::remove_file(&draft.path)))?;
        Ok(draft)
    }

    fn seal(&self, draft: &Path) -> io::Result<()> {
        fs::rename(draft, draft.with_extension(SEALED))?;
        sync_folder(&self.folder)
    }

    /// Seals the proposed draft with this id, and removes any other.
    pub fn decide(&self, accepted: Option<&str>) -> io::Result<()> {
        for (_, path) in self.files(DraftKind::Proposed.extension())? {
            if Some(id_of(&path)) == accepted {
                self.seal(&path)?;
            } else {
                self.remove(&path)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, segment: &Path) -> io::Result<()> {
        let bytes = fs::metadata(segment)?.len();
        fs::remove_file(segment)?;
        let _ = self.bytes.fetch_update(Relaxed, Relaxed, |all| Some(all.saturating_sub(bytes)));
        sync_folder(&self.folder)
    }

    /// How many events have been dropped, and not yet been reported.
    pub(super) fn discarded(&self) -> u64 {
        fs::read_to_string(self.folder.join(DISCARDED))
            .ok()
            .and_then(|count| count.trim().parse().ok())
            .unwrap_or(0)
    }

    /// The count has a fixed width, so that one write replaces it whole.
    pub(super) fn set_discarded(&self, count: u64) -> io::Result<()> {
        open_private(&self.folder.join(DISCARDED))?
            .write_all_at(format!("{count:20}\n").as_bytes(), 0)
    }

    /// Lets another process have it. If it `is_temporary` and empty, nothing is left of it.
    pub(super) fn release(&self, is_temporary: bool) {
        if is_temporary && self.bytes() == 0 {
            let _ = fs::remove_file(self.folder.join(DISCARDED));
            let _ = fs::remove_file(self.folder.join(LOCK));
            let _ = fs::remove_dir(&self.folder);
        }
        let _ = self.lock.unlock();
    }
}

pub(super) fn id_of(segment: &Path) -> &str {
    segment.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

impl Draft<'_> {
    /// On an error, the draft is as it was.
    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        self.write(&segment::encode(entry)?)?;
        self.events += entry.references.len();
        Ok(())
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(text, self.bytes)
            .inspect_err(|_| drop(self.file.set_len(self.bytes)))?;
        self.bytes += text.len() as u64;
        self.spool.bytes.fetch_add(text.len() as u64, Relaxed);
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        sync_folder(&self.spool.folder)
    }

    pub fn seal(&self) -> io::Result<()> {
        self.file.sync_data()?;
        self.spool.seal(&self.path)
    }
}
