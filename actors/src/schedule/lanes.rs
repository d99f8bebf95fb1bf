//! Records arrive, are cut into chunks, settle in any order and leave in order, within the memory
//! that replies may take. It knows nothing of failures.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::chunk::{Chunk, ChunkKey};
use super::{Command, LaneId, Moment, Schedule};
use crate::{LaneOptions, Part, PoolError, Records, Rejection, Reply, ServerNumber};

/// How long a chunk of a set size waits for a slow input to fill it.
const LINGER: Duration = Duration::from_millis(250);
/// Running far ahead of a slow reader gains nothing, and leaves it cold memory to read. So unread
/// replies get only one part in this many of the window, or what one round of chunks brings back.
const UNREAD_SHARE: usize = 4;

#[derive(Debug, PartialEq)]
enum Intake {
    Open,
    Ended,
    /// The pool is draining, and records were left out.
    CutShort,
}

#[derive(Debug)]
struct Lane {
    name: String,
    tag: Option<Arc<str>>,
    /// Whether its records change what a server holds.
    is_ordered: bool,
    intake: Intake,
    uncut: Records,
    /// Since when the oldest uncut record has waited, or since the last cut if that is later.
    uncut_since: Moment,
    next_to_cut: u64,
    next_to_deliver: u64,
    settled: BTreeMap<u64, Part>,
    /// Reserved for replies to come, and taken by those that the reader has not finished with.
    reply_bytes: usize,
    /// The part of that which is only waiting for the reader.
    unread_bytes: usize,
}

/// The chunk that a server could use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub records: usize,
    pub bytes: usize,
    /// Wait a little for that many records, rather than take what there is.
    pub waits_to_fill: bool,
    /// How many chunks the pool runs at once. Their replies often arrive together.
    pub slots: usize,
}

/// What could be cut now.
pub(super) enum Supply {
    Ready { lane: LaneId, records: usize },
    FillingUntil(Moment),
    Nothing,
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    open: BTreeMap<LaneId, Lane>,
    /// The lanes with uncut records, in the order of their turns.
    turns: VecDeque<LaneId>,
    is_draining: bool,
    reply_bytes: usize,
    /// Reply bytes for each byte sent: it rises at once and falls slowly.
    expansion: Option<f64>,
    chunks_cut: u64,
    pub records_cut: u64,
    pub records_unsettled: usize,
}

impl Lanes {
    pub fn add(&mut self, id: LaneId, records: Records, now: Moment) {
        let Some(lane) = self.open.get_mut(&id) else { return };
        if lane.intake != Intake::Open || records.is_empty() {
            return;
        }
        if lane.uncut.is_empty() {
            lane.uncut_since = now;
            self.turns.push_back(id);
        }
        self.records_unsettled += records.len();
        lane.uncut.append(records);
    }

    pub fn release(&mut self, id: LaneId, bytes: usize) {
        if let Some(lane) = self.open.get_mut(&id) {
            lane.reply_bytes -= bytes;
            lane.unread_bytes -= bytes;
            self.reply_bytes -= bytes;
        }
    }

    pub fn name(&self, id: LaneId) -> &str {
        self.open.get(&id).map_or("", |lane| &lane.name)
    }

    pub fn tag(&self, id: LaneId) -> Option<Arc<str>> {
        self.open.get(&id)?.tag.clone()
    }

    pub fn any_name(&self) -> &str {
        self.open.values().next().map_or("", |lane| &lane.name)
    }

    pub fn uncut(&self) -> impl Iterator<Item = &Records> {
        self.open.values().map(|lane| &lane.uncut)
    }

