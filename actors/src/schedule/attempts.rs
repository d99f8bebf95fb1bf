//! An attempt starts and ends: the bookkeeping, and who is told.

use std::mem;
use std::time::Duration;

use super::chunk::{Chunk, ChunkKey, Phase};
use super::control::Control;
use super::timings::Load;
use super::tuner::Sample;
use super::{AttemptId, Moment, Order, Schedule, silence};
use crate::event::Event;
use crate::{Departure, Failure, FailureKind, Records, Reply, Request, ServerNumber};

/// With fewer slots than this in all, the pool's own thread is not what limits it.
const SLOTS_TO_FILL_A_POOL: usize = 64;

#[derive(Debug)]
pub(super) enum Purpose {
    Chunk(ChunkKey),
    /// One record, sent only to test the server.
    Control(Control),
    /// Nobody wants its answer. It is left running to see whether the server gives one, or so that
    /// it cannot land after a newer record.
    Overtaken,
}

#[derive(Debug)]
pub(super) struct Attempt {
    pub id: AttemptId,
    pub server: ServerNumber,
    pub purpose: Purpose,
    pub records: Records,
    pub load: Load,
    pub sent_at: Moment,
    pub timeout: Duration,
    pub is_overdue: bool,
    /// Nothing else may be sent to its server while its answer is wanted.
    pub is_exclusive: bool,
    /// Whether a failure would count as [evidence](super::evidence) against its record.
    pub was_vouched_for: bool,
    tuner_epoch: u64,
}

impl Schedule {
    pub(super) fn send_chunk(&mut self, key: ChunkKey, server: ServerNumber) {
        let Some(mut chunk) = self.chunks.remove(&key) else { return };
        let phase = mem::replace(&mut chunk.phase, Phase::InFlight);
        self.report_departure(&chunk, phase, server);
        let request = Request {
            key: self.request_key(&chunk),
            records: chunk.records.clone(),
            tag: self.lanes.tag(key.lane),
            is_control: false,
        };
        let attempt = Attempt {
            timeout: self.timeout_of(&chunk),
            is_exclusive: chunk.runs_alone,
            was_vouched_for: chunk.evidence.as_ref().is_some_and(|evidence| {
                (evidence.repeats_at_once() && chunk.next_server == server)
                    || self.vouches(server, evidence)
            }),
            ..self.new_attempt(server, Purpose::Chunk(key), &chunk.records)
        };
        chunk.live.push(attempt.id);
        chunk.last_sent_at = self.now;
        chunk.next_server = self.servers.after(server);
        self.chunks.insert(key, chunk);
        self.launch(attempt, request);
    }

    fn report_departure(&mut self, chunk: &Chunk, phase: Phase, server: ServerNumber) {
        let ChunkKey { lane, first } = chunk.key;
        let departure =
            Departure { first, records: chunk.records.len(), server, cause: phase.cause() };
        self.report(Event::ChunkSent { lane, departure });
        if let Phase::FailingOver { from, failure } = phase {
            let chunk = chunk.label();
            self.report(Event::ChunkResent { chunk, server: from, failure, next: server });
        }
    }

    fn request_key(&self, chunk: &Chunk) -> String {
        let ChunkKey { lane, first } = chunk.key;
        let last = first + chunk.records.len() as u64;
        let mut key = format!("{}-{}-{last}", self.lanes.name(lane), first + 1);
        if chunk.is_being_confirmed() {
            // A server that remembers its answer to a key would repeat one failure for ever.
            key += &format!("-again-{}", self.latest_attempt.0);
        }
        key
    }

    pub(super) fn send_control(
        &mut self,
        server: ServerNumber,
        control: Control,
        records: Records,
    ) {
        let attempt = self.new_attempt(server, Purpose::Control(control), &records);
        self.servers[server].unpassed_control = Some(control);
        // A key of its own, since an answer from a cache would prove nothing.
        let key = format!("{}-check-{}", self.lanes.any_name(), attempt.id.0);
        self.launch(
            Attempt { is_exclusive: true, ..attempt },
            Request { key, records, tag: None, is_control: true },
        );
    }

