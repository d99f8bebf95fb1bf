//! A child that appends its operations to a file of JSON Lines.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use chunkrelay_actors::{Endpoint, Failure, FailureKind, Records, Reply, Request};
use futures_util::future::LocalBoxFuture;

use crate::files::{append_to_lines, folder_of};

pub(super) struct FileChild(pub PathBuf);

impl FileChild {
    async fn append(&self, records: Records) -> Result<(), Failure> {
        let path = self.0.clone();
        let written = tokio::task::spawn_blocking(move || append(&path, &records));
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
    fs::create_dir_all(folder_of(path))?;
    let mut file = append_to_lines(path)?;
    records.segments().try_for_each(|segment| file.write_all(&segment))?;
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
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