    pub fn has_uncut(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn any_is_open(&self) -> bool {
        self.open.values().any(|lane| lane.intake == Intake::Open)
    }

    pub fn is_oldest(&self, key: ChunkKey) -> bool {
        self.open.get(&key.lane).is_some_and(|lane| lane.next_to_deliver == key.first)
    }

    /// The input whose replies would fill `window_bytes`, or that much if replies are smaller.
    pub fn input_for(&self, window_bytes: usize) -> usize {
        (window_bytes as f64 / self.expansion.unwrap_or(1.0).max(1.0)) as usize
    }

    fn reserve_for(&self, bytes: usize) -> usize {
        (bytes as f64 * self.expansion.unwrap_or(1.0)) as usize
    }

    pub fn supply(&self, wanted: Wanted, window_bytes: usize, now: Moment) -> Supply {
        let mut supply = Supply::Nothing;
        for (&id, lane) in self.turns.iter().filter_map(|id| self.open.get_key_value(id)) {
            let (records, bytes) = lane.uncut.fitting(wanted.records, wanted.bytes);
            let is_short = records < wanted.records && records == lane.uncut.len();
            let flush_at = lane.uncut_since + LINGER;
            // A lane that holds nothing may always proceed, or a large chunk would never leave.
            let has_room = self.reply_bytes + self.reserve_for(bytes) <= window_bytes
                || (lane.reply_bytes == 0 && lane.next_to_cut == lane.next_to_deliver);
            let round_bytes = self.reserve_for(bytes).saturating_mul(wanted.slots);
            if wanted.waits_to_fill && is_short && lane.intake == Intake::Open && now < flush_at {
                if matches!(supply, Supply::Nothing) {
                    supply = Supply::FillingUntil(flush_at);
                }
            } else if has_room && lane.unread_bytes <= round_bytes.max(window_bytes / UNREAD_SHARE)
            {
                return Supply::Ready { lane: id, records };
            }
        }
        supply
    }

    pub fn cut(
        &mut self,
        id: LaneId,
        count: usize,
        to: ServerNumber,
        now: Moment,
    ) -> Option<Chunk> {
        let records = self.open.get_mut(&id)?.uncut.take_front(count);
        let reserved_bytes = self.reserve_for(records.byte_len());
        let lane = self.open.get_mut(&id)?;
        let key = ChunkKey { lane: id, first: lane.next_to_cut };
        lane.next_to_cut += count as u64;
        lane.uncut_since = now;
        lane.reply_bytes += reserved_bytes;
        self.reply_bytes += reserved_bytes;
        self.turns.remove(self.turns.iter().position(|&turn| turn == id)?);
        if !lane.uncut.is_empty() {
            self.turns.push_back(id);
        }
        self.chunks_cut += 1;
        self.records_cut += count as u64;
        Some(Chunk { reserved_bytes, ..Chunk::new(key, self.chunks_cut, records, to) })
    }

    pub fn measure(&mut self, sent: &Records, reply: &Reply) {
        let seen = reply.text.len() as f64 / sent.byte_len() as f64;
        self.expansion = Some(self.expansion.map_or(seen, |old| seen.max(0.9 * old + 0.1 * seen)));
    }

    fn discard_uncut(&mut self, id: LaneId) {
        let Some(lane) = self.open.get_mut(&id) else { return };
        if lane.intake == Intake::Open || !lane.uncut.is_empty() {
            lane.intake = Intake::CutShort;
        }
        if !lane.uncut.is_empty() {
            self.records_unsettled -= std::mem::take(&mut lane.uncut).len();
            self.turns.retain(|&turn| turn != id);
        }
    }
}

impl Schedule {
    pub(super) fn open_lane(&mut self, id: LaneId, options: LaneOptions) {
        if let Some(record) = options.known_good.filter(|record| !record.is_empty()) {
            self.controls.learn(&record);
        }
        if let Some(outdates) = &options.outdates {
            self.retire_stale_controls(outdates);
        }
        let lane = Lane {
            name: options.name,
            tag: options.tag,
            is_ordered: options.outdates.is_some(),
            intake: if self.lanes.is_draining { Intake::CutShort } else { Intake::Open },
            uncut: Records::default(),
            uncut_since: self.now,
            next_to_cut: options.first,
            next_to_deliver: options.first,
            settled: BTreeMap::new(),
            reply_bytes: 0,
            unread_bytes: 0,
        };
        self.lanes.open.insert(id, lane);
        self.deliver(id);
    }

    pub(super) fn end_input(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.open.get_mut(&id)
            && lane.intake == Intake::Open
        {
            lane.intake = Intake::Ended;
            self.deliver(id);
        }
    }

    pub(super) fn drain(&mut self) {
        self.lanes.is_draining = true;
        for id in self.lane_ids() {
            self.lanes.discard_uncut(id);
            self.deliver(id);
        }
    }

    /// Takes a chunk's final result, and passes on whatever is now next in order.
    pub(super) fn settle(&mut self, chunk: Chunk, result: Result<Reply, Rejection>) {
        let ChunkKey { lane: id, first } = chunk.key;
        let part = Part { first, records: chunk.records, result };
        self.overdue.remove(&chunk.key);
        self.lanes.records_unsettled -= part.records.len();
        let Some(lane) = self.lanes.open.get_mut(&id) else { return };
        let weight = part.reply_weight();
        lane.reply_bytes = lane.reply_bytes + weight - chunk.reserved_bytes;
        self.lanes.reply_bytes = self.lanes.reply_bytes + weight - chunk.reserved_bytes;
        lane.settled.insert(first, part);
        self.deliver(id);
    }

    fn deliver(&mut self, id: LaneId) {
        let Some(lane) = self.lanes.open.get_mut(&id) else { return };
        while let Some(part) = lane.settled.remove(&lane.next_to_deliver) {
            lane.next_to_deliver += part.records.len() as u64;
            lane.unread_bytes += part.reply_weight();
            self.commands.push(Command::Deliver { lane: id, part });
        }
        if lane.next_to_deliver == lane.next_to_cut && lane.uncut.is_empty() {
            match lane.intake {
                Intake::Open => {}
                Intake::Ended => self.end_lane(id, Ok(())),
                Intake::CutShort => self.end_lane(id, Err(PoolError::ShutDown)),
            }
        }
    }

    pub(super) fn end_lane(&mut self, id: LaneId, result: Result<(), PoolError>) {
        self.lanes.discard_uncut(id);
        let Some(lane) = self.lanes.open.remove(&id) else { return };
        self.lanes.reply_bytes -= lane.reply_bytes;
        let whole_lane = ChunkKey { lane: id, first: 0 }..=ChunkKey { lane: id, first: u64::MAX };
        let keys: Vec<_> = self.chunks.range(whole_lane).map(|(&key, _)| key).collect();
        for key in keys {
            self.waiting.remove(&key);
            self.overdue.remove(&key);
            let Some(chunk) = self.chunks.remove(&key) else { continue };
            self.lanes.records_unsettled -= chunk.records.len();
            for attempt in chunk.live {
                if lane.is_ordered {
                    // It may still land, so a later lane must be able to wait for it.
                    self.stop_waiting_for(attempt);
                } else {
                    self.cancel(attempt);
                }
            }
        }
        self.commands.push(Command::EndLane { lane: id, result });
    }

    /// Fails the lanes that have work waiting. The pool lives on, for others and for later ones.
    pub(super) fn give_up(&mut self, error: &PoolError) {
        for id in self.lane_ids() {
            let lane = &self.lanes.open[&id];
            if lane.next_to_deliver < lane.next_to_cut || !lane.uncut.is_empty() {
                self.end_lane(id, Err(error.clone()));
            }
        }
    }

    fn lane_ids(&self) -> Vec<LaneId> {
        self.lanes.open.keys().copied().collect()
    }
}
