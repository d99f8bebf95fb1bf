//! Whether a server is to blame, and how it earns its way back. It never moves a chunk.

use std::time::Duration;

use super::attempts::{Attempt, Purpose};
use super::chunk::Setback;
use super::server::Ping;
use super::{Order, Schedule, delay};
use crate::event::Event;
use crate::{Failure, FailureKind, ServerNumber, ServerState};

const STRIKES_TO_BENCH: u32 = 3;

impl Schedule {
    /// `reason` is empty unless it is a failure. A server that has left changes only by joining.
    pub(super) fn set_state(&mut self, number: ServerNumber, to: ServerState, reason: &str) {
        let from = self.servers[number].state;
        if from != to && from != ServerState::Left {
            self.servers[number].state = to;
            self.report(Event::ServerChanged { server: number, from, to, reason: reason.into() });
        }
    }

    pub(super) fn credit(&mut self, attempt: &Attempt) {
        let server = &mut self.servers[attempt.server];
        server.last_success = server.last_success.max(attempt.id);
        server.unpassed_control = None;
        server.failures_in_a_row = 0;
        server.idle_refusals = 0;
        server.is_misconfigured = false;
        server.benchings /= 2;
        server.load_cap.succeeded(attempt.load.chunks_in_flight);
        if !matches!(attempt.purpose, Purpose::Control(_)) {
            server.last_chunk_finished = server.last_chunk_finished.max(attempt.id);
            server.size_cap.succeeded(attempt.load.records);
            server.strikes = 0;
            server.benchings = 0;
        }
        if matches!(server.state, ServerState::Trial | ServerState::Silent) {
            self.set_state(attempt.server, ServerState::Up, "");
        }
    }

    pub(super) fn blame(&mut self, attempt: &Attempt, failure: &Failure, was_probe: bool) {
        let number = attempt.server;
        let server = &mut self.servers[number];
        server.last_failure = Some(failure.clone());
        server.is_misconfigured = failure.kind == FailureKind::Misconfigured;
        if !matches!(failure.kind, FailureKind::Busy { .. }) {
            server.failures_in_a_row += 1;
            server.idle_refusals = 0;
        }
        if failure.kind == FailureKind::TimedOut {
            // The chunk may hang again, so it must not be what the server is next judged by.
            server.doubt();
        }
        let state = server.state;
        if state == ServerState::Silent && failure.kind != FailureKind::TimedOut {
            self.set_state(number, ServerState::Up, "");
        }
        match failure.kind {
            FailureKind::TimedOut if state == ServerState::Silent => {
                self.bench_if_it_cannot_answer(number);
            }
            FailureKind::Unreachable | FailureKind::Broken | FailureKind::TimedOut => {
                self.check(number, failure);
            }
            FailureKind::Misconfigured => self.bench(number, &failure.message),
            FailureKind::Fault if state == ServerState::Trial => {
                self.bench(number, &failure.message)
            }
            FailureKind::Busy { retry_after } => self.rest(attempt, retry_after),
            FailureKind::Fault | FailureKind::Memory | FailureKind::BadData => {}
        }
        let records = attempt.load.records;
        let was_too_large =
            failure.kind == FailureKind::Memory || (was_probe && failure.kind.implicates_records());
        if was_too_large && records > 1 {
            self.limit_size(number, records.div_ceil(2));
        }
    }

    /// Counts a failure whose chunk has since succeeded, unchanged, on another server.
    pub(super) fn strike(&mut self, setback: &Setback, records: usize) {
        let server = &mut self.servers[setback.server];
        if server.last_chunk_finished > setback.attempt {
            return;
        }
        server.strikes += 1;
        if server.strikes < STRIKES_TO_BENCH {
            return;
        }
        let reason = format!("it failed {} chunks in a row that others finished", server.strikes);
        if server.state == ServerState::Up {
            self.bench(setback.server, &reason);
        }
        // Some servers fail a large chunk like any other, so its trial is a smaller one.
        if setback.kind == FailureKind::Fault {
            self.limit_size(setback.server, records / 4);
        }
    }

    pub(super) fn limit_size(&mut self, server: ServerNumber, records: usize) {
        let cap = &mut self.servers[server].size_cap;
        if cap.lower(records) {
            let records = cap.limit();
            self.report(Event::SizeLimited { server, records });
        }
    }

