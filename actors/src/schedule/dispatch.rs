//! What is sent next, and where: failed chunks first, then copies, then new chunks, then controls.

use std::collections::BTreeSet;
use std::time::Duration;

use super::chunk::{Chunk, ChunkKey};
use super::lanes::{Supply, Wanted};
use super::server::Server;
use super::servers::Group;
use super::{AttemptId, Schedule};
use crate::ServerNumber;
use crate::event::Event;

/// A delay that is not worth leaving a server idle for.
const NEGLIGIBLE_DELAY: Duration = Duration::from_millis(50);
/// Predictions are rough, so another server must be this much sooner to be waited for.
const CLEARLY_SOONER: f64 = 1.25;
/// A server that is passed over for being slow gets another chance between these times.
const SOONEST_CHANCE: Duration = Duration::from_secs(1);
const LATEST_CHANCE: Duration = Duration::from_secs(30);
/// When there is nothing to cut for this many servers, there is taken to be nothing for the rest.
const MOST_SHORTAGES: usize = 8;

/// Why a server with room got no new chunk.
enum Withheld {
    Shortage,
    TooSlow,
}

/// What the waiting chunks need from servers that cannot take them yet.
#[derive(Default)]
pub(super) struct Claims {
    /// A chunk is at the head of their line, so nothing else may take the room.
    pub room: BTreeSet<ServerNumber>,
    /// A suspect record waits for them to finish some other work.
    pub proof: BTreeSet<ServerNumber>,
}

impl Schedule {
    pub(super) fn dispatch(&mut self) {
        let mut claims = Claims::default();
        let mut next = self.waiting.first().copied();
        while let Some(key) = next {
            self.resend(key, &mut claims);
            next = self.waiting.range(ChunkKey { first: key.first + 1, ..key }..).next().copied();
        }
        self.send_copies(&mut claims);
        let changed = self.servers.regroup(self.now);
        if self.stale_attempts.is_empty() {
            while self.send_a_round_of_new_chunks(&claims) {}
            for number in changed {
                let has_worked = self.servers[number].last_success > AttemptId::default();
                if has_worked && self.is_free(number, &claims) {
                    self.servers.note_starved(number);
                }
            }
            self.send_controls(&claims);
        }
    }

    /// Whether `--rate` allows a request now.
    pub(super) fn may_send(&mut self) -> bool {
        self.reached(self.next_request_at)
    }

    /// Whether a chunk that has been out before can go to `server` now. If not, it claims the room.
    pub(super) fn admits(
        &mut self,
        server: ServerNumber,
        alone: bool,
        claims: &mut Claims,
    ) -> bool {
        // A tuned limit is only a guess at the best load, and a failover should not wait on a guess.
        let extra = usize::from(self.config.concurrency.is_none());
        let target = &self.servers[server];
        let has_room = target.has_room(extra) && (!alone || target.wanted_in_flight == 0);
        let is_free = has_room && !claims.room.contains(&server) && !self.needs_control(target);
        let admits = is_free && self.may_send();
        if !admits {
            claims.room.insert(server);
        }
        admits
    }

    fn resend(&mut self, key: ChunkKey, claims: &mut Claims) {
        let Some(chunk) = self.chunks.get(&key) else { return };
        let Chunk { next_server: from, not_before, insists_until, runs_alone, .. } = *chunk;
        let Some(server) = self.first_to_take_work(from, chunk.evidence.is_some()) else { return };
        let awaits_proof = chunk.evidence.as_ref().is_some_and(|evidence| {
            // Proof takes a control, which a pool that sends no copies is slow to send too.
            let is_spared = !self.config.hedge && evidence.is_slight();
            !is_spared && !evidence.repeats_at_once() && !self.vouches(server, evidence)
        });
        if !self.reached(not_before) || (server != from && !self.reached(insists_until)) {
            return;
        }
        if awaits_proof {
            claims.proof.insert(server);
        } else if self.admits(server, runs_alone, claims) {
            self.cut_to_fit(key, server);
            self.waiting.remove(&key);
            self.send_chunk(key, server);
        }
    }

    fn first_to_take_work(&self, from: ServerNumber, needs_proof: bool) -> Option<ServerNumber> {
        let round = self.servers.round_from(from).map(|number| &self.servers[number]);
        // With no record known to be good, a doubted server cannot be cleared soon.
        let mut takers = round.filter(|server| {
            server.takes_work(self.now)
                && (self.controls.has_known_good() || !self.needs_control(server))
        });
        let first = takers.next()?;
        // Nor is one that refuses everything likely to finish the work that would vouch for it.
        if needs_proof
            && first.idle_refusals > 0
            && let Some(better) = takers.find(|server| server.idle_refusals == 0)
        {
            return Some(better.number);
        }
        Some(first.number)
    }

