//! The files of a resumable output, and the order in which they are synced. Whenever the power
//! goes, the checkpoint on disk is never ahead of the data on disk.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::checkpoint::{Checkpoint, Progress};
use super::disk::{Disk, DiskFile, beside};
use super::log::Log;

#[cfg(test)]
mod tests;

/// The names that belong to an output file.
#[derive(Clone)]
pub(super) struct Journal {
    pub disk: Arc<dyn Disk>,
    pub output: PathBuf,
}

/// What is being written, and how far the run has come.
pub(super) struct Sinks {
    pub records: Log,
    pub rejects: Log,
    pub checkpoint: Checkpoint,
    /// `None` if the output is a stream, which cannot be resumed.
    pub journal: Option<Journal>,
}

/// A checkpoint, and the files that must be synced before it may be stored.
#[derive(Clone)]
pub(super) struct Commit {
    journal: Journal,
    checkpoint: Checkpoint,
    files: Vec<(PathBuf, Arc<dyn DiskFile>)>,
}

impl Journal {
    pub fn partial(&self) -> PathBuf {
        beside(&self.output, ".partial")
    }

    pub fn checkpoint(&self) -> PathBuf {
        beside(&self.output, ".checkpoint")
    }

    fn converting(&self) -> PathBuf {
        beside(&self.output, ".converting")
    }

    fn draft(&self) -> PathBuf {
        beside(&self.output, ".checkpoint.new")
    }

    /// The checkpoint of an earlier run, if that got anywhere.
    pub fn load(&self) -> Result<Option<Checkpoint>, Error> {
        let path = self.checkpoint();
        let refuse = |why: String| {
            Error::Refused(format!(
                "the checkpoint {} {why}; --restart starts again",
                path.display()
            ))
        };
        let unreadable = |error| refuse(format!("cannot be read: {error}"));
        let Some(file) = self.disk.read(&path).map_err(unreadable)? else { return Ok(None) };
        let mut text = Vec::new();
        file.take(1 << 20).read_to_end(&mut text).map_err(unreadable)?;
        Ok(Some(Checkpoint::decode(&text).map_err(refuse)?)
            .filter(|found| !found.progress.is_empty()))
    }

    /// Checks the files against `checkpoint`, and changes none of them.
    pub fn check(self, checkpoint: Checkpoint, mut rejects: Log) -> Result<Sinks, Error> {
        let damaged = |path: &Path| {
            Error::Refused(format!(
                "{} is missing, cut short or changed since the checkpoint; --restart starts again",
                path.display()
            ))
        };
        if !rejects.keep(checkpoint.rejects)? {
            return Err(damaged(&rejects.path));
        }
        let mut records = Log::file(self.partial(), self.disk.clone());
        // The earlier run may have died between putting its output in place and tidying up.
        let mut finished = Log::file(self.output.clone(), self.disk.clone());
        if !records.keep(checkpoint.output)? && !finished.keep(checkpoint.output)? {
            return Err(damaged(&records.path));
        }
        Ok(Sinks { records, rejects, checkpoint, journal: Some(self) })
    }

    fn remove_checkpoint(&self) -> Result<(), Error> {
        let path = self.checkpoint();
        let remove = || {
            self.disk.remove(&self.draft())?;
            if self.disk.remove(&path)? { self.disk.sync_folder_of(&path) } else { Ok(()) }
        };
        remove().map_err(Error::writing(&path))
    }
}

impl Sinks {
    /// Takes up the files where the checkpoint left them. Anything written after it is dropped.
    pub fn open(&mut self) -> Result<(), Error> {
        let Some(journal) = &self.journal else { return Ok(()) };
        if self.checkpoint.progress.is_empty() {
            journal.remove_checkpoint()?;
        } else if self.records.extent() != self.checkpoint.output {
            self.records.copy_from(&journal.output, self.checkpoint.output.bytes)?;
        }
        self.records.open().map(drop)
    }

    /// Notes that everything up to `progress` has been appended.
    pub fn advance(&mut self, progress: Progress) -> Option<Commit> {
        self.checkpoint.progress = progress;
        self.checkpoint.output = self.records.extent();
        self.checkpoint.rejects = self.rejects.extent();
        let files = [&self.records, &self.rejects].into_iter().filter_map(Log::to_sync).collect();
        Some(Commit { journal: self.journal.clone()?, checkpoint: self.checkpoint.clone(), files })
    }

    /// Puts the complete output in place. No commit may be running.
    pub fn finish(mut self) -> Result<(), Error> {
        self.rejects.close_or_remove()?;
        let Some(journal) = self.journal else { return Ok(()) };
        let Journal { disk, output } = &journal;
        self.records.open()?.sync().map_err(Error::writing(&self.records.path))?;
        disk.rename(&self.records.path, output)
            .and_then(|()| disk.sync_folder_of(output))
            .map_err(Error::writing(output))?;
        self.rejects.remove_older()?;
        journal.remove_checkpoint()
    }

    /// The same, for an output that `convert` makes from the lines. They are kept until it is in
    /// place, so a conversion that fails costs no work.
    pub fn finish_as<T>(
        mut self,
        convert: impl FnOnce(&dyn Fn() -> io::Result<Box<dyn Read>>, &mut Log) -> io::Result<T>,
    ) -> Result<T, Error> {
        let journal = self
            .journal
            .clone()
            .ok_or_else(|| Error::Internal("a stream has no journal".into()))?;
        self.advance(self.checkpoint.progress).map_or(Ok(()), Commit::store)?;
        let disk = &journal.disk;
        let partial = journal.partial();
        self.records = Log::file(journal.converting(), disk.clone());
        let lines = || disk.read(&partial)?.ok_or_else(|| io::ErrorKind::NotFound.into());
        let converted = convert(&lines, &mut self.records).map_err(|error| {
            let _ = disk.remove(&journal.converting());
            Error::writing(&journal.output)(error)
        })?;
        self.finish()?;
        disk.remove(&partial).map(|_| converted).map_err(Error::writing(&partial))
    }
}

impl Commit {
    pub fn output_bytes(&self) -> u64 {
        self.checkpoint.output.bytes
    }

    /// Syncs the data alone, which leaves less for the next [`Self::store`] to wait for.
    pub fn sync_data(&self) -> Result<(), Error> {
        for (path, file) in &self.files {
            file.sync().map_err(Error::writing(path))?;
        }
        Ok(())
    }

    pub fn store(self) -> Result<(), Error> {
        let Journal { disk, .. } = &self.journal;
        self.sync_data()?;
        for (path, _) in &self.files {
            disk.sync_folder_of(path).map_err(Error::writing(path))?;
        }
        let draft = self.journal.draft();
        let path = self.journal.checkpoint();
        let replace = || {
            let file = disk.open_private(&draft)?;
            file.truncate(0)?;
            file.append(&[self.checkpoint.encode()?.as_bytes()])?;
            file.sync()?;
            disk.rename(&draft, &path)?;
            disk.sync_folder_of(&path)
        };
        replace().map_err(Error::writing(&path))
    }
}
