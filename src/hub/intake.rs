//! Takes in a push: checked line by line, and on disk, before anything of it counts.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::io::{self, Read};
use std::thread::{self, ScopedJoinHandle};

use bytesize::ByteSize;
use chunkrelay_actors::Records;
use twox_hash::XxHash3_64;

use super::Core;
use super::error::{HubError, Result};
use super::jobs::{self, JobKind, JobNumber};
use super::payloads::{BLOCK_BYTES, MOST_BLOCK_LINES, Staged};
use super::trail::{self, Subject};
use crate::records::{Block, Document, read_json_lines};
use crate::sql::Sql;
use crate::tracking::{Kind, WhenFull};

/// Blocks of one push that are being checked and synced while the next is read.
const MOST_BLOCKS_IN_HAND: usize = 3;
/// Pushes leave this much of the disk, or a tenth of a small one, for the work that empties the queue.
const DISK_RESERVE: u64 = 256 << 20;
/// And twice what is queued, up to this, since routing it fills the database before it is freed.
const ROUTING_RESERVE: u64 = 512 << 20;
const MOST_LABEL_BYTES: usize = 512;

/// What goes with a push or a sync. Each is optional.
#[derive(Clone, Debug, Default)]
pub struct PushOptions {
    /// A tag for the job, which follows its documents to hubs further down.
    pub batch: Option<String>,
    /// The name of the source, for settings that consolidate only some.
    pub connector: Option<String>,
    /// With the same key and body again, the hub gives the same job and stores nothing.
    pub idempotency_key: Option<String>,
}

impl PushOptions {
    fn check(&self) -> Result<()> {
        let labels = [
            ("batch tag", &self.batch),
            ("connector", &self.connector),
            ("idempotency key", &self.idempotency_key),
        ];
        match labels
            .iter()
            .find(|(_, label)| label.as_ref().is_some_and(|label| label.len() > MOST_LABEL_BYTES))
        {
            Some((name, _)) => Err(HubError::Invalid(format!(
                "the {name} is over the limit of {MOST_LABEL_BYTES} bytes"
            ))),
            None => Ok(()),
        }
    }
}

impl Core {
    pub(super) fn push(
        &self,
        body: impl Read + Send + 'static,
        options: PushOptions,
    ) -> Result<JobNumber> {
        options.check()?;
        // A repeat stores nothing, so it is answered even when there is no room.
        let is_repeat =
            self.store.read(|db| jobs::with_key(db, options.idempotency_key.as_deref()))?.is_some();
        let (mut digest, mut staged) = (XxHash3_64::new(), Vec::new());
        thread::scope(|scope| -> Result<()> {
            let mut in_hand = VecDeque::new();
            let (mut group, mut group_bytes, mut bytes) = (Vec::new(), 0, 0);
            for block in read_json_lines(body).map_err(unreadable)? {
                let block = block.map_err(unreadable)?;
                if options.idempotency_key.is_some() {
                    block.records.segments().for_each(|segment| digest.write(&segment));
                }
                bytes += block.records.byte_len() as u64;
                if is_repeat && bytes <= self.queue_limit {
                    continue;
                }
                group_bytes += block.records.byte_len();
                group.push(block);
                if group_bytes >= BLOCK_BYTES {
                    self.check_room(bytes, std::mem::take(&mut group_bytes))?;
                    let full = std::mem::take(&mut group);
                    in_hand.push_back(scope.spawn(move || self.check_and_stage(full)));
                }
                while in_hand.len() >= MOST_BLOCKS_IN_HAND {
                    staged.extend(join(in_hand.pop_front())?);
                }
            }
            while !in_hand.is_empty() {
                staged.extend(join(in_hand.pop_front())?);
            }
            if !group.is_empty() {
                self.check_room(bytes, group_bytes)?;
                staged.extend(self.check_and_stage(group)?);
            }
            Ok(())
        })?;
        self.enter(JobKind::Push, options, digest.finish() as i64, staged, is_repeat)
    }

    pub(super) fn sync(&self, options: PushOptions) -> Result<JobNumber> {
        options.check()?;
        self.enter(JobKind::Sync, options, 0, Vec::new(), false)
    }

