//! The few things about files that several parts of the program have to get right.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes durable which files a folder holds.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot, and have no need to.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        result => result,
    }
}

/// Whether `path` still names this open file.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    file.metadata()
        .map(identity)
        .ok()
        .is_some_and(|own| fs::metadata(path).map(identity).ok() == Some(own))
}

pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Opens a file to read and write. If it has to be made, only its owner can read it.
pub fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Makes a folder if need be, and locks the file `lock` in it. `None` if another process has.
pub fn claim_folder(folder: &Path, lock: &str) -> io::Result<Option<File>> {
    make_private_folder(folder)?;
    let file = open_private(&folder.join(lock))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Opens a file of JSON Lines to append to, locked, and ending in a whole line.
pub fn append_to_lines(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        if !file.metadata()?.is_file() {
            return Ok(file);
        }
        file.lock()?;
        // Whoever had the lock may have replaced it.
        if is_at(&file, path) {
            match file.metadata()?.len() {
                0 => sync_folder(folder_of(path))?,
                length => drop_torn_line(&file, length)?,
            }
            return Ok(file);
        }
    }
}

/// A line that a crash cut short is written again whole. One that is whole only lacks its newline.
fn drop_torn_line(mut file: &File, length: u64) -> io::Result<()> {
    let mut tail = Vec::new();
    let mut reach = 1;
    while (tail.len() as u64) < length && !tail.contains(&b'\n') {
        tail.resize(reach.min(length) as usize, 0);
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start)?;
        reach *= 64;
    }
    match tail.rsplit(|&byte| byte == b'\n').next().unwrap_or_default() {
        [] => Ok(()),
        torn @ [b'{' | 0, ..] if serde_json::from_slice::<serde::de::IgnoredAny>(torn).is_err() => {
            file.set_len(length - torn.len() as u64)
        }
        _ => file.write_all(b"\n"),
    }
}

/// The free bytes on the disk that holds `path`, and all the bytes there.
pub fn disk_space(path: &Path) -> io::Result<[u64; 2]> {
    let disk = rustix::fs::statvfs(path)?;
    Ok([disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
}