    pub(super) fn timeout_of(&self, chunk: &Chunk) -> Duration {
        self.config.timeout.saturating_mul(1 << chunk.deadlines_missed)
    }

    fn new_attempt(&self, server: ServerNumber, purpose: Purpose, records: &Records) -> Attempt {
        Attempt {
            id: AttemptId(self.latest_attempt.0 + 1),
            server,
            purpose,
            records: records.clone(),
            load: self.servers[server].load_with(records.len()),
            sent_at: self.now,
            timeout: self.config.timeout,
            is_overdue: false,
            is_exclusive: false,
            was_vouched_for: false,
            tuner_epoch: self.servers[server].tuner.epoch(),
        }
    }

    fn launch(&mut self, attempt: Attempt, request: Request) {
        let server = &mut self.servers[attempt.server];
        server.in_flight += 1;
        server.wanted_in_flight += 1;
        server.records_in_flight += attempt.load.records;
        server.is_exclusive |= attempt.is_exclusive;
        self.latest_attempt = attempt.id;
        self.next_request_at = self.after(self.config.request_interval);
        self.wake_at(self.after(attempt.timeout.min(silence::LEAST_PATIENCE)));
        self.tell(attempt.server, Order::Send { attempt: attempt.id, request });
        self.report(Event::AttemptStarted {
            server: attempt.server,
            attempt: attempt.id,
            records: attempt.load.records,
        });
        self.attempts.insert(attempt.id, attempt);
    }

    /// Stops counting an attempt as work that the server owes.
    pub(super) fn disown(&mut self, attempt: &Attempt) {
        if !matches!(attempt.purpose, Purpose::Overtaken) {
            let server = &mut self.servers[attempt.server];
            server.wanted_in_flight -= 1;
            server.is_exclusive &= !attempt.is_exclusive;
        }
    }

    fn retire(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        self.disown(&attempt);
        self.stale_attempts.remove(&id);
        let server = &mut self.servers[attempt.server];
        server.in_flight -= 1;
        server.records_in_flight -= attempt.load.records;
        server.idle_since = self.now;
        if let Purpose::Chunk(key) = attempt.purpose
            && let Some(chunk) = self.chunks.get_mut(&key)
        {
            chunk.live.retain(|&live| live != id);
        }
        self.report(Event::AttemptEnded { server: attempt.server, attempt: id });
        Some(attempt)
    }

    pub(super) fn cancel(&mut self, id: AttemptId) {
        if let Some(attempt) = self.retire(id) {
            self.tell(attempt.server, Order::Cancel { attempt: id });
            self.bench_if_it_cannot_answer(attempt.server);
        }
    }

    pub(super) fn attempt_ended(&mut self, id: AttemptId, result: Result<Reply, Failure>) {
        let is_stale = self.stale_attempts.contains(&id);
        // An answer can cross its cancellation.
        let Some(mut attempt) = self.retire(id) else { return };
        if is_stale {
            // Its record must not become the known-good one again.
            attempt.purpose = Purpose::Overtaken;
        }
        match result {
            Ok(reply) => {
                self.take_first_place(&mut attempt);
                self.attempt_succeeded(&attempt, reply);
            }
            Err(failure) => self.attempt_failed(&attempt, failure),
        }
    }

    /// Chunks that are sent together reach a server in any order, so the first to finish is taken to
    /// have led the queue. Otherwise it would seem to have passed through the others in its time.
    fn take_first_place(&mut self, finished: &mut Attempt) {
        if finished.load.chunks_in_flight == 1 {
            return;
        }
        let earlier = self.attempts.range_mut(..finished.id).rev().map(|(_, other)| other);
        for other in earlier.take_while(|other| other.sent_at == finished.sent_at) {
            if other.server == finished.server && other.load.records == finished.load.records {
                mem::swap(&mut other.load, &mut finished.load);
            }
        }
    }

