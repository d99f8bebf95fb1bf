//! A child that appends its operations to a file of JSON Lines.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use chunkrelay_actors::{Endpoint, Failure, FailureKind, Records, Reply, Request};
use futures_util::future::LocalBoxFuture;

use super::store::lock;

/// The lock keeps a write that has timed out from mixing with the next.
pub(super) struct FileChild(PathBuf, Arc<Mutex<()>>);

impl FileChild {
    pub fn new(path: &Path) -> Self {
        Self(path.into(), Arc::default())
    }

    async fn append(&self, records: Records) -> Result<(), Failure> {
        let (path, turn) = (self.0.clone(), self.1.clone());
        let written = tokio::task::spawn_blocking(move || {
            let _turn = lock(&turn);
            append(&path, &records)
        });
        // No record is to blame for a disk.
        let failure = |error| {
            Failure::new(
                FailureKind::Unreachable,
                format!("cannot write {}: {error}", self.0.display()),
            )
        };
        written.await.unwrap_or_else(|error| Err(error.into())).map_err(failure)
    }
}

/// The file is opened each time, so it can be moved away while the hub runs.
fn append(path: &Path, records: &Records) -> io::Result<()> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let (metadata, is_device) =
        file.metadata().map(|metadata| (metadata.clone(), !metadata.is_file()))?;
    if !is_device {
        drop_torn_line(&file, metadata.len())?;
    }
    records.segments().try_for_each(|segment| file.write_all(&segment))?;
    if is_device {
        return Ok(());
    }
    file.sync_data()?;
    if metadata.len() == 0 { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// A line that a crash cut short is sent again whole. One that is whole only lacks its newline.
fn drop_torn_line(mut file: &File, length: u64) -> io::Result<()> {
    let (mut tail, mut reach) = (Vec::new(), 1);
    while (tail.len() as u64) < length && !tail.contains(&b'\n') {
        tail.resize(reach.min(length) as usize, 0);
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start)?;
        reach *= 64;
    }
    match tail.rsplit(|&byte| byte == b'\n').next().unwrap_or_default() {
        [] => Ok(()),
        last if serde_json::from_slice::<serde::de::IgnoredAny>(last).is_ok() => {
            file.write_all(b"\n")
        }
        torn => file.set_len(length - torn.len() as u64),
    }
}

impl Endpoint for FileChild {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(self.append(Records::default()))
    }

    fn process(
        &self,
        Request { records, .. }: Request,
    ) -> LocalBoxFuture<'_, Result<Reply, Failure>> {
        let reply = Reply { records: records.len(), ..Reply::default() };
        Box::pin(async { self.append(records).await.map(|()| reply) })
    }
}
