//! The front of a child's queue, and which of its parcels may go. A parcel waits for every earlier
//! one that shares a reference with it, and for no other. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::hub::parcels::{Parcel, ParcelId};

const MOST_PARCELS: usize = 1024;
const MOST_OPERATIONS: usize = 200_000;

#[derive(Default)]
pub(super) struct Window {
    /// The last parcel that has entered.
    pub last: ParcelId,
    held: BTreeMap<ParcelId, Held>,
    /// For each reference's hash, the last parcel here that has it.
    latest: HashMap<u64, ParcelId>,
    operations: usize,
}

struct Held {
    parcel: Arc<Parcel>,
    /// The earlier parcels that it waits for.
    after: Vec<ParcelId>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Waiting,
    Shipped,
    /// It stays until those before it have left, since those after it wait only for it.
    Cancelled,
}

impl Window {
    pub fn has_room(&self) -> bool {
        self.held.len() < MOST_PARCELS && self.operations < MOST_OPERATIONS
    }

    pub fn add(&mut self, parcel: Parcel) {
        let earlier = parcel
            .entries
            .iter()
            .filter_map(|entry| self.latest.insert(entry.reference_hash, parcel.id));
        let mut after: Vec<_> = earlier.filter(|&id| id != parcel.id).collect();
        after.sort_unstable();
        after.dedup();
        self.last = parcel.id;
        self.operations += parcel.entries.len();
        self.held
            .insert(parcel.id, Held { parcel: Arc::new(parcel), after, state: State::Waiting });
    }

    /// The parcels that may go now, oldest first. A sync may go once it is the oldest of all.
    pub fn ready(&mut self) -> Vec<Arc<Parcel>> {
        let mut ready = Vec::new();
        for id in self.held.keys().copied().collect::<Vec<_>>() {
            let Held { parcel, after, state } = &self.held[&id];
            if *state == State::Shipped
                || after.iter().any(|earlier| self.held.contains_key(earlier))
            {
                continue;
            }
            if *state == State::Cancelled {
                self.remove(id);
            } else if parcel.block.is_some() || self.held.keys().next() == Some(&id) {
                ready.push(parcel.clone());
            }
        }
        ready
    }

    pub fn shipped(&mut self, id: ParcelId) {
        self.set(id, State::Shipped);
    }

    /// Its shipment was called off, for the sake of another parcel in it.
    pub fn returned(&mut self, id: ParcelId) {
        self.set(id, State::Waiting);
    }

    pub fn cancelled(&mut self, id: ParcelId) {
        self.set(id, State::Cancelled);
    }

    /// Its settlement is durable.
    pub fn remove(&mut self, id: ParcelId) {
        let Some(Held { parcel, .. }) = self.held.remove(&id) else { return };
        self.operations -= parcel.entries.len();
        for entry in &parcel.entries {
            if self.latest.get(&entry.reference_hash) == Some(&id) {
                self.latest.remove(&entry.reference_hash);
            }
        }
    }

    fn set(&mut self, id: ParcelId, state: State) {
        if let Some(held) = self.held.get_mut(&id) {
            held.state = state;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::parcels::{Entry, Role};
    use crate::records::Action;

    /// A parcel for each list of references, numbered from 1. An empty list is a sync.
    fn window(parcels: &[&[u64]]) -> Window {
        let mut window = Window::default();
        for (references, id) in parcels.iter().zip(1..) {
            let entry = |&reference_hash| Entry {
                reference_hash,
                sequence: 0,
                line: 0,
                action: Action::Add,
                role: Role::Plain,
            };
            let block = (!references.is_empty()).then(Default::default);
            window.add(Parcel {
                id: ParcelId(id),
                ..Parcel::new(Default::default(), block, references.iter().map(entry).collect())
            });
        }
        window
    }

    fn ship(window: &mut Window) -> Vec<i64> {
        let ready: Vec<_> = window.ready().iter().map(|parcel| parcel.id.0).collect();
        ready.iter().for_each(|&id| window.shipped(ParcelId(id)));
        ready
    }

    #[test]
    fn a_parcel_waits_only_for_those_that_share_a_reference_and_a_sync_for_all() {
        let mut window = window(&[&[1, 2], &[2, 3], &[4], &[], &[5], &[3]]);
        assert_eq!(ship(&mut window), [1, 3, 5]);
        window.remove(ParcelId(1));
        assert_eq!(ship(&mut window), [2]);
        window.remove(ParcelId(2));
        assert_eq!(ship(&mut window), [6]);
        window.remove(ParcelId(3));
        assert_eq!(ship(&mut window), [4]);
    }

    #[test]
    fn a_cancelled_parcel_lets_nothing_overtake_the_one_before_it() {
        let mut window = window(&[&[1], &[1], &[1]]);
        assert_eq!(ship(&mut window), [1]);
        window.cancelled(ParcelId(2));
        assert!(ship(&mut window).is_empty());
        window.remove(ParcelId(1));
        assert_eq!(ship(&mut window), [3]);
    }
}
