//! A file or stream that a run only appends to.

use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::Error;
use super::checkpoint::Extent;
use super::disk::{Disk, DiskFile, beside};

const OLDER: &str = ".older";
const COPY_BYTES: usize = 256 << 10;
/// Pages are handed back in steps of this size. Writing into those is much quicker than into new
/// ones, and a large output does not push everything else out of the cache.
const EVICT_BYTES: u64 = 2 << 20;
const LEAST_RESERVED_BYTES: u64 = 256 << 10;

pub(super) struct Log {
    pub path: PathBuf,
    /// `None` for a stream, which is written and never touched otherwise.
    disk: Option<Arc<dyn Disk>>,
    /// A file is opened late, so that a run with no rejects leaves no rejects file.
    file: Option<Arc<dyn DiskFile>>,
    spares_older: bool,
    stays_cached: bool,
    bytes: u64,
    hasher: Box<XxHash3_64>,
}

impl Log {
    pub fn stream(name: impl Into<PathBuf>, stream: std::fs::File) -> Self {
        Self { file: Some(Arc::new(stream)), ..Self::unopened(name.into(), None) }
    }

    /// Whatever the file holds is dropped at the first write, unless [`Self::keep`] finds it good.
    pub fn file(path: PathBuf, disk: Arc<dyn Disk>) -> Self {
        Self::unopened(path, Some(disk))
    }

    fn unopened(path: PathBuf, disk: Option<Arc<dyn Disk>>) -> Self {
        Self {
            path,
            disk,
            file: None,
            spares_older: false,
            stays_cached: false,
            bytes: 0,
            hasher: Box::default(),
        }
    }

    /// Until this run has finished, what the file holds now still belongs to the older output.
    pub fn sparing_older(self) -> Self {
        Self { spares_older: true, ..self }
    }

    /// For a file that is about to be read again.
    pub fn stay_cached(&mut self) {
        self.stays_cached = true;
    }

    /// Whether what is appended starts for the disk at once, and then leaves the cache.
    pub fn evicts(&self) -> bool {
        cfg!(target_os = "linux") && !self.stays_cached
    }

    pub fn remove_older(&self) -> Result<(), Error> {
        let Some(disk) = &self.disk else { return Ok(()) };
        let older = beside(&self.path, OLDER);
        disk.remove(&older).map(drop).map_err(Error::writing(&older))
    }

    pub fn is_file(&self) -> bool {
        self.disk.is_some()
    }

    pub fn extent(&self) -> Extent {
        if self.bytes == 0 || !self.is_file() {
            return Extent::default();
        }
        Extent { bytes: self.bytes, hash: self.hasher.finish() }
    }

    /// Carries on after `extent`, if the file still starts with it.
    pub fn keep(&mut self, extent: Extent) -> Result<bool, Error> {
        self.rewind();
        let path = self.path.clone();
        self.read_start_of(&path, extent.bytes, |log, piece| {
            log.count(piece);
            Ok(())
        })?;
        let is_intact = self.extent() == extent;
        if !is_intact {
            self.rewind();
        }
        Ok(is_intact)
    }

    /// Starts over, as a copy of the first `bytes` of another file.
    pub fn copy_from(&mut self, source: &Path, bytes: u64) -> Result<(), Error> {
        self.rewind();
        self.read_start_of(source, bytes, |log, piece| log.append(&[piece]))
    }

    pub fn append(&mut self, pieces: &[&[u8]]) -> Result<(), Error> {
        let file = self.open()?;
        let before = self.bytes;
        if self.is_file() {
            pieces.iter().for_each(|piece| self.count(piece));
        }
        if self.bytes - before >= LEAST_RESERVED_BYTES {
            file.reserve(before..self.bytes);
        }
        file.append(pieces).map_err(Error::writing(&self.path))?;
        if self.evicts() && self.bytes / EVICT_BYTES > before / EVICT_BYTES {
            file.evict(self.bytes - self.bytes % EVICT_BYTES);
        }
        Ok(())
    }

    /// The file, cut back to what counts.
    pub fn open(&mut self) -> Result<Arc<dyn DiskFile>, Error> {
        if let (None, Some(disk)) = (&self.file, &self.disk) {
            if self.bytes == 0 && self.spares_older {
                spare_older(disk.as_ref(), &self.path).map_err(Error::writing(&self.path))?;
            }
            let opened =
                disk.open(&self.path).and_then(|file| file.truncate(self.bytes).map(|()| file));
            self.file = Some(opened.map_err(Error::writing(&self.path))?);
        }
        self.file.clone().ok_or_else(|| Error::Internal("a stream has no file".into()))
    }

    /// The open file, if it is one that can be synced.
    pub fn to_sync(&self) -> Option<(PathBuf, Arc<dyn DiskFile>)> {
        self.file.clone().filter(|_| self.is_file()).map(|file| (self.path.clone(), file))
    }

    /// A sync that may run beside a commit.
    pub fn sync_apart(&self) -> Result<(), Error> {
        let (Some(disk), Some(_)) = (&self.disk, &self.file) else { return Ok(()) };
        disk.sync_apart(&self.path).map_err(Error::writing(&self.path))
    }

    /// Makes the file durable as it stands or, if it holds nothing, removes it.
    pub fn close_or_remove(&mut self) -> Result<(), Error> {
        let Some(disk) = self.disk.clone() else { return Ok(()) };
        if self.bytes > 0 {
            self.open()?.sync().map_err(Error::writing(&self.path))?;
        } else if !disk.remove(&self.path).map_err(Error::writing(&self.path))? {
            return Ok(());
        }
        disk.sync_folder_of(&self.path).map_err(Error::writing(&self.path))
    }

    fn rewind(&mut self) {
        if self.is_file() {
            self.file = None;
            self.bytes = 0;
            *self.hasher = XxHash3_64::new();
        }
    }

    fn count(&mut self, piece: &[u8]) {
        self.bytes += piece.len() as u64;
        self.hasher.write(piece);
    }

    fn read_start_of(
        &mut self,
        path: &Path,
        bytes: u64,
        mut take: impl FnMut(&mut Self, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let refuse =
            |error: io::Error| Error::Refused(format!("cannot read {}: {error}", path.display()));
        let Some(disk) = self.disk.as_ref().filter(|_| bytes > 0) else { return Ok(()) };
        let Some(file) = disk.read(path).map_err(refuse)? else { return Ok(()) };
        let mut start = file.take(bytes);
        let mut buffer = vec![0; COPY_BYTES];
        while let read @ 1.. = start.read(&mut buffer).map_err(refuse)? {
            take(self, &buffer[..read])?;
        }
        Ok(())
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.append(&[bytes]) {
            Ok(()) => Ok(bytes.len()),
            Err(Error::Write { cause, .. }) => Err(cause),
            Err(other) => Err(io::Error::other(other)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn spare_older(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let older = beside(path, OLDER);
    if disk.read(path)?.is_some() && disk.read(&older)?.is_none() {
        disk.rename(path, &older)
    } else {
        Ok(())
    }
}
