//! The way to one child: lines go through its pool, and its jobs are polled. Every retry of a
//! request is the pool's.

use std::cell::Cell;
use std::sync::Arc;

use chunkrelay_actors::{LaneOptions, Observer, Outdates, Part, Records, Rejection, Reply};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::hub::Core;
use crate::hub::children::Child;
use crate::hub::parcels::Parcel;
use crate::hub::routing::hash;
use crate::hub::store::lock;
use crate::protocol::index::{Progress, Receipt, Ticket};
use crate::records::Document;

/// The most text that is in memory on its way to one child.
const MOST_SENDING_BYTES: usize = 16 << 20;

pub(super) struct Channel<'a> {
    pub core: &'a Core,
    pub child: &'a Child,
    /// Whether the child has been given anything since it was last told to sync.
    pub has_unsynced: Cell<bool>,
    room: Semaphore,
}

impl<'a> Channel<'a> {
    pub fn new(core: &'a Core, child: &'a Child) -> Self {
        Self {
            core,
            child,
            has_unsynced: Cell::default(),
            room: Semaphore::new(MOST_SENDING_BYTES),
        }
    }

    pub async fn room_for(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.room.acquire_many(bytes.min(MOST_SENDING_BYTES) as u32).await.ok()
    }

    /// Sends `records`, which are from `parcels`. `name` tells this sending from any other of the
    /// hub's to this child. It never ends if the hub is stopping.
    pub async fn send(
        &self,
        name: &str,
        parcels: &[Arc<Parcel>],
        records: Records,
        observer: Option<Observer>,
    ) -> Vec<Part> {
        let batch = parcels.first().and_then(|parcel| parcel.batch.as_deref());
        let lane = LaneOptions {
            name: format!("{}-{}-{name}", self.core.plan.id, self.child.id.0),
            tag: if self.child.habits.mixes_jobs { None } else { batch.map(Into::into) },
            outdates: Some(self.outdates(parcels.to_vec())),
            observer,
            ..LaneOptions::default()
        };
        match self.child.pool.process(lane, records).await {
            Ok(parts) => parts,
            Err(_) => std::future::pending().await,
        }
    }

    /// Keeps the pool from testing a server with an earlier operation on a reference in `parcels`.
    fn outdates(&self, parcels: Vec<Arc<Parcel>>) -> Outdates {
        let plan = self.core.plan.clone();
        Outdates::new(move |record| {
            let Ok(document) = Document::parse(record, &plan.reference_field) else { return false };
            let reference_hash = hash(&document.reference);
            let mut entries = parcels.iter().flat_map(|parcel| &parcel.entries);
            entries.any(|entry| entry.reference_hash == reference_hash)
        })
    }

    /// What the child did with one part of a sending, with no secret in its reasons.
    pub fn receipt_in(&self, result: Result<Reply, Rejection>) -> Receipt {
        let mut receipt = match result {
            Ok(reply) => Receipt::in_reply(&reply),
            Err(rejection) => {
                let refused = vec![(0, rejection.failure.message)];
                return Receipt { refused, ..Receipt::default() };
            }
        };
        if let Some(api) = &self.child.api {
            for (_, why) in &mut receipt.refused {
                *why = api.poller.quote(std::mem::take(why));
            }
        }
        receipt
    }

    /// `None` if the child cannot tell just now.
    pub async fn poll(&self, ticket: &Ticket) -> Option<Progress> {
        let api = self.child.api.as_ref()?;
        let progress = api.poller.progress(ticket).await;
        let error = progress
            .as_ref()
            .err()
            .map(|failure| format!("its job {} cannot be polled: {failure}", ticket.id));
        let was_well = std::mem::replace(&mut *lock(&api.poll_error), error.clone()).is_none();
        if was_well && let Some(error) = error {
            tracing::warn!(event = "poll_failed", "{error}");
        }
        progress.ok()
    }
}
