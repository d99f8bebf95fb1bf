//! Sees some parcels through to the end: sends them, follows the child's jobs, sends again only what
//! has to be, and stores how they ended.

use std::sync::Arc;
use std::time::Instant;

use chunkrelay_actors::{Observer, Part, Records};
use futures_util::future::join_all;
use tokio::sync::mpsc::UnboundedReceiver;

use super::Asker;
use super::channel::Channel;
use super::receipts::{self, ChildJob, Standing, Undone};
use crate::hub::error::{HubError, Result};
use crate::hub::parcels::{Entry, Parcel};
use crate::hub::routing::hash;
use crate::hub::trail;
use crate::protocol::index::{Blame, OnSync, Progress, SYNC_RECORD};
use crate::protocol::{JobStatus, poll_pause};
use crate::records::Action;
use crate::sql::Sql;
use crate::tracking::Kind;

/// One operation: a parcel's place in the shipment, and an entry's in that parcel. A sync has none.
type Slot = (usize, Option<usize>);

pub(super) struct Shipment<'a> {
    channel: &'a Channel<'a>,
    parcels: Vec<Arc<Parcel>>,
    /// Each group is sent apart from the others.
    unsent: Vec<Vec<Slot>>,
    open: Vec<ChildJob<Slot>>,
    undone: Vec<(Slot, Undone)>,
    child_job: Option<String>,
    groups_sent: usize,
    is_stored: bool,
}

/// A group as it went out.
#[derive(Default)]
struct Sent {
    slots: Vec<Slot>,
    parts: Vec<Part>,
    /// These never left.
    refused: Vec<(Slot, String)>,
}

impl<'a> Shipment<'a> {
    pub fn new(channel: &'a Channel<'a>, parcels: Vec<Arc<Parcel>>) -> Self {
        let (unsent, open, undone, child_job) = Default::default();
        Self { channel, parcels, unsent, open, undone, child_job, groups_sent: 0, is_stored: true }
    }

    /// Whoever is in `askers` has the child polled at once, and is let go when the answer is stored.
    pub async fn see_through(mut self, mut askers: UnboundedReceiver<Asker>) {
        self.take_stock().await;
        let (mut accepted_at, mut asking) = (Instant::now(), Vec::new());
        loop {
            while !self.unsent.is_empty() {
                self.send_unsent().await;
                accepted_at = Instant::now();
            }
            if !self.is_stored || self.open.is_empty() {
                self.store().await;
            }
            asking.clear();
            if self.open.is_empty() {
                return;
            }
            let _ = tokio::time::timeout(
                poll_pause(accepted_at.elapsed()),
                askers.recv_many(&mut asking, usize::MAX),
            )
            .await;
            self.poll_open().await;
        }
    }

    fn is_sync(&self) -> bool {
        self.parcels.iter().any(|parcel| parcel.block.is_none())
    }

    fn entry(&self, (parcel, entry): Slot) -> Option<&Entry> {
        Some(&self.parcels[parcel].entries[entry?])
    }

    /// Carries on from whatever the child had accepted before a restart.
    async fn take_stock(&mut self) {
        let (store, habits) = (&self.channel.core.store, self.channel.child.habits);
        let read_all = async || {
            store.read(|db| {
                self.parcels
                    .iter()
                    .map(|parcel| receipts::stored_standing(db, parcel.id))
                    .collect::<Result<Vec<_>>>()
            })
        };
        let mut fresh = Vec::new();
        for (parcel, standing) in store.insist(read_all).await.into_iter().enumerate() {
            match standing {
                Some(Standing { open, undone, .. }) => {
                    self.channel.has_unsynced.set(true);
                    self.open.extend(open.iter().map(|job| {
                        job.with(job.operations.iter().map(|&entry| (parcel, Some(entry))))
                    }));
                    self.undone.extend(
                        undone.into_iter().map(|(entry, undone)| ((parcel, entry), undone)),
                    );
                }
                None => fresh.extend(
                    (0..self.parcels[parcel].entries.len()).map(|entry| (parcel, Some(entry))),
                ),
            }
        }
        if self.is_sync() {
            let is_wanted = match habits.on_sync {
                OnSync::Nothing => false,
                OnSync::Refresh => self.channel.has_unsynced.get(),
                OnSync::Forward => true,
            };
            self.open.clear();
            self.unsent.extend(is_wanted.then(|| vec![(0, None)]));
        } else if habits.separates_actions {
            let having = |action| {
                fresh
                    .iter()
                    .copied()
                    .filter(|&slot| self.entry(slot).is_some_and(|entry| entry.action == action))
                    .collect()
            };
            self.unsent = [Action::Add, Action::Update, Action::Delete].map(having).into();
        } else {
            self.unsent = vec![fresh];
        }
        self.unsent.retain(|group| !group.is_empty());
    }

