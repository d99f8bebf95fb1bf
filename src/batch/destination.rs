//! Decides what kind of thing the output is, and claims it, before anything is written.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::disk::{RealDisk, beside};
use super::journal::{Journal, Sinks};
use super::last_step::LastStep;
use super::log::Log;
use super::{Error, Plan};
use crate::files::{folder_of, is_at};
use crate::records::{Conversion, Format};

pub(super) struct Destination {
    output: Output,
    rejects: Log,
}

enum Output {
    Stream(Log),
    File(Journal, Claim),
}

pub(super) struct Claimed {
    pub sinks: Sinks,
    pub last_step: LastStep,
    pub _claim: Option<Claim>,
}

/// The lock on an output. It leaves no partial file behind unless there is something to resume.
pub(super) struct Claim {
    lock: File,
    partial: PathBuf,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let is_empty = self.lock.metadata().is_ok_and(|file| file.len() == 0);
        if is_empty && is_at(&self.lock, &self.partial) {
            let _ = fs::remove_file(&self.partial);
        }
    }
}

impl Destination {
    pub fn claim(plan: &Plan) -> Result<Self, Error> {
        let named = plan.output.as_deref().filter(|path| path.as_os_str() != "-");
        let file = named.map(regular_file).transpose()?.flatten();
        let disk = Arc::new(RealDisk::for_output(file.as_deref()));
        let journal = file.map(|output| Journal { disk: disk.clone(), output });
        let beside_output =
            named.filter(|_| journal.is_some()).map(|path| beside(path, ".rejects.jsonl"));
        let rejects = plan.rejects.clone().or(beside_output);
        let mut written: Vec<_> = journal
            .iter()
            .flat_map(|journal| [journal.output.clone(), journal.partial(), journal.checkpoint()])
            .collect();
        written.extend(rejects.iter().chain(&plan.also_written).cloned());
        refuse_overlaps(plan, &written)?;
        let rejects = match rejects {
            None => Log::stream("standard error", duplicate(io::stderr().as_fd())?),
            Some(path) => match regular_file(&path)? {
                Some(_) => Log::file(path, disk.clone()),
                None => open_stream(&path)?,
            },
        };
        let output = match (journal, named) {
            (Some(journal), _) => claim_file(journal, plan)?,
            (None, Some(path)) => Output::Stream(open_stream(path)?),
            (None, None) => {
                Output::Stream(Log::stream("standard output", duplicate(io::stdout().as_fd())?))
            }
        };
        if let Output::Stream(_) = output {
            let target = fs::metadata(named.unwrap_or(Path::new("/dev/stdout")));
            target.map_or(Ok(()), |target| refuse_if_input(plan, &target, "the output"))?;
        }
        Ok(Self { output, rejects })
    }

    /// The checkpoint of the run to carry on, or a fresh one.
    pub fn starting_point(&self, plan: &Plan) -> Result<Checkpoint, Error> {
        let fresh = Checkpoint::fresh(&plan.processing);
        let (Output::File(journal, _), false) = (&self.output, plan.restart) else {
            return Ok(fresh);
        };
        let Some(earlier) = journal.load()? else { return Ok(fresh) };
        match earlier.changed_setting(&fresh) {
            None => Ok(earlier),
            Some(flag) => Err(Error::Refused(format!(
                "{flag} is not what the unfinished run to {} had; put it back to carry on, or pass \
                 --restart to start again",
                journal.output.display()
            ))),
        }
    }

    /// Reads what an earlier run wrote, and changes none of it.
    pub fn check(
        self,
        checkpoint: Checkpoint,
        conversion: Option<Conversion>,
    ) -> Result<Claimed, Error> {
        let Self { output, rejects } = self;
        Ok(match (output, conversion) {
            (Output::File(journal, claim), _) => {
                let mut sinks = journal.check(checkpoint, rejects.sparing_older())?;
                if conversion.is_some() {
                    sinks.records.stay_cached();
                }
                Claimed {
                    sinks,
                    last_step: conversion.map_or(LastStep::Rename, LastStep::Convert),
                    _claim: Some(claim),
                }
            }
            (Output::Stream(records), None) => Claimed {
                sinks: Sinks { records, rejects, checkpoint, journal: None },
                last_step: LastStep::Rename,
                _claim: None,
            },
            (Output::Stream(stream), Some(conversion)) => {
                let name = std::env::temp_dir();
                let spool = tempfile::tempfile().map_err(cannot_write(&name))?;
                let records = Log::stream(&name, spool.try_clone().map_err(cannot_write(&name))?);
                let last_step = LastStep::ConvertSpool(conversion, spool, stream);
                Claimed {
                    sinks: Sinks { records, rejects, checkpoint, journal: None },
                    last_step,
                    _claim: None,
                }
            }
        })
    }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Refused(format!("cannot write {}: {error}", path.display()))
}

