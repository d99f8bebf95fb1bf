//! What happens when no answer comes. A pulled plug sends no reset and a busy server answers no
//! ping, so only the time that a chunk has taken counts.

use std::time::Duration;

use super::attempts::{Attempt, Purpose};
use super::chunk::{Chunk, ChunkKey};
use super::dispatch::Claims;
use super::lanes::Supply;
use super::{AttemptId, Order, Schedule};
use crate::event::Event;
use crate::{Failure, FailureKind, ServerNumber, ServerState};

/// No chunk is overdue sooner than this, however quick the others were.
pub(super) const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE_BEFORE_ANY_TIMES: Duration = Duration::from_secs(30);
/// A chunk is overdue once it has taken this many times what was expected.
const TIMES_EXPECTED: u32 = 3;
/// Copies stay under one record in this many.
const RECORDS_PER_COPY: u64 = 20;
/// An overtaken attempt gets at least this much longer to show that its server is alive.
const OVERTAKEN_GRACE: Duration = Duration::from_secs(30);

impl Schedule {
    pub(super) fn watch_attempts(&mut self) {
        for id in self.attempts.keys().copied().collect::<Vec<_>>() {
            let Some(&Attempt { server, sent_at, timeout, .. }) = self.attempts.get(&id) else {
                continue;
            };
            if self.reached(sent_at.saturating_add(timeout)) {
                self.tell(server, Order::Cancel { attempt: id });
                let message = format!("no answer within {timeout:.1?}");
                self.attempt_ended(id, Err(Failure::new(FailureKind::TimedOut, message)));
            } else {
                self.mark_if_overdue(id);
            }
        }
    }

    fn patience_for(&self, attempt: &Attempt) -> Duration {
        let in_pool = self.timings.at_most(attempt.load);
        let on_server = self.servers[attempt.server].timings.at_most(attempt.load);
        in_pool.max(on_server).map_or(PATIENCE_BEFORE_ANY_TIMES, |expected| {
            expected.saturating_mul(TIMES_EXPECTED).max(LEAST_PATIENCE)
        })
    }

    fn mark_if_overdue(&mut self, id: AttemptId) {
        let Some(&Attempt { server, sent_at, timeout, .. }) = self.attempts.get(&id) else {
            return;
        };
        // Most attempts are too young to be worth a prediction.
        if !self.reached(sent_at + LEAST_PATIENCE) {
            return;
        }
        let patience = self.patience_for(&self.attempts[&id]);
        if !self.reached(sent_at.saturating_add(patience)) {
            return;
        }
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let is_news = !std::mem::replace(&mut attempt.is_overdue, true);
        match attempt.purpose {
            Purpose::Chunk(key) => self.owe_a_copy(key, patience),
            // Nothing waits for a control's answer, and its server should not be held for it.
            Purpose::Control(_) => self.stop_waiting_for(id),
            Purpose::Overtaken => {}
        }
        if is_news && matches!(self.servers[server].state, ServerState::Up | ServerState::Trial) {
            let reason = format!("no answer after {patience:.1?}; the timeout is {timeout:.0?}");
            self.set_state(server, ServerState::Silent, &reason);
        }
    }

    /// A copy can be stuck too, so it is replaced, each time after four times as long. That stops
    /// once a deadline has been missed, which shows the chunk itself to be slow.
    fn owe_a_copy(&mut self, key: ChunkKey, patience: Duration) {
        if !self.config.hedge {
            return;
        }
        let Some(chunk) = self.chunks.get(&key) else { return };
        let is_slow = chunk.deadlines_missed > 0 || chunk.may_hang;
        // A slow record on its own is on trial, and a copy would only blur the evidence.
        if is_slow && (chunk.copies > 0 || chunk.evidence.is_some()) {
            return;
        }
        let patience = patience.saturating_mul(4u32.saturating_pow(chunk.copies));
        if self.reached(chunk.last_sent_at.saturating_add(patience)) {
            self.overdue.insert(key);
        }
    }

    pub(super) fn send_copies(&mut self, claims: &mut Claims) {
        for key in self.overdue.iter().copied().collect::<Vec<_>>() {
            self.send_copy(key, claims);
        }
    }

    fn send_copy(&mut self, key: ChunkKey, claims: &mut Claims) {
        let Some(chunk) = self.chunks.get(&key) else { return };
        let Some(latest) = self.live_attempts(chunk).last() else { return };
        let Some(next) = self.server_for_a_copy(chunk) else { return };
        let copied = Event::ChunkCopied {
            chunk: chunk.label(),
            server: latest.server,
            waited: self.now - latest.sent_at,
            next,
        };
        let stuck_copy = chunk.live.get(1).copied();
        if !self.can_afford_a_copy(chunk, next) || !self.admits(next, chunk.runs_alone, claims) {
            return;
        }
        if let Some(copy) = stuck_copy {
            self.cancel(copy);
        }
        self.overdue.remove(&key);
        let Some(chunk) = self.chunks.get_mut(&key) else { return };
        chunk.copies += 1;
        self.records_copied += chunk.records.len() as u64;
        self.report(copied);
        self.send_chunk(key, next);
    }

    fn live_attempts(&self, chunk: &Chunk) -> impl Iterator<Item = &Attempt> {
        chunk.live.iter().filter_map(|id| self.attempts.get(id))
    }

    fn server_for_a_copy(&self, chunk: &Chunk) -> Option<ServerNumber> {
        self.servers.round_from(chunk.next_server).find(|&number| {
            self.servers[number].takes_work(self.now)
                && self.live_attempts(chunk).all(|attempt| attempt.server != number)
        })
    }

    /// Beyond the budget, only the chunk that blocks the output gets one, on a server with nothing
    /// else to do.
    fn can_afford_a_copy(&self, chunk: &Chunk, server: ServerNumber) -> bool {
        let copied = self.records_copied + chunk.records.len() as u64;
        copied * RECORDS_PER_COPY < self.lanes.records_cut
            || (self.lanes.is_oldest(chunk.key)
                && !matches!(self.supply_for(&self.servers[server]), Supply::Ready { .. }))
    }

    /// Deals with the attempt that lost to `winner`.
    pub(super) fn overtake(&mut self, loser: AttemptId, winner: AttemptId) {
        let Some(attempt) = self.attempts.get(&loser) else { return };
        let server = &self.servers[attempt.server];
        // One is enough to hear from a silent server, and each holds on to its records.
        let is_needed =
            server.state == ServerState::Silent && server.in_flight == server.wanted_in_flight;
        if loser < winner {
            self.report(Event::CopyWon { overtaken: attempt.server });
        }
        if is_needed { self.stop_waiting_for(loser) } else { self.cancel(loser) }
    }

    /// Leaves an attempt running, for a while, with nobody wanting its answer.
    pub(super) fn stop_waiting_for(&mut self, id: AttemptId) {
        let Some(mut attempt) = self.attempts.remove(&id) else { return };
        self.disown(&attempt);
        let waited = self.now - attempt.sent_at;
        attempt.timeout = attempt.timeout.min(waited + OVERTAKEN_GRACE.max(waited * 3));
        attempt.purpose = Purpose::Overtaken;
        self.wake_at(attempt.sent_at + attempt.timeout);
        self.attempts.insert(id, attempt);
    }
}
