//! Where a chunk goes after a failure: to the next server, into halves, or out as a reject.
//! Whether the server is to blame is a separate question, for `health`.

use std::time::Duration;

use super::attempts::Attempt;
use super::chunk::{Chunk, ChunkKey, Phase, Setback, Whole};
use super::evidence::{Testimony, Verdict};
use super::{Schedule, delay};
use crate::event::Event;
use crate::{Failure, FailureKind, Rejection, ServerNumber, ServerState};

const MOST_DEADLINE_DOUBLINGS: u32 = 2;
const FAULTS_TO_HALVE: usize = 2;
const DEATHS_TO_RUN_ALONE: usize = 2;
const IDLE_REFUSALS_TO_HALVE: u32 = 3;
/// How long a record waits to be tried again on the server that it may have killed.
const RESTART_WAIT: Duration = Duration::from_secs(2);

impl Schedule {
    pub(super) fn enqueue(&mut self, chunk: Chunk) {
        self.overdue.remove(&chunk.key);
        self.waiting.insert(chunk.key);
        self.chunks.insert(chunk.key, chunk);
    }

    pub(super) fn fail_over(
        &mut self,
        key: ChunkKey,
        attempt: &Attempt,
        failure: Failure,
        was_probe: bool,
    ) {
        let Some(mut chunk) = self.chunks.remove(&key) else { return };
        let server = attempt.server;
        let kind = failure.kind;
        let is_telling =
            kind.implicates_records() && !self.had_an_old_deadline(&chunk, attempt, kind);
        let mut calls_for_halving = self.note_failure(&mut chunk, attempt, kind, was_probe);
        if let Some(&other) = chunk.live.first() {
            // An attempt that is overdue must not hold up the search for a bad record.
            let is_stuck = self.attempts.get(&other).is_some_and(|other| other.is_overdue);
            if !(is_stuck && is_telling) {
                self.chunks.insert(key, chunk);
                return self.wake_at(self.now);
            }
            // Stuck on one server and failed on another is as good as failed on two.
            calls_for_halving |= kind != FailureKind::TimedOut;
            chunk.live.clear();
            self.cancel(other);
        }
        chunk.phase = Phase::Searching;
        chunk.copies = 0;
        chunk.insists_until = self.now;
        chunk.next_server = self.servers.after(server);
        if chunk.records.len() == 1 && kind.implicates_records() {
            self.judge(chunk, attempt, failure);
        } else if chunk.records.len() > 1 && calls_for_halving {
            self.halve(chunk, server, failure);
        } else {
            chunk.phase = Phase::FailingOver { from: server, failure };
            self.back_off_after_a_round(&mut chunk, kind);
            self.enqueue(chunk);
        }
    }

    /// Adds a failure to the chunk's history. Returns whether that history calls for halving.
    fn note_failure(
        &self,
        chunk: &mut Chunk,
        attempt: &Attempt,
        kind: FailureKind,
        was_probe: bool,
    ) -> bool {
        let server = attempt.server;
        if kind.implicates_records() {
            chunk.whole = None;
            if !was_probe || kind == FailureKind::Broken {
                chunk.setbacks.push(Setback { server, attempt: attempt.id, kind });
            }
        }
        let repeats = chunk.setbacks.iter().filter(|setback| setback.kind == kind).count();
        match kind {
            FailureKind::BadData => true,
            FailureKind::Fault | FailureKind::Memory => repeats >= FAULTS_TO_HALVE,
            FailureKind::Broken => {
                chunk.runs_alone |= repeats >= DEATHS_TO_RUN_ALONE;
                chunk.runs_alone
            }
            // A chunk and its copy miss the same deadline, which counts once.
            FailureKind::TimedOut if self.had_an_old_deadline(chunk, attempt, kind) => false,
            FailureKind::TimedOut => {
                if chunk.deadlines_missed < MOST_DEADLINE_DOUBLINGS {
                    chunk.deadlines_missed += 1;
                } else {
                    chunk.may_hang = true;
                }
                chunk.may_hang
            }
            FailureKind::Busy { retry_after: None } if attempt.load.chunks_in_flight == 1 => {
                chunk.idle_refusals += 1;
                chunk.idle_refusals >= IDLE_REFUSALS_TO_HALVE
            }
            FailureKind::Busy { .. } | FailureKind::Unreachable | FailureKind::Misconfigured => {
                false
            }
        }
    }

    fn back_off_after_a_round(&self, chunk: &mut Chunk, kind: FailureKind) {
        // These never reached the records, and the server's own rest or ping sets the pace.
        if !kind.implicates_records() {
            return;
        }
        chunk.failures_this_round += 1;
        let in_service = self.servers.iter().filter(|server| server.is_in_service()).count();
        if chunk.failures_this_round >= in_service {
            self.back_off(chunk);
        }
    }