/// Where the file is, through any links, or `None` if the path names a device or a pipe.
fn regular_file(path: &Path) -> Result<Option<PathBuf>, Error> {
    // These lead to a file that the shell has opened, perhaps to append to.
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|root| path.starts_with(root));
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(cannot_write(path)(io::Error::other("it is a folder"))),
        Ok(found) if is_descriptor || !found.is_file() => Ok(None),
        _ => {
            fs::metadata(folder_of(path)).map_err(cannot_write(path))?;
            Ok(Some(if path.is_symlink() { resolve(path) } else { path.to_owned() }))
        }
    }
}

/// One spelling for a path, whether or not the file exists yet.
fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| {
        let folder = fs::canonicalize(folder_of(path)).unwrap_or_default();
        folder.join(
            fs::read_link(path).unwrap_or_else(|_| path.file_name().unwrap_or_default().into()),
        )
    })
}

fn duplicate(stream: BorrowedFd<'_>) -> Result<File, Error> {
    Ok(stream.try_clone_to_owned().map_err(cannot_write(Path::new("a standard stream")))?.into())
}

fn open_stream(path: &Path) -> Result<Log, Error> {
    Ok(Log::stream(
        path,
        RealDisk::for_output(None).open_to_append(path).map_err(cannot_write(path))?,
    ))
}

fn claim_file(journal: Journal, plan: &Plan) -> Result<Output, Error> {
    let output = &journal.output;
    let partial = journal.partial();
    if plan.inputs.iter().any(|input| input.format == Format::Rejects) && output.exists() {
        let output = output.display();
        return Err(Error::Refused(format!(
            "{output} exists, and a replay would replace it; name a new output"
        )));
    }
    let disk = RealDisk::for_output(Some(output));
    let lock = disk.open_to_append(&partial).map_err(cannot_write(&partial))?;
    match lock.try_lock() {
        // The other run may have renamed the file between our opening and our locking it.
        Ok(()) if is_at(&lock, &partial) => {}
        Ok(()) | Err(TryLockError::WouldBlock) => {
            let output = output.display();
            return Err(Error::Refused(format!(
                "another run is writing {output}; wait for it, or name another output"
            )));
        }
        Err(TryLockError::Error(error)) => {
            tracing::warn!("{} cannot be locked against a second run: {error}", partial.display());
        }
    }
    disk.set_mode_of(&lock);
    Ok(Output::File(journal, Claim { lock, partial }))
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn refuse_if_input(plan: &Plan, target: &Metadata, name: &str) -> Result<(), Error> {
    if plan.inputs.iter().any(|input| is_same_file(&input.metadata, target)) {
        return Err(Error::Refused(format!(
            "{name} is also an input, which would be lost; write to another file"
        )));
    }
    Ok(())
}

fn refuse_overlaps(plan: &Plan, written: &[PathBuf]) -> Result<(), Error> {
    let mut seen = Vec::new();
    for path in written {
        if let Ok(target) = fs::metadata(path) {
            refuse_if_input(plan, &target, &path.to_string_lossy())?;
        }
        if let Some(file) = regular_file(path)?.as_deref().map(resolve) {
            let mut folders = plan.inputs.iter().filter_map(|input| input.folder.as_deref());
            if let Some(folder) = folders.find(|folder| file.starts_with(resolve(folder))) {
                let path = path.display();
                let folder = folder.display();
                return Err(Error::Refused(format!(
                    "{path} is in {folder}, so the next run would read it; write it elsewhere"
                )));
            }
            if seen.contains(&file) {
                let path = path.display();
                return Err(Error::Refused(format!(
                    "{path} would be written twice over; give each file its own name"
                )));
            }
            seen.push(file);
        }
    }
    Ok(())
}
