//! Sees some parcels through to the end: sends them, follows the child's jobs, sends again only what
//! has to be, and stores how they ended.

use std::sync::Arc;
use std::time::Instant;

use chunkrelay_actors::Part;
use futures_util::future::join_all;
use tokio::sync::mpsc::UnboundedReceiver;

use super::Asker;
use super::channel::Channel;
use super::receipts::{self, ChildJob, Standing, Undone};
use super::sending::{Sending, Sent, Slot, by_parcel};
use crate::hub::error::Result;
use crate::hub::parcels::Parcel;
use crate::hub::routing::hash;
use crate::protocol::index::{Blame, OnSync, Progress};
use crate::protocol::{JobStatus, poll_pause};
use crate::records::Action;

pub(super) struct Shipment<'a> {
    channel: &'a Channel<'a>,
    parcels: Vec<Arc<Parcel>>,
    /// Each group is sent apart from the others.
    unsent: Vec<Vec<Slot>>,
    open: Vec<ChildJob<Slot>>,
    undone: Vec<(Slot, Undone)>,
    /// The id of the child's latest job.
    child_job: Option<String>,
    groups_sent: usize,
    /// Whether the store knows all that the child has said.
    is_stored: bool,
}

impl<'a> Shipment<'a> {
    pub fn new(channel: &'a Channel<'a>, parcels: Vec<Arc<Parcel>>) -> Self {
        Self {
            channel,
            parcels,
            unsent: Vec::new(),
            open: Vec::new(),
            undone: Vec::new(),
            child_job: None,
            groups_sent: 0,
            is_stored: true,
        }
    }