    /// The attempts of a worker actor that panicked fail like any others, so that a panic which
    /// repeats is narrowed down too.
    pub(super) fn worker_respawned(&mut self, server: ServerNumber) {
        let failure = Failure::new(FailureKind::Fault, "its worker actor panicked");
        let lost = self.attempts.values().filter(|attempt| attempt.server == server);
        for id in lost.map(|attempt| attempt.id).collect::<Vec<_>>() {
            self.attempt_ended(id, Err(failure.clone()));
        }
        self.ping_ended(server, Err(failure));
    }

    fn attempt_succeeded(&mut self, attempt: &Attempt, reply: Reply) {
        self.credit(attempt);
        self.chance.succeeded(attempt.server);
        self.end_outage();
        match &attempt.purpose {
            Purpose::Chunk(key) => {
                if let Some(chunk) = self.chunks.remove(key) {
                    self.chunk_finished(chunk, attempt, reply);
                }
            }
            Purpose::Control(_) => {
                self.lanes.measure(&attempt.records, &reply);
                self.control_succeeded(&attempt.records);
            }
            Purpose::Overtaken => {
                let took = self.now - attempt.sent_at;
                self.servers[attempt.server].timings.record(attempt.load, took);
            }
        }
    }

    fn chunk_finished(&mut self, chunk: Chunk, attempt: &Attempt, reply: Reply) {
        let took = self.now - attempt.sent_at;
        self.measure(&chunk, attempt, took);
        self.controls.learn(&chunk.records);
        self.lanes.measure(&chunk.records, &reply);
        self.clear_records(&chunk, attempt.server);
        for &loser in &chunk.live {
            self.overtake(loser, attempt.id);
        }
        self.report(Event::ChunkFinished {
            server: attempt.server,
            records_in: chunk.records.len(),
            records_out: reply.records,
            took,
        });
        self.settle(chunk, Ok(reply));
    }

    fn measure(&mut self, chunk: &Chunk, attempt: &Attempt, took: Duration) {
        if !chunk.is_fragment || self.timings.latest().is_none() {
            self.timings.record(attempt.load, took);
            // Chunks in flight may be overdue by the new times.
            self.wake_at(self.after(silence::LEAST_PATIENCE));
        }
        if !chunk.is_fragment {
            // More slots would seem to pay, but only by taking the pool's time from other servers.
            if self.is_strained && self.servers.totals.slots > SLOTS_TO_FILL_A_POOL {
                self.servers.note_starved(attempt.server);
            }
            let server = &mut self.servers[attempt.server];
            server.timings.record(attempt.load, took);
            let in_flight = attempt.load.chunks_in_flight.max(server.in_flight + 1);
            server.tuner.observe(&Sample {
                epoch: attempt.tuner_epoch,
                records: chunk.records.len(),
                bytes: chunk.records.byte_len(),
                in_flight,
                in_flight_by_size: attempt.load.fewer_chunks_by_size().unwrap_or(in_flight),
                took,
            });
        }
    }

    fn attempt_failed(&mut self, attempt: &Attempt, failure: Failure) {
        self.report(Event::AttemptFailed {
            server: attempt.server,
            records: attempt.load.records,
            took: self.now - attempt.sent_at,
            failure: failure.clone(),
        });
        // A failed probe of a server's size is no mark against the server.
        let was_probe = self.servers[attempt.server].size_cap.is_probe(attempt.load.records);
        self.blame(attempt, &failure, was_probe);
        self.stop_waiving_after(&failure);
        match attempt.purpose {
            Purpose::Chunk(key) => self.fail_over(key, attempt, failure, was_probe),
            Purpose::Control(control) => self.control_failed(attempt.server, control, &failure),
            Purpose::Overtaken => {}
        }
    }
}