    async fn send_unsent(&mut self) {
        let groups = std::mem::take(&mut self.unsent);
        let (first, is_sync) = (self.groups_sent, self.is_sync());
        self.groups_sent += groups.len();
        if is_sync {
            self.channel.has_unsynced.set(false);
        }
        for sent in join_all(
            groups.iter().zip(first..).map(|(group, nth)| self.send(group, nth, first > 0)),
        )
        .await
        {
            self.take_receipts(sent);
        }
        self.channel.has_unsynced.set(self.channel.has_unsynced.get() || !is_sync);
        self.is_stored = false;
    }

    async fn send(&self, group: &[Slot], nth: usize, is_repeat: bool) -> Sent {
        let store = &self.channel.core.store;
        let bytes = store.insist(async || self.size_of(group)).await;
        let _room = self.channel.room_for(bytes).await;
        let (mut sent, text) = store.insist(async || self.load(group, bytes)).await;
        // A restart cuts the first group as before, so the child can tell that it has seen it.
        let name = format!("{:016x}.{nth}", self.parcels[0].nonce);
        let observer = self
            .channel
            .core
            .shipper
            .as_ref()
            .map(|_| self.observer(sent.slots.clone(), is_repeat));
        sent.parts =
            self.channel.send(&name, &self.parcels, Records::from_lines(text), observer).await;
        sent
    }

    /// Notes each request that holds any of `slots`.
    fn observer(&self, slots: Vec<Slot>, is_repeat: bool) -> Observer {
        let (post, parcels) = (self.channel.core.store.poster(), self.parcels.clone());
        Observer::new(move |departure| {
            let kind = if is_repeat { Kind::Retried } else { Kind::of(departure) };
            for slots in slots[departure.first as usize..][..departure.records]
                .chunk_by(|one, other| one.0 == other.0)
            {
                let (parcel, places, how) =
                    (parcels[slots[0].0].clone(), slots.to_vec(), departure.to_string());
                post(Box::new(move |change| {
                    let entries =
                        places.iter().filter_map(|(_, place)| parcel.entries.get((*place)?));
                    trail::note_parcel(change, kind, &parcel, Some(&how), entries)
                }));
            }
        })
    }

    /// Judged by the mean length of a line in each block.
    fn size_of(&self, group: &[Slot]) -> Result<usize> {
        self.channel.core.store.read(|db| {
            let size = |slots: &[Slot]| {
                let mean = db.value::<i64>(
                    "SELECT bytes / lines FROM blocks WHERE id = ?",
                    [self.parcels[slots[0].0].block],
                )?;
                Ok(mean.unwrap_or(0) as usize * slots.len())
            };
            group.chunk_by(|one, other| one.0 == other.0).map(size).sum()
        })
    }

    fn load(&self, group: &[Slot], bytes: usize) -> Result<(Sent, Vec<u8>)> {
        let Channel { core, child, .. } = self.channel;
        let (mut sent, mut text) = (Sent::default(), Vec::with_capacity(bytes * 9 / 8));
        for slots in group.chunk_by(|one, other| one.0 == other.0) {
            let Some(block) = self.parcels[slots[0].0].block else {
                return Ok((Sent { slots: slots.into(), ..sent }, SYNC_RECORD.into()));
            };
            let records = match core.store.read(|db| core.store.payloads.load(db, block)) {
                Err(HubError::Damaged(why)) => {
                    // A cancel frees a block too, and then nobody hears of these.
                    if core.store.read(|db| {
                        Ok(db.finds("SELECT 1 FROM parcels WHERE block = ?", [block])?)
                    })? {
                        tracing::error!(event = "damaged", "{why}");
                    }
                    sent.refused.extend(slots.iter().map(|&slot| (slot, why.clone())));
                    continue;
                }
                records => records?,
            };
            let lines: Vec<_> = records.iter().collect();
            for (&slot, entry) in slots.iter().filter_map(|slot| Some((slot, self.entry(*slot)?))) {
                let line = entry.text(&lines, &core.plan.reference_field);
                if let Some(Err(why)) = child.api.as_ref().map(|api| api.index.check(&line)) {
                    sent.refused.push((slot, why));
                } else {
                    text.extend_from_slice(&line);
                    text.push(b'\n');
                    sent.slots.push(slot);
                }
            }
        }
        Ok((sent, text))
    }

