//! Moves the inbox along: blocks are prepared side by side, and admitted strictly in order.
//! Consolidated ones wait in between, for the `commit` conditions.

use std::time::Duration;

use foldhash::HashSet;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{oneshot, watch};

use super::Core;
use super::admit::admit;
use super::error::Result;
use super::prepare::{ArrivalId, Fate, Prepared};
use super::routing::hash;
use crate::records::Action;

/// The memory for blocks between being read and being admitted.
const MOST_WEIGHT: usize = 20 << 20;
/// Each has a lane of its own at the transform.
const MOST_PREPARING: usize = 256;

/// `cancels` changes when a block that may be in hand has been taken out of the inbox.
pub(super) async fn run(core: &Core, mut cancels: watch::Receiver<()>) {
    loop {
        tokio::select! {
            Err(error) = sort(core) => core.store.back_off(&error).await,
            Ok(()) = cancels.changed() => {}
        }
    }
}

/// Keeps nothing that the inbox does not, so it can be dropped and begun again at any point.
async fn sort(core: &Core) -> Result<std::convert::Infallible> {
    let mut commits = core.store.commits();
    let mut preparing = FuturesOrdered::new();
    let mut held = Held::default();
    let mut leaving = FuturesOrdered::new();
    let mut writing = FuturesOrdered::new();
    let mut last = ArrivalId::default();
    let mut weight = 0;
    loop {
        while weight < MOST_WEIGHT
            && preparing.len() < MOST_PREPARING
            && let Some(arrival) = core.store.read(|db| core.next_arrival(db, last))?
        {
            last = arrival.id;
            weight += arrival.weight;
            preparing.push_back(core.prepare(arrival));
        }
        let time_left = held.time_left(core);
        if time_left.is_some_and(|left| left.is_zero() || held.weight >= MOST_WEIGHT) {
            let plan = core.plan.clone();
            let Held { blocks, weight, .. } = std::mem::take(&mut held);
            let (taken, is_taken) = oneshot::channel::<()>();
            writing.push_back(core.store.write(move |change| {
                let _taken = taken;
                blocks.into_iter().try_for_each(|block| admit(change, &plan, block))
            }));
            // Their memory is free before they are committed, so more can join their transaction.
            leaving.push_back(is_taken.map(move |_| weight));
            continue;
        }
        tokio::select! {
            biased;
            Some(written) = writing.next() => written?,
            Some(freed) = leaving.next() => weight -= freed,
            Some(prepared) = preparing.next() => held.add(core, prepared?)?,
            Ok(()) = commits.changed() => {}
            () = tokio::time::sleep(time_left.unwrap_or(Duration::MAX)) => {}
        }
    }
}

/// Prepared blocks that wait to be committed together.
#[derive(Default)]
struct Held {
    blocks: Vec<Prepared>,
    weight: usize,
    documents: u64,
    /// The hashes of the references that they will store.
    added: HashSet<u64>,
    /// Something in them is not consolidated, and so has no reason to wait.
    is_urgent: bool,
}

impl Held {
    fn time_left(&self, core: &Core) -> Option<Duration> {
        let age = self.blocks.first()?.arrival.received.elapsed();
        Some(match &core.plan.rules {
            Some(rules) if !self.is_urgent => rules.commit.time_left(self.documents, age),
            _ => Duration::ZERO,
        })
    }

    fn add(&mut self, core: &Core, prepared: Prepared) -> Result<()> {
        self.is_urgent |= !prepared.arrival.is_consolidated || prepared.steps.is_empty();
        self.weight += prepared.arrival.weight;
        self.documents += prepared.steps.len() as u64;
        self.blocks.push(prepared);
        if self.time_left(core).is_some_and(|left| left.is_zero()) {
            return Ok(());
        }
        core.store.read(|db| {
            let Some(graph) = core.plan.graph(db) else { return Ok(()) };
            for (operation, fate) in self.blocks.last().iter().flat_map(|latest| &latest.steps) {
                let reference = &operation.reference;
                match fate {
                    Fate::Store(_) => drop(self.added.insert(hash(reference))),
                    Fate::ByReference if operation.action == Action::Add => self.is_urgent = true,
                    Fate::ByReference => {
                        self.is_urgent |= !self.added.contains(&hash(reference))
                            && graph.find(reference)?.is_none()
                    }
                    Fate::Reject(..) => {}
                }
            }
            Ok(())
        })
    }
}
