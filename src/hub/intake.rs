//! Takes in a push: checked line by line, and on disk, before anything of it counts.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::io::{self, Read};
use std::thread;

use bytesize::ByteSize;
use chunkrelay_actors::Records;
use twox_hash::XxHash3_64;

use super::Core;
use super::error::{HubError, Result};
use super::jobs::{self, JobKind, JobNumber};
use super::payloads::{BLOCK_BYTES, MOST_BLOCK_LINES, Staged};
use super::store::Change;
use super::trail::{self, Subject};
use crate::machine::outcome_of;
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
        for (name, label) in labels {
            if label.as_ref().is_some_and(|label| label.len() > MOST_LABEL_BYTES) {
                return Err(HubError::Invalid(format!(
                    "the {name} is over the limit of {MOST_LABEL_BYTES} bytes"
                )));
            }
        }
        Ok(())
    }
}

/// The body of a push, once it is read and on disk.
#[derive(Default)]
struct Body {
    blocks: Vec<Staged>,
    /// To tell it from another that comes with the same key.
    digest: i64,
    /// Its key was known, so it was not kept.
    is_repeat: bool,
}

impl Core {
    pub(super) fn push(
        &self,
        lines: impl Read + Send + 'static,
        options: PushOptions,
    ) -> Result<JobNumber> {
        options.check()?;
        let body = self.read_body(lines, options.idempotency_key.as_deref())?;
        self.enter(JobKind::Push, options, body)
    }

    pub(super) fn sync(&self, options: PushOptions) -> Result<JobNumber> {
        options.check()?;
        self.enter(JobKind::Sync, options, Body::default())
    }

    fn read_body(&self, lines: impl Read + Send + 'static, key: Option<&str>) -> Result<Body> {
        // A repeat stores nothing, so it is answered even when there is no room.
        let is_repeat = self.store.read(|db| jobs::with_key(db, key))?.is_some();
        let mut digest = XxHash3_64::new();
        let mut blocks = Vec::new();
        thread::scope(|scope| {
            let mut in_hand = VecDeque::new();
            let mut group = Vec::new();
            let mut group_bytes = 0;
            let mut bytes = 0;
            for block in read_json_lines(lines).map_err(unreadable)? {
                let block = block.map_err(unreadable)?;
                if key.is_some() {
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
                if in_hand.len() >= MOST_BLOCKS_IN_HAND
                    && let Some(oldest) = in_hand.pop_front()
                {
                    blocks.extend(outcome_of(oldest)?);
                }
            }
            for stager in in_hand {
                blocks.extend(outcome_of(stager)?);
            }
            if !group.is_empty() {
                self.check_room(bytes, group_bytes)?;
                blocks.extend(self.check_and_stage(group)?);
            }
            Ok(Body { blocks, digest: digest.finish() as i64, is_repeat })
        })
    }

    /// Makes the job, unless its key has made one already.
    fn enter(&self, kind: JobKind, options: PushOptions, body: Body) -> Result<JobNumber> {
        let plan = self.plan.clone();
        // A refusal is the inner error, so that it does not fail the transaction that others share.
        self.store.write_blocking(move |change| {
            Ok(match jobs::with_key(change, options.idempotency_key.as_deref())? {
                Some((job, digest)) if digest == body.digest => Ok(job),
                Some((job, _)) => Err(HubError::KeyReused { job: plan.job_id(job) }),
                None if body.is_repeat => {
                    Err(HubError::Full("that key's job has just been trimmed; push again".into()))
                }
                None => Ok(add_to_inbox(change, kind, &options, body)?),
            })
        })?
    }

    fn check_room(&self, push_bytes: u64, more_bytes: usize) -> Result<()> {
        let limit = ByteSize(self.queue_limit);
        let queued = self.store.payloads.bytes();
        let [free, disk] = self.store.payloads.disk()?;
        let reserve = DISK_RESERVE.min(disk / 10) + ROUTING_RESERVE.min(2 * queued);
        if self.shipper.as_ref().and_then(|shipper| shipper.fullness()) == Some(WhenFull::Wait) {
            Err(HubError::Full(
                "the tracking spool is full; try again when its back end has caught up".into(),
            ))
        } else if push_bytes > self.queue_limit {
            Err(HubError::TooLarge(format!(
                "the push is larger than the hub's queue_limit of {limit}; send it in parts"
            )))
        } else if queued + more_bytes as u64 > self.queue_limit {
            Err(HubError::Full(format!(
                "the hub's queue is full, at its queue_limit of {limit}; try again when its children have caught up"
            )))
        } else if free < reserve + more_bytes as u64 {
            Err(HubError::Full(format!(
                "the hub's disk is full, with {} free; try again when it has room",
                ByteSize(free)
            )))
        } else {
            Ok(())
        }
    }

    fn check_and_stage(&self, group: Vec<Block>) -> Result<Vec<Staged>> {
        let mut records = Records::default();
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
        // Blocks are cut evenly, so that none is left tiny.
        let blocks = records.len().div_ceil(MOST_BLOCK_LINES).max(1);
        let lines = records.len().div_ceil(blocks);
        let mut staged = Vec::new();
        while !records.is_empty() {
            staged.push(self.store.payloads.stage(&records.take_front(lines))?);
        }
        Ok(staged)
    }
}

fn add_to_inbox(
    change: &Change<'_>,
    kind: JobKind,
    options: &PushOptions,
    body: Body,
) -> Result<JobNumber> {
    let documents = body.blocks.iter().map(Staged::lines).sum();
    let job = jobs::create(change, kind, options, documents, body.digest)?;
    if kind == JobKind::Sync {
        change.run("INSERT INTO inbox (job) VALUES (?)", [job])?;
    }
    for block in body.blocks {
        let block = change.adopt(block)?;
        change.run("INSERT INTO inbox (job, block) VALUES (?, ?)", (job, block))?;
        trail::note(change, Kind::Added, Some(&job), None, &Subject::Block(block))?;
    }
    Ok(job)
}

fn unreadable(error: io::Error) -> HubError {
    // The reader's advice is about flags, which a request does not have.
    if error.kind() == io::ErrorKind::Unsupported {
        let advice = "line 1: a push is JSON Lines in UTF-8, plain or in gzip or zstd; \
                      `chunkrelay push` reads other formats";
        return HubError::Invalid(advice.into());
    }
    HubError::Invalid(format!("cannot read the push, so nothing of it was stored: {error}"))
}