    /// Whoever is in `askers` has the child polled at once, and is let go when the answer is stored.
    pub async fn see_through(mut self, mut askers: UnboundedReceiver<Asker>) {
        let fresh = self.take_stock().await;
        self.unsent = self.first_groups(fresh);
        let mut accepted_at = Instant::now();
        let mut asking = Vec::new();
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
            let pause = poll_pause(accepted_at.elapsed());
            let _ = tokio::time::timeout(pause, askers.recv_many(&mut asking, usize::MAX)).await;
            self.poll_open().await;
        }
    }

    fn is_sync(&self) -> bool {
        self.parcels.iter().any(|parcel| parcel.block.is_none())
    }

    /// Carries on from whatever the child had accepted before a restart. Returns the rest.
    async fn take_stock(&mut self) -> Vec<Slot> {
        let store = &self.channel.core.store;
        let read_all = async || {
            store.read(|db| {
                let standing = |parcel: &Arc<Parcel>| receipts::stored_standing(db, parcel.id);
                self.parcels.iter().map(standing).collect::<Result<Vec<_>>>()
            })
        };
        let mut fresh = Vec::new();
        for (parcel, standing) in store.insist(read_all).await.into_iter().enumerate() {
            let slot_at = |entry| Slot { parcel, entry: Some(entry) };
            let Some(standing) = standing else {
                fresh.extend((0..self.parcels[parcel].entries.len()).map(slot_at));
                continue;
            };
            self.channel.has_unsynced.set(true);
            // A sync is sent again, and so needs none of its old jobs.
            if !self.is_sync() {
                for job in standing.open {
                    self.open.push(job.with(job.operations.iter().copied().map(slot_at)));
                }
            }
            for (entry, undone) in standing.undone {
                self.undone.push((Slot { parcel, entry }, undone));
            }
        }
        fresh
    }

    fn first_groups(&self, fresh: Vec<Slot>) -> Vec<Vec<Slot>> {
        let habits = self.channel.child.habits;
        if self.is_sync() {
            let is_wanted = match habits.on_sync {
                OnSync::Nothing => false,
                OnSync::Refresh => self.channel.has_unsynced.get(),
                OnSync::Forward => true,
            };
            return if is_wanted {
                vec![vec![Slot { parcel: 0, entry: None }]]
            } else {
                Vec::new()
            };
        }
        let mut groups = if habits.separates_actions {
            let action_at = |slot: Slot| slot.entry_in(&self.parcels).map(|entry| entry.action);
            let having = |action| {
                fresh.iter().copied().filter(|&slot| action_at(slot) == Some(action)).collect()
            };
            [Action::Add, Action::Update, Action::Delete].map(having).into()
        } else {
            vec![fresh]
        };
        groups.retain(|group| !group.is_empty());
        groups
    }

    async fn send_unsent(&mut self) {
        let groups = std::mem::take(&mut self.unsent);
        let channel = self.channel;
        if self.is_sync() {
            channel.has_unsynced.set(false);
        }
        let is_repeat = self.groups_sent > 0;
        let sendings = groups.iter().zip(self.groups_sent..).map(|(group, nth)| {
            Sending { channel, parcels: &self.parcels, group, nth, is_repeat }.send()
        });
        for sent in join_all(sendings).await {
            self.take_receipts(sent);
        }
        if !self.is_sync() {
            channel.has_unsynced.set(true);
        }
        self.groups_sent += groups.len();
        self.is_stored = false;
    }

    fn take_receipts(&mut self, Sent { slots, parts, mut refused }: Sent) {
        let is_polled = self.channel.core.polling || self.is_sync();
        let mut again = Vec::new();
        for Part { first, records, result } in parts {
            let slots = &slots[first as usize..][..records.len()];
            let receipt = self.channel.receipt_in(result);
            refused.extend(receipt.refused.into_iter().map(|(place, why)| (slots[place], why)));
            again.extend(receipt.again.into_iter().map(|place| slots[place]));
            let Some(ticket) = receipt.ticket else { continue };
            self.child_job = Some(ticket.id.clone());
            if is_polled {
                self.open.push(ChildJob {
                    ticket,
                    status: JobStatus::Queued,
                    operations: slots.into(),
                    size: slots.len(),
                });
            }
        }
        self.undone.extend(refused.into_iter().map(|(slot, why)| (slot, Undone::failed(why))));
        if !again.is_empty() {
            self.unsent.push(again);
        }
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

    fn ended_badly(&mut self, job: ChildJob<Slot>, Progress { status, error, blame }: Progress) {
        let slots = job.operations;
        let named = match blame {
            // The child has said so only after accepting them, which is too late for the pool.
            Blame::OneUnnamed if job.size > 1 => {
                self.unsent.extend(slots.chunks(slots.len().div_ceil(2)).map(Vec::from));
                return;
            }
            Blame::Named(named) => self.match_up(&slots, named),
            Blame::OneUnnamed | Blame::All => None,
        };
        let all = || slots.iter().map(|&slot| (slot, error.clone())).collect();
        for (slot, error) in named.unwrap_or_else(all) {
            self.undone.push((slot, Undone { status, error }));
        }
    }

    /// Gives each reason to the slot with its reference. `None` if one is left over: that is of an
    /// aggregate, which any of these may have gone into.
    fn match_up(
        &self,
        slots: &[Slot],
        named: Vec<(String, String)>,
    ) -> Option<Vec<(Slot, String)>> {
        let mut reasons: foldhash::HashMap<_, _> =
            named.into_iter().map(|(reference, why)| (hash(&reference), why)).collect();
        let with_reason = |&slot: &Slot| {
            let entry = slot.entry_in(&self.parcels)?;
            Some((slot, reasons.remove(&entry.reference_hash)?))
        };
        let matched = slots.iter().filter_map(with_reason).collect();
        reasons.is_empty().then_some(matched)
    }

    async fn store(&mut self) {
        let is_final = self.open.is_empty();
        if is_final && let Some((_, first)) = self.undone.first() {
            let rejected = self.undone.len();
            tracing::warn!(
                event = "rejected",
                rejected,
                "{rejected} did not arrive, the first because: {}",
                first.error.escape_debug()
            );
        }
        let core = self.channel.core;
        let standings = Arc::new(self.standings());
        let write = || {
            let plan = core.plan.clone();
            let standings = standings.clone();
            core.store.write(move |change| {
                standings.iter().try_for_each(|(parcel, standing)| {
                    receipts::record(change, &plan, parcel, standing, is_final)
                })
            })
        };
        core.store.insist(write).await;
        self.is_stored = true;
    }

    fn standings(&self) -> Vec<(Arc<Parcel>, Standing)> {
        let blank = Standing { child_job: self.child_job.clone(), ..Standing::default() };
        let mut standings = vec![blank; self.parcels.len()];
        for job in &self.open {
            for (parcel, slots) in by_parcel(&job.operations) {
                standings[parcel].open.push(job.with(slots.iter().filter_map(|slot| slot.entry)));
            }
        }
        for (slot, undone) in &self.undone {
            standings[slot.parcel].undone.push((slot.entry, undone.clone()));
        }
        self.parcels.iter().cloned().zip(standings).collect()
    }
}
