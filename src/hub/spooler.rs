//! Moves the hub's notes to the tracking spool, each exactly once: a segment is written as a
//! proposal, and counts only if the transaction that deletes its notes has named it.

use std::collections::VecDeque;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::watch;

use super::Core;
use super::error::Result;
use super::jobs::JobNumber;
use super::payloads::BlockId;
use super::trail::Subject;
use crate::records::{Action, Document};
use crate::sql::{Packed, Sql};
use crate::tracking::{DraftKind, Entry, Kind, References, Shipper, WhenFull};
use crate::units::Timestamp;

const LOOK_EVERY: Duration = Duration::from_millis(50);
const MOST_SEGMENT_EVENTS: usize = 1 << 20;
/// The stages that a block passes through come close together.
const BLOCKS_REMEMBERED: usize = 32;
const RECEIVED_AS: [(Action, Kind); 3] =
    [(Action::Add, Kind::Added), (Action::Update, Kind::Updated), (Action::Delete, Kind::Deleted)];

/// What an event needs of a line.
struct Head {
    reference: Box<str>,
    action: Action,
}

impl Head {
    fn reference(&self) -> &str {
        &self.reference
    }
}

struct Spooler<'a> {
    core: &'a Core,
    shipper: &'a Shipper,
    /// The blocks last read. A block's id is not used again while the hub runs.
    parsed: VecDeque<(BlockId, Vec<Head>)>,
}

/// Once it `is_stopping`, it moves what is left and ends.
pub(super) async fn run(core: &Core, shipper: &Shipper, mut is_stopping: watch::Receiver<bool>) {
    let mut spooler = Spooler { core, shipper, parsed: VecDeque::new() };
    let mut commits = core.store.commits();
    if let Err(error) = decide(core, shipper) {
        core.store.back_off(&error).await;
    }
    loop {
        let is_last = *is_stopping.borrow_and_update();
        commits.mark_unchanged();
        match spooler.take_a_turn(is_last).await {
            Ok(Some(Duration::ZERO)) => {}
            _ if is_last => return,
            Ok(Some(time_left)) => tokio::time::sleep(time_left.min(LOOK_EVERY)).await,
            Ok(None) => tokio::select! {
                Ok(()) = commits.changed() => {}
                _ = is_stopping.changed() => {}
            },
            Err(error) => core.store.back_off(&error).await,
        }
    }
}

impl Spooler<'_> {
    /// Returns how long the notes that there are can wait.
    async fn take_a_turn(&mut self, is_last: bool) -> Result<Option<Duration>> {
        let settings = &self.shipper.settings;
        let fullness = self.shipper.fullness();
        // A hub that stops leaves every event in its spool, from where it can be delivered.
        if fullness == Some(WhenFull::Wait) && !is_last {
            return Ok(Some(LOOK_EVERY));
        }
        let waiting =
            "SELECT sum(events), min(time) FROM (SELECT events, time FROM trail LIMIT 100000)";
        let waiting = self.core.store.read(|db| Ok(db.row(waiting, [])?))?;
        let Some((Some::<i64>(events), Some(since))) = waiting else { return Ok(None) };
        let time_left = settings.flush_after.0.saturating_sub(Timestamp(since).elapsed());
        if (events as usize) < settings.flush_events && !time_left.is_zero() && !is_last {
            return Ok(Some(time_left));
        }
        decide(self.core, self.shipper)?;
        self.move_a_segment(fullness == Some(WhenFull::Discard)).await?;
        decide(self.core, self.shipper)?;
        Ok(Some(Duration::ZERO))
    }

    async fn move_a_segment(&mut self, discards: bool) -> Result<()> {
        let store = &self.core.store;
        let Shipper { spool, settings, source, .. } = self.shipper;
        let mut draft =
            if discards { None } else { Some(spool.draft(source, DraftKind::Proposed)?) };
        let mut last = 0;
        let mut taken = 0;
        while taken < settings.flush_events.clamp(1, MOST_SEGMENT_EVENTS)
            && let Some((id, entries)) = store.read(|db| self.note_after(db, last))?
        {
            last = id;
            for entry in &entries {
                taken += entry.references.len();
                if let Some(draft) = &mut draft {
                    draft.add(entry)?;
                }
            }
        }
        let id = draft.map(|draft| draft.sync().map(|()| draft.id)).transpose()?;
        let forget = store.write(move |change| {
            change.run("UPDATE hub SET spooled = ?", [id])?;
            let blocks: Vec<Option<BlockId>> =
                change.column("DELETE FROM trail WHERE id <= ? RETURNING block", [last])?;
            blocks.into_iter().flatten().try_for_each(|block| change.release(block))
        });
        forget.await?;
        if discards {
            self.shipper.discard(taken)?;
        }
        Ok(())
    }

    fn note_after(&mut self, db: &Connection, last: i64) -> Result<Option<(i64, Vec<Entry>)>> {
        let next = "SELECT id, time, event, job, batch, detail, subject FROM trail
                    WHERE id > ? ORDER BY id LIMIT 1";
        let Some((id, time, kind, job, batch, detail, Packed(subject))) =
            db.row::<(_, _, _, Option<JobNumber>, _, _, _)>(next, [last])?
        else {
            return Ok(None);
        };
        let job = job.map(|job| self.core.plan.job_id(job));
        let shared = Entry {
            time: Timestamp(time),
            kind,
            batch,
            job,
            detail,
            references: Default::default(),
        };
        let mut entries = match subject {
            Subject::Named(references) => {
                vec![about(&shared, references.iter().map(String::as_str))]
            }
            Subject::Lines(block, lines) => {
                let heads = self.heads(db, block)?;
                let named = lines.iter().filter_map(|&line| heads.get(line as usize));
                vec![about(&shared, named.map(Head::reference))]
            }
            Subject::Block(block) if kind == Kind::Added => {
                let heads = self.heads(db, block)?;
                let received = |(action, kind)| {
                    let having = heads.iter().filter(|head| head.action == action);
                    Entry { kind, ..about(&shared, having.map(Head::reference)) }
                };
                RECEIVED_AS.map(received).into()
            }
            Subject::Block(block) => {
                vec![about(&shared, self.heads(db, block)?.iter().map(Head::reference))]
            }
        };
        entries.retain(|entry| !entry.references.is_empty());
        Ok(Some((id, entries)))
    }

    fn heads(&mut self, db: &Connection, block: BlockId) -> Result<&[Head]> {
        if self.parsed.iter().all(|(known, _)| *known != block) {
            let records = self.core.store.payloads.load_or_nothing(db, block)?;
            let heads = records
                .iter()
                .map_while(|line| Document::parse(line, &self.core.plan.reference_field).ok())
                .map(|Document { reference, action, .. }| Head {
                    reference: reference.into(),
                    action,
                });
            self.parsed.truncate(BLOCKS_REMEMBERED);
            self.parsed.push_front((block, heads.collect()));
        }
        Ok(self.parsed.iter().find(|(known, _)| *known == block).map_or(&[], |(_, heads)| heads))
    }
}

/// The same event, for these references.
fn about<'a>(event: &Entry, references: impl Iterator<Item = &'a str>) -> Entry {
    let mut all = References::default();
    references.for_each(|reference| all.push(reference));
    Entry { references: all.finish(), ..event.clone() }
}

/// Seals the proposal that the database names, and drops any other.
fn decide(core: &Core, shipper: &Shipper) -> Result<()> {
    let accepted: Option<String> =
        core.store.read(|db| Ok(db.value("SELECT spooled FROM hub", [])?))?;
    shipper.spool.decide(accepted.as_deref())?;
    shipper.nudge();
    Ok(())
}
