//! The few things that a run does to a disk, behind a trait so that tests can lose power.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::files::{folder_of, sync_folder};

const OWNER_ONLY: u32 = 0o600;

pub(super) trait Disk: Send + Sync {
    /// Opens a file to append to, creating it if need be.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// The same, for a file that only its owner has any use for.
    fn open_private(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.open(path)
    }
    /// A file that does not exist reads as `None`.
    fn read(&self, path: &Path) -> io::Result<Option<Box<dyn Read>>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Returns whether there was anything to remove.
    fn remove(&self, path: &Path) -> io::Result<bool>;
    /// Syncs a file through a descriptor of its own. A lost write is reported once on each, so a sync
    /// that runs beside this one does not miss it.
    fn sync_apart(&self, path: &Path) -> io::Result<()>;
    /// Makes durable which files the folder of `path` holds.
    fn sync_folder_of(&self, path: &Path) -> io::Result<()>;
}

pub(super) trait DiskFile: Send + Sync {
    fn append(&self, pieces: &[&[u8]]) -> io::Result<()>;
    fn truncate(&self, bytes: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Hints that these bytes are about to be appended.
    fn reserve(&self, _bytes: Range<u64>) {}
    /// Hints that the first `bytes` may start for the disk now, and need not stay in memory after.
    fn evict(&self, _bytes: u64) {}
}

#[derive(Clone, Copy)]
pub(super) struct RealDisk {
    /// Of the files that it makes, unless that is left to the umask.
    mode: Option<u32>,
}

impl RealDisk {
    /// If the output that is being replaced was private, so is all that holds its records.
    pub fn for_output(output: Option<&Path>) -> Self {
        let older = output.and_then(|output| fs::metadata(output).ok());
        Self { mode: older.map(|older| older.mode() & 0o777 | OWNER_ONLY) }
    }

    pub fn open_to_append(self, path: &Path) -> io::Result<File> {
        File::options().append(true).create(true).mode(self.mode.unwrap_or(0o666)).open(path)
    }

    /// Gives a file the older output's mode, whatever the umask and whenever the file was made.
    pub fn set_mode_of(self, file: &File) {
        if let Some(mode) = self.mode {
            // Some file systems have no modes.
            let _ = file.set_permissions(Permissions::from_mode(mode));
        }
    }
}

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.open_to_append(path)?))
    }

    fn open_private(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Self { mode: Some(OWNER_ONLY) }.open(path)
    }

    fn read(&self, path: &Path) -> io::Result<Option<Box<dyn Read>>> {
        Ok(if_found(File::open(path))?.map(|file| Box::new(file) as Box<dyn Read>))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<bool> {
        Ok(if_found(fs::remove_file(path))?.is_some())
    }

    fn sync_apart(&self, path: &Path) -> io::Result<()> {
        File::options().append(true).open(path)?.sync()
    }

    fn sync_folder_of(&self, path: &Path) -> io::Result<()> {
        sync_folder(folder_of(path))
    }
}

impl DiskFile for File {
    fn append(&self, pieces: &[&[u8]]) -> io::Result<()> {
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut file = self;
        let mut rest = &mut slices[..];
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            match file.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        // ext4 answers any truncation to nothing with a costly flush on close.
        if self.metadata()?.len() == bytes { Ok(()) } else { self.set_len(bytes) }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    /// ext4 otherwise accounts for each block on its own. Elsewhere it can harm: btrfs does not
    /// compress what it has reserved.
    #[cfg(target_os = "linux")]
    fn reserve(&self, bytes: Range<u64>) {
        use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};
        const EXT4: FsWord = 0xef53;
        if fstatfs(self).is_ok_and(|system| system.f_type == EXT4) {
            let _ =
                fallocate(self, FallocateFlags::KEEP_SIZE, bytes.start, bytes.end - bytes.start);
        }
    }

    #[cfg(target_os = "linux")]
    fn evict(&self, bytes: u64) {
        if let Some(bytes) = std::num::NonZeroU64::new(bytes) {
            let _ = rustix::fs::fadvise(self, 0, Some(bytes), rustix::fs::Advice::DontNeed);
        }
    }
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