    fn cut_to_fit(&mut self, key: ChunkKey, server: ServerNumber) {
        let fits = self.servers[server].size_cap.limit();
        if self.chunks.get(&key).is_some_and(|chunk| chunk.records.len() > fits)
            && let Some(chunk) = self.chunks.remove(&key)
        {
            for piece in chunk.split(fits) {
                self.enqueue(piece);
            }
        }
    }

    fn is_free(&self, number: ServerNumber, claims: &Claims) -> bool {
        let server = &self.servers[number];
        server.has_room(0)
            && server.takes_work(self.now)
            && !claims.room.contains(&number)
            && !self.needs_control(server)
    }

    /// Gives at most one new chunk to each server with room. Returns whether any was sent.
    fn send_a_round_of_new_chunks(&mut self, claims: &Claims) -> bool {
        let first = self.servers.next_in_turn;
        let mut last = None;
        let mut sent = false;
        let mut shortages = 0;
        while shortages < MOST_SHORTAGES
            && self.lanes.has_uncut()
            && let Some(number) = self.servers.next_in(Group::WithRoom, first, last)
        {
            last = Some(number);
            if !self.is_free(number, claims) {
                continue;
            }
            match self.send_new_chunk(number) {
                Ok(()) => {
                    self.servers.next_in_turn = self.servers.after(number);
                    sent = true;
                }
                Err(Withheld::Shortage) => shortages += 1,
                Err(Withheld::TooSlow) => {}
            }
        }
        sent
    }

    fn send_new_chunk(&mut self, server: ServerNumber) -> Result<(), Withheld> {
        let (lane, records) = match self.supply_for(&self.servers[server]) {
            Supply::Ready { lane, records } => (lane, records),
            Supply::FillingUntil(moment) => {
                self.wake_at(moment);
                return Err(Withheld::Shortage);
            }
            Supply::Nothing => return Err(Withheld::Shortage),
        };
        self.forget_old_slowness(server);
        if self.would_finish_late(&self.servers[server], records) {
            return Err(Withheld::TooSlow);
        }
        if !self.may_send() {
            return Err(Withheld::Shortage);
        }
        let chunk = self.lanes.cut(lane, records, server, self.now).ok_or(Withheld::Shortage)?;
        let key = chunk.key;
        self.chunks.insert(key, chunk);
        self.report(Event::ChunkCut);
        self.send_chunk(key, server);
        Ok(())
    }

    pub(super) fn supply_for(&self, server: &Server) -> Supply {
        let window_bytes = self.config.window_bytes();
        let room = self.lanes.input_for(window_bytes);
        let records = server.tuner.records().min(server.size_cap.limit());
        let slots = self.servers.totals.slots.max(1);
        let wanted = if self.config.chunk_records.is_some() {
            Wanted { records, bytes: room / 2, waits_to_fill: true, slots }
        } else {
            // A tuned chunk leaves enough records and memory for every other slot to have one too.
            let share = if self.config.request_interval.is_zero() { slots } else { 1 };
            let records = records.min(self.lanes.records_unsettled.div_ceil(share)).max(1);
            let bytes = room / slots.saturating_add(1);
            Wanted { records, bytes, waits_to_fill: false, slots }
        };
        self.lanes.supply(wanted, window_bytes, self.now)
    }

    /// Whether the chunk would still be out when the rest of the window is done, and another
    /// server would finish it sooner. That is so at the end of a run, and for a server so slow
    /// that the others would fill the memory and stall behind it.
    fn would_finish_late(&self, server: &Server, records: usize) -> bool {
        let Some(here) = server.timings.at_least(server.load_with(records)) else { return false };
        if here < NEGLIGIBLE_DELAY {
            return false;
        }
        let totals = &self.servers.totals;
        if here.as_secs_f64() * totals.records_per_second <= self.lanes.records_unsettled as f64 {
            return false;
        }
        let quickest = totals.quickest.iter().map(|&(_, number)| &self.servers[number]);
        quickest
            .filter(|other| other.is_working(self.now))
            .filter(|other| other.wanted_in_flight > 0 || other.has_room(0))
            .filter(|other| other.number != server.number && other.failures_in_a_row == 0)
            .filter_map(|other| other.timings.at_most(other.load_with(records)))
            .any(|there| there.mul_f64(CLEARLY_SOONER) < here)
    }

    fn forget_old_slowness(&mut self, number: ServerNumber) {
        let server = &self.servers[number];
        if server.in_flight == 0
            && let Some(took) = server.timings.latest()
            && self.now - server.idle_since >= (took * 4).clamp(SOONEST_CHANCE, LATEST_CHANCE)
        {
            self.servers[number].timings.forget();
        }
    }
}