    fn enter(
        &self,
        kind: JobKind,
        options: PushOptions,
        digest: i64,
        blocks: Vec<Staged>,
        is_repeat: bool,
    ) -> Result<JobNumber> {
        let plan = self.plan.clone();
        self.store.write_blocking(move |change| {
            match jobs::with_key(change, options.idempotency_key.as_deref())? {
                Some((job, first)) if first == digest => return Ok(Ok(job)),
                Some((job, _)) => return Ok(Err(HubError::KeyReused { job: plan.job_id(job) })),
                None if is_repeat => {
                    return Ok(Err(HubError::Full(
                        "that key's job has just been trimmed; push again".into(),
                    )));
                }
                None => {}
            }
            let job = jobs::create(
                change,
                kind,
                &options,
                blocks.iter().map(Staged::lines).sum(),
                digest,
            )?;
            let blocks = blocks.into_iter().map(|block| change.adopt(block).map(Some));
            for block in blocks.chain((kind == JobKind::Sync).then_some(Ok(None))) {
                let block = block?;
                change.run("INSERT INTO inbox (job, block) VALUES (?, ?)", (job, block))?;
                block.map_or(Ok(()), |block| {
                    trail::note(change, Kind::Added, Some(&job), None, &Subject::Block(block))
                })?;
            }
            Ok(Ok(job))
        })?
    }

    fn check_room(&self, push_bytes: u64, more_bytes: usize) -> Result<()> {
        let (limit, [free, disk]) = (ByteSize(self.queue_limit), self.store.payloads.disk()?);
        if self.shipper.as_ref().and_then(|shipper| shipper.fullness()) == Some(WhenFull::Wait) {
            Err(HubError::Full(
                "the tracking spool is full; try again when its back end has caught up".into(),
            ))
        } else if push_bytes > self.queue_limit {
            Err(HubError::TooLarge(format!(
                "the push is larger than the hub's queue_limit of {limit}; send it in parts"
            )))
        } else if self.store.payloads.bytes() + more_bytes as u64 > self.queue_limit {
            Err(HubError::Full(format!(
                "the hub's queue is full, at its queue_limit of {limit}; try again when its children have caught up"
            )))
        } else if free
            < DISK_RESERVE.min(disk / 10)
                + (2 * self.store.payloads.bytes()).min(ROUTING_RESERVE)
                + more_bytes as u64
        {
            Err(HubError::Full(format!(
                "the hub's disk is full, with {} free; try again when it has room",
                ByteSize(free)
            )))
        } else {
            Ok(())
        }
    }

    fn check_and_stage(&self, group: Vec<Block>) -> Result<Vec<Staged>> {
        let (mut records, mut staged) = (Records::default(), Vec::new());
        for block in group {
            let flaw = |(index, line)| {
                Document::parse(line, &self.plan.reference_field).err().map(|why| (index, why))
            };
            if let Some((index, why)) = block.records.iter().enumerate().find_map(flaw) {
                return Err(HubError::Malformed {
                    line: block.iter().nth(index).map_or(0, |(origin, _)| origin.line()),
                    why,
                });
            }
            records.append(block.records);
        }
        let lines = records.len().div_ceil(records.len().div_ceil(MOST_BLOCK_LINES).max(1));
        while !records.is_empty() {
            staged.push(self.store.payloads.stage(&records.take_front(lines))?);
        }
        Ok(staged)
    }
}

fn join(stager: Option<ScopedJoinHandle<'_, Result<Vec<Staged>>>>) -> Result<Vec<Staged>> {
    stager.map_or(Ok(Vec::new()), |stager| {
        stager.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn unreadable(error: io::Error) -> HubError {
    HubError::Invalid(match error.kind() {
        // The reader's advice is about flags, which a request does not have.
        io::ErrorKind::Unsupported => "line 1: a push is JSON Lines in UTF-8, plain or in gzip or zstd; `chunkrelay push` reads other formats".into(),
        _ => format!("cannot read the push, so nothing of it was stored: {error}"),
    })
}
