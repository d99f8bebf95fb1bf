//! What the schedule knows of each server. It knows nothing of chunks.

use super::cap::Cap;
use super::control::Control;
use super::timings::{Load, Timings};
use super::tuner::Tuner;
use super::{AttemptId, Moment};
use crate::{Failure, PoolConfig, ServerNumber, ServerState};

/// After this many failures with no success, it may be the server and not the records.
const FAILURES_TO_DOUBT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ping {
    NotNeeded,
    DueAt(Moment),
    Sent,
}

#[derive(Debug)]
pub(super) struct Server {
    pub number: ServerNumber,
    pub state: ServerState,
    pub ping: Ping,
    pub pings_failed: u32,
    /// Sets the pause before its next trial. A finished chunk clears it, and a control halves it.
    pub benchings: u32,
    /// The last that it was sent, unless it has finished anything since.
    pub unpassed_control: Option<Control>,
    pub rests_until: Moment,
    /// Times in a row that it was busy with nothing else of ours to do.
    pub idle_refusals: u32,
    pub is_misconfigured: bool,
    pub last_failure: Option<Failure>,
    pub failures_in_a_row: u32,
    /// Failures in a row whose chunks then succeeded, unchanged, elsewhere.
    pub strikes: u32,
    /// The latest-sent attempt that succeeded.
    pub last_success: AttemptId,
    /// The same, not counting controls.
    pub last_chunk_finished: AttemptId,
    pub in_flight: usize,
    /// Of those, the ones whose answer is still wanted.
    pub wanted_in_flight: usize,
    pub records_in_flight: usize,
    /// It is running a control, or a chunk that must run alone.
    pub is_exclusive: bool,
    pub idle_since: Moment,
    /// On the records in a chunk.
    pub size_cap: Cap,
    /// On the chunks in flight.
    pub load_cap: Cap,
    pub tuner: Tuner,
    pub timings: Timings,
}

impl Server {
    pub fn new(number: ServerNumber, config: &PoolConfig) -> Self {
        Self {
            number,
            state: ServerState::Starting,
            ping: Ping::DueAt(Moment::ZERO),
            pings_failed: 0,
            benchings: 0,
            unpassed_control: None,
            rests_until: Moment::ZERO,
            idle_refusals: 0,
            is_misconfigured: false,
            last_failure: None,
            failures_in_a_row: 0,
            strikes: 0,
            last_success: AttemptId::default(),
            last_chunk_finished: AttemptId::default(),
            in_flight: 0,
            wanted_in_flight: 0,
            records_in_flight: 0,
            is_exclusive: false,
            idle_since: Moment::ZERO,
            size_cap: Cap::unlimited(),
            load_cap: Cap::unlimited(),
            tuner: Tuner::new(config),
            timings: Timings::of_server(),
        }
    }

    /// Whether a chunk may be routed here, even if it has to wait for room.
    pub fn takes_work(&self, now: Moment) -> bool {
        self.is_admitted() && self.rests_until <= now
    }

    /// Whether its state allows it a chunk. A server on trial gets one at a time.
    pub fn is_admitted(&self) -> bool {
        match self.state {
            ServerState::Up => true,
            ServerState::Trial => self.in_flight == 0,
            _ => false,
        }
    }

    /// Whether it can be counted on for a share of the work to come.
    pub fn is_working(&self, now: Moment) -> bool {
        matches!(self.state, ServerState::Starting | ServerState::Up) && self.rests_until <= now
    }

    pub fn doubt(&mut self) {
        self.failures_in_a_row = self.failures_in_a_row.max(FAILURES_TO_DOUBT);
    }

    pub fn is_doubted(&self) -> bool {
        self.failures_in_a_row >= FAILURES_TO_DOUBT
    }

    /// Whether it is working, as far as anyone knows.
    pub fn is_in_service(&self) -> bool {
        use ServerState::{Benched, Checking, Down, Left, Silent, Starting, Trial, Up};
        let is_out = match self.state {
            Down | Benched | Trial | Left => true,
            Silent => self.is_doubted(),
            Starting | Up | Checking => false,
        };
        !is_out && self.idle_refusals == 0
    }

    pub fn slots(&self) -> usize {
        self.tuner.slots().min(self.load_cap.limit())
    }

    /// Whether it has room, given `extra` slots beyond the tuned number.
    pub fn has_room(&self, extra: usize) -> bool {
        let slots = self.tuner.slots().saturating_add(extra).min(self.load_cap.limit());
        !self.is_exclusive && self.in_flight < slots
    }

    /// Its load if it were sent a chunk of this size now.
    pub fn load_with(&self, records: usize) -> Load {
        Load {
            records,
            chunks_in_flight: self.in_flight + 1,
            records_in_flight: self.records_in_flight + records,
        }
    }
}
