//! Empties one child's queue. It knows nothing of other children, so a dead one delays no other.
//!
//! A parcel leaves the `window` only once its settlement is durable. So a child never has two
//! unsettled operations on one reference, and a restart repeats only the latest.

mod channel;
mod receipts;
mod sending;
mod shipment;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkrelay_actors::Records;
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::channel::Channel;
use self::shipment::Shipment;
use self::window::Window;
use super::Core;
use super::children::Child;
use super::error::Result;
use super::parcels::{Parcel, ParcelId};
use super::payloads::MOST_BLOCK_LINES;
use super::store::lock;
use crate::protocol::index::SYNC_RECORD;
use crate::sql::Sql;

/// Where jobs can share requests, this many shipments are out at once and the rest gather behind.
const MOST_MIXED_SHIPMENTS: usize = 8;
/// A parcel with this many operations is worth a shipment of its own.
const LARGE_PARCEL: usize = MOST_BLOCK_LINES / 10;
/// How long a stopping hub waits for the requests that it has out.
const LAST_ANSWER_TIME: Duration = Duration::from_secs(5);
const STOPPING_TICK: Duration = Duration::from_millis(25);

/// Someone who waits until every copy of this has been dropped.
pub(super) type Asker = std::sync::mpsc::Sender<()>;

pub(super) enum Order {
    /// These parcels have left the queue.
    Drop(Vec<ParcelId>, Asker),
    Poll(Vec<ParcelId>, Asker),
    Stop,
}

struct Courier<'a> {
    channel: &'a Channel<'a>,
    window: Window,
    /// By their first parcel.
    shipments: BTreeMap<ParcelId, Shipping>,
    /// Each gives the shipment that it has ended, if it has.
    running: FuturesUnordered<LocalBoxFuture<'a, Option<ParcelId>>>,
}

struct Shipping {
    parcels: Vec<ParcelId>,
    abort: AbortHandle,
    askers: UnboundedSender<Asker>,
}

pub(super) async fn run(core: &Core, child: &Child, mut orders: UnboundedReceiver<Order>) {
    let channel = Channel::new(core, child);
    let mut commits = core.store.commits();
    let mut courier = Courier {
        channel: &channel,
        window: Window::default(),
        shipments: BTreeMap::new(),
        running: FuturesUnordered::new(),
    };
    loop {
        if let Err(error) = courier.look_at_the_queue() {
            core.store.back_off(&error).await;
            commits.mark_changed();
        }
        courier.ship();
        tokio::select! {
            biased;
            order = orders.recv() => match order {
                Some(Order::Drop(parcels, _asker)) => courier.drop_parcels(&parcels),
                Some(Order::Poll(parcels, asker)) => courier.poll(&parcels, &asker),
                Some(Order::Stop) | None => return courier.hear_last_answers().await,
            },
            Some(ended) = courier.running.next() => courier.ended(ended),
            Ok(()) = commits.changed() => {}
        }
    }
}

impl Courier<'_> {
    fn look_at_the_queue(&mut self) -> Result<()> {
        let Channel { core, child, has_unsynced, .. } = self.channel;
        let any_sync = "SELECT 1 FROM parcels WHERE block IS NULL AND child = ?
                        UNION ALL SELECT 1 FROM syncs";
        let is_sync_waiting = core.store.read(|db| {
            while self.window.has_room()
                && let Some(parcel) = Parcel::next_for(db, child.id, self.window.last)?
            {
                self.window.add(parcel);
            }
            Ok(child.habits.is_a_hub() && db.finds(any_sync, [child.id])?)
        })?;
        // A hub may be sitting on what it has accepted, and our sync is queued behind just that.
        if is_sync_waiting && !self.shipments.is_empty() && has_unsynced.take() {
            let channel = self.channel;
            let name = format!("hurry-{:016x}", fastrand::u64(..));
            self.running.push(Box::pin(async move {
                channel.send(&name, &[], Records::from_lines(SYNC_RECORD), None).await;
                None
            }));
        }
        Ok(())
    }

    fn ship(&mut self) {
        let mixes_jobs = self.channel.child.habits.mixes_jobs;
        let mut ready = self.window.ready().into_iter().peekable();
        while (!mixes_jobs || self.shipments.len() < MOST_MIXED_SHIPMENTS)
            && let Some(first) = ready.next()
        {
            let takes_others = mixes_jobs && first.block.is_some();
            let mut operations = first.entries.len();
            let mut fits = |next: &Arc<Parcel>| {
                operations += next.entries.len();
                operations <= MOST_BLOCK_LINES && next.entries.len() < LARGE_PARCEL
            };
            let mut parcels = vec![first];
            while takes_others && let Some(next) = ready.next_if(&mut fits) {
                parcels.push(next);
            }
            self.start(parcels);
        }
    }

    fn start(&mut self, parcels: Vec<Arc<Parcel>>) {
        let ids: Vec<_> = parcels.iter().map(|parcel| parcel.id).collect();
        ids.iter().for_each(|&id| self.window.shipped(id));
        let first = ids[0];
        let (askers, asking) = mpsc::unbounded_channel();
        let (shipment, abort) = abortable(Shipment::new(self.channel, parcels).see_through(asking));
        self.running.push(shipment.map(move |ending| ending.ok().map(|()| first)).boxed_local());
        self.shipments.insert(first, Shipping { parcels: ids, abort, askers });
    }

    fn ended(&mut self, shipment: Option<ParcelId>) {
        if let Some(shipping) = shipment.and_then(|first| self.shipments.remove(&first)) {
            shipping.parcels.into_iter().for_each(|parcel| self.window.remove(parcel));
        }
    }

    /// `parcels` are in order.
    fn drop_parcels(&mut self, parcels: &[ParcelId]) {
        self.shipments.retain(|_, shipping| {
            let is_affected = shipping.has_any_of(parcels);
            if is_affected {
                shipping.abort.abort();
                shipping.parcels.iter().for_each(|&parcel| self.window.returned(parcel));
            }
            !is_affected
        });
        parcels.iter().for_each(|&parcel| self.window.cancelled(parcel));
        if let Some(api) = &self.channel.child.api {
            // It may have been about a job that is no longer polled.
            *lock(&api.poll_error) = None;
        }
    }

    fn poll(&self, parcels: &[ParcelId], asker: &Asker) {
        for shipping in self.shipments.values().filter(|shipping| shipping.has_any_of(parcels)) {
            let _ = shipping.askers.send(asker.clone());
        }
    }

    /// What is left unanswered is sent again after the next start.
    async fn hear_last_answers(mut self) {
        let started = Instant::now();
        let mut quiet_ticks = 0;
        while quiet_ticks < 2 && !self.running.is_empty() && started.elapsed() < LAST_ANSWER_TIME {
            let _ = tokio::time::timeout(STOPPING_TICK, self.running.by_ref().count()).await;
            let is_quiet =
                self.channel.child.pool.status().servers.iter().all(|server| server.in_flight == 0);
            quiet_ticks = if is_quiet { quiet_ticks + 1 } else { 0 };
        }
    }
}

impl Shipping {
    fn has_any_of(&self, sorted: &[ParcelId]) -> bool {
        self.parcels.iter().any(|parcel| sorted.binary_search(parcel).is_ok())
    }
}