    fn rest(&mut self, attempt: &Attempt, retry_after: Option<Duration>) {
        let server = &mut self.servers[attempt.server];
        server.load_cap.lower(server.in_flight);
        let mut pause = retry_after.unwrap_or_default();
        // One that is working on other chunks has room again as soon as it finishes one.
        if server.in_flight == 0 {
            if pause < delay::FIRST {
                pause = pause.max(delay::after(server.idle_refusals));
            }
            server.idle_refusals += 1;
        }
        if !pause.is_zero() {
            server.rests_until = server.rests_until.max(self.now.saturating_add(pause));
            let rested = server.rests_until;
            self.wake_at(rested);
        }
    }

    /// Pings a server at once, after a connection to it failed.
    fn check(&mut self, number: ServerNumber, failure: &Failure) {
        match self.servers[number].state {
            ServerState::Up => {
                self.set_state(number, ServerState::Checking, "");
                self.ping_after(number, Duration::ZERO);
            }
            ServerState::Trial => self.bench(number, &failure.message),
            _ => {}
        }
    }

    pub(super) fn bench(&mut self, number: ServerNumber, reason: &str) {
        let server = &mut self.servers[number];
        if !matches!(server.state, ServerState::Down | ServerState::Benched) {
            let pause = delay::after(server.benchings);
            server.benchings += 1;
            self.set_state(number, ServerState::Benched, reason);
            self.ping_after(number, pause);
        }
    }

    /// A silent server with nothing left in flight has nothing to answer, so pings take over.
    pub(super) fn bench_if_it_cannot_answer(&mut self, number: ServerNumber) {
        let server = &mut self.servers[number];
        if server.state == ServerState::Silent && server.in_flight == 0 {
            // Its trial is then a control, since the next chunk in line may be one that hangs.
            server.doubt();
            self.bench(number, "it left a chunk unanswered");
        }
    }

    pub(super) fn ping_after(&mut self, number: ServerNumber, pause: Duration) {
        let due = self.after(pause);
        if self.servers[number].ping != Ping::Sent {
            self.servers[number].ping = Ping::DueAt(due);
            self.wake_at(due);
        }
    }

    /// Sends the pings that are due, and asks to be woken for later ones and for the ends of rests.
    pub(super) fn send_due_pings(&mut self) {
        for number in self.servers.numbers() {
            let rests_until = self.servers[number].rests_until;
            if rests_until > self.now {
                self.wake_at(rests_until);
            }
            if let Ping::DueAt(due) = self.servers[number].ping
                && self.servers[number].state != ServerState::Left
                && self.reached(due)
            {
                self.servers[number].ping = Ping::Sent;
                self.tell(number, Order::Ping);
            }
        }
    }

    pub(super) fn ping_ended(&mut self, number: ServerNumber, result: Result<(), Failure>) {
        let server = &mut self.servers[number];
        if server.ping != Ping::Sent {
            return;
        }
        server.ping = Ping::NotNeeded;
        // A single-threaded server answers no ping while it works.
        let may_be_working = server.state == ServerState::Checking && server.in_flight > 0;
        match result {
            Err(failure) if !(failure.kind == FailureKind::TimedOut && may_be_working) => {
                self.ping_failed(number, failure);
            }
            _ => {
                server.pings_failed = 0;
                let is_returning = matches!(server.state, ServerState::Down | ServerState::Benched);
                let state = if is_returning { ServerState::Trial } else { ServerState::Up };
                self.set_state(number, state, "");
            }
        }
    }

    fn ping_failed(&mut self, number: ServerNumber, failure: Failure) {
        let server = &mut self.servers[number];
        let mut pause = delay::after(server.pings_failed);
        if let FailureKind::Busy { retry_after: Some(asked) } = failure.kind {
            pause = pause.max(asked);
        }
        server.pings_failed += 1;
        server.is_misconfigured = failure.kind == FailureKind::Misconfigured;
        let state = if server.is_misconfigured { ServerState::Benched } else { ServerState::Down };
        self.set_state(number, state, &failure.message);
        self.servers[number].last_failure = Some(failure);
        self.ping_after(number, pause);
    }
}