    fn take_receipts(&mut self, Sent { slots, parts, mut refused }: Sent) {
        let (is_polled, mut again) = (self.channel.core.polling || self.is_sync(), Vec::new());
        for Part { first, records, result } in parts {
            let slots = &slots[first as usize..][..records.len()];
            let receipt = self.channel.receipt_in(result);
            refused.extend(receipt.refused.into_iter().map(|(place, why)| (slots[place], why)));
            again.extend(receipt.again.into_iter().map(|place| slots[place]));
            if let Some(ticket) = receipt.ticket {
                self.child_job = Some(ticket.id.clone());
                self.open.extend(is_polled.then(|| ChildJob {
                    ticket,
                    status: JobStatus::Queued,
                    operations: slots.into(),
                    size: slots.len(),
                }));
            }
        }
        self.undone.extend(refused.into_iter().map(|(slot, why)| (slot, Undone::failed(why))));
        self.unsent.extend((!again.is_empty()).then_some(again));
    }

    async fn poll_open(&mut self) {
        let open = std::mem::take(&mut self.open);
        let answers = join_all(open.iter().map(|job| self.channel.poll(&job.ticket))).await;
        for (job, progress) in open.into_iter().zip(answers) {
            let status = progress.as_ref().map_or(job.status, |progress| progress.status);
            self.is_stored &= status == job.status;
            match progress {
                Some(_) if status == JobStatus::Finished => {}
                Some(progress) if status.is_permanent() => self.ended_badly(job, progress),
                _ => self.open.push(ChildJob { status, ..job }),
            }
        }
    }

    fn ended_badly(
        &mut self,
        ChildJob { operations, size, .. }: ChildJob<Slot>,
        Progress { status, error, blame }: Progress,
    ) {
        match blame {
            // The child has said so only after accepting them, which is too late for the pool.
            Blame::OneUnnamed if size > 1 => {
                return self
                    .unsent
                    .extend(operations.chunks(operations.len().div_ceil(2)).map(Vec::from));
            }
            Blame::Named(named) => {
                let mut reasons: foldhash::HashMap<_, _> =
                    named.into_iter().map(|(reference, why)| (hash(&reference), why)).collect();
                let reason_for = |&slot: &Slot| {
                    Some((
                        slot,
                        Undone {
                            status,
                            error: reasons.remove(&self.entry(slot)?.reference_hash)?,
                        },
                    ))
                };
                let undone: Vec<_> = operations.iter().filter_map(reason_for).collect();
                // Any other reference is of an aggregate, which any of these may have gone into.
                if reasons.is_empty() {
                    return self.undone.extend(undone);
                }
            }
            Blame::OneUnnamed | Blame::All => {}
        }
        self.undone.extend(
            operations.into_iter().map(|slot| (slot, Undone { status, error: error.clone() })),
        );
    }

    async fn store(&mut self) {
        let is_final = self.open.is_empty();
        let mut standings: Vec<_> = self
            .parcels
            .iter()
            .map(|parcel| {
                (
                    parcel.clone(),
                    Standing { child_job: self.child_job.clone(), ..Standing::default() },
                )
            })
            .collect();
        for job in &self.open {
            for slots in job.operations.chunk_by(|one, other| one.0 == other.0) {
                standings[slots[0].0].1.open.push(job.with(slots.iter().filter_map(|slot| slot.1)));
            }
        }
        for ((parcel, entry), undone) in &self.undone {
            standings[*parcel].1.undone.push((*entry, undone.clone()));
        }
        if let Some((_, Undone { error, .. })) = self.undone.first().filter(|_| is_final) {
            let rejected = self.undone.len();
            tracing::warn!(
                event = "rejected",
                rejected,
                "{rejected} did not arrive, the first because: {}",
                error.escape_debug()
            );
        }
        let (core, standings) = (self.channel.core, Arc::new(standings));
        let write = || {
            let (plan, standings) = (core.plan.clone(), standings.clone());
            core.store.write(move |change| {
                standings.iter().try_for_each(|(parcel, standing)| {
                    receipts::record(change, &plan, parcel, standing, is_final)
                })
            })
        };
        core.store.insist(write).await;
        self.is_stored = true;
    }
}

impl<T> ChildJob<T> {
    fn with<U>(&self, operations: impl Iterator<Item = U>) -> ChildJob<U> {
        ChildJob {
            ticket: self.ticket.clone(),
            status: self.status,
            operations: operations.collect(),
            size: self.size,
        }
    }
}