    fn back_off(&self, chunk: &mut Chunk) {
        chunk.not_before = self.after(delay::after(chunk.rounds));
        chunk.rounds += 1;
        chunk.failures_this_round = 0;
    }

    fn halve(&mut self, mut chunk: Chunk, server: ServerNumber, failure: Failure) {
        self.report(Event::ChunkHalved { chunk: chunk.label(), server, failure: failure.clone() });
        if matches!(failure.kind, FailureKind::Broken | FailureKind::TimedOut) {
            chunk.phase = Phase::FailingOver { from: server, failure };
        } else {
            // If both halves pass where the whole failed, it was only too large.
            chunk.next_server = server;
        }
        let records = chunk.records.len();
        let setbacks = std::mem::take(&mut chunk.setbacks);
        let halves = chunk.split(records.div_ceil(2));
        let others = [halves[1].key, halves[0].key];
        for (mut half, other) in halves.into_iter().zip(others) {
            let setbacks_on = setbacks.iter().map(|setback| setback.server).collect();
            half.whole =
                Some(Whole { failed_on: server, records, setbacks_on, other_half: Some(other) });
            self.enqueue(half);
        }
    }

    /// Weighs one more failure of a single record.
    fn judge(&mut self, mut chunk: Chunk, attempt: &Attempt, failure: Failure) {
        let server = attempt.server;
        let second_witness = self.servers.round_from(chunk.next_server).find(|&other| {
            let other = &self.servers[other];
            other.number != server && other.is_in_service() && other.state != ServerState::Silent
        });
        let testimony = Testimony {
            server,
            kind: failure.kind,
            was_vouched_for: attempt.was_vouched_for
                && self.had_a_fair_try(&chunk, attempt, failure.kind),
            is_guard_waived: self.controls.are_waived(),
            is_only_server: second_witness.is_none(),
            latest_attempt: self.latest_attempt,
        };
        if chunk.evidence.is_none() && failure.kind == FailureKind::Fault {
            self.controls.new_faulting_records += 1;
        }
        match chunk.evidence.get_or_insert_default().weigh(&testimony, &self.chance) {
            Verdict::Reject => return self.reject(chunk, server, failure),
            Verdict::RepeatHere => {
                chunk.next_server = server;
                chunk.insists_until = self.after(RESTART_WAIT);
            }
            Verdict::TryNextServer => {}
            Verdict::AwaitSecondWitness => {
                self.back_off(&mut chunk);
                // Another record may keep that server as long as this one kept this.
                chunk.next_server = second_witness.unwrap_or(chunk.next_server);
                chunk.insists_until = self.after(RESTART_WAIT + (self.now - attempt.sent_at));
            }
        }
        // Confirming a failure is no failover.
        if !chunk.is_being_confirmed() {
            chunk.phase = Phase::FailingOver { from: server, failure };
        }
        self.enqueue(chunk);
    }

    fn reject(&mut self, chunk: Chunk, server: ServerNumber, failure: Failure) {
        self.end_outage();
        let label = chunk.label();
        self.report(Event::RecordRejected { chunk: label, server, failure: failure.clone() });
        self.settle(chunk, Err(Rejection { server, failure }));
    }

    /// A death says nothing of a record that shared the server, nor a deadline that may yet grow.
    fn had_a_fair_try(&self, chunk: &Chunk, attempt: &Attempt, kind: FailureKind) -> bool {
        (kind != FailureKind::Broken || attempt.is_exclusive)
            && !self.had_an_old_deadline(chunk, attempt, kind)
    }

    fn had_an_old_deadline(&self, chunk: &Chunk, attempt: &Attempt, kind: FailureKind) -> bool {
        kind == FailureKind::TimedOut && attempt.timeout < self.timeout_of(chunk)
    }

    /// A chunk's success clears its records, which shows what its earlier failures meant.
    pub(super) fn clear_records(&mut self, chunk: &Chunk, server: ServerNumber) {
        for setback in chunk.setbacks.iter().filter(|setback| setback.kind != FailureKind::BadData)
        {
            self.chance.excuse(setback.server);
            if setback.server != server && setback.kind != FailureKind::Memory {
                self.strike(setback, chunk.records.len());
            }
        }
        if let Some(whole) = chunk.whole.as_ref().filter(|whole| whole.failed_on == server) {
            self.half_succeeded(chunk.key, whole);
        }
    }

    /// Once both halves have passed on the server that failed the whole, that was only too large.
    fn half_succeeded(&mut self, half: ChunkKey, whole: &Whole) {
        match whole.other_half {
            None => {
                whole.setbacks_on.iter().for_each(|&server| self.chance.excuse(server));
                self.limit_size(whole.failed_on, whole.records.div_ceil(2));
            }
            Some(key) => {
                let other = self.chunks.get_mut(&key).and_then(|other| other.whole.as_mut());
                if let Some(other) = other.filter(|other| other.other_half == Some(half)) {
                    other.other_half = None;
                }
            }
        }
    }
}
