//! A chunk between being cut and being settled, with what has happened to it.

use super::evidence::Evidence;
use super::{AttemptId, LaneId, Moment};
use crate::event::ChunkLabel;
use crate::{Failure, FailureKind, Records, ServerNumber};

/// A chunk's place in its lane. Keys sort oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChunkKey {
    pub lane: LaneId,
    pub first: u64,
}

/// A failed attempt that the chunk's records could have caused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setback {
    pub server: ServerNumber,
    pub attempt: AttemptId,
    pub kind: FailureKind,
}

/// The whole that a half came from, while it may still turn out to have been merely too large.
#[derive(Debug)]
pub(super) struct Whole {
    pub failed_on: ServerNumber,
    pub records: usize,
    pub setbacks_on: Vec<ServerNumber>,
    /// `None` once the other half has succeeded on that server.
    pub other_half: Option<ChunkKey>,
}

/// Where a chunk stands, and so what its next attempt would be for.
#[derive(Debug)]
pub(super) enum Phase {
    /// It has just been cut.
    New,
    /// A server has it, so another attempt is a copy.
    InFlight,
    /// It waits to be sent again, because of this failure.
    FailingOver { from: ServerNumber, failure: Failure },
    /// It waits to be tried as a piece of a failed chunk, or to confirm a record's failure.
    Searching,
}

impl Phase {
    /// Why a chunk that is sent in this phase goes again, in words for its lane's observer.
    pub fn cause(&self) -> Option<String> {
        match self {
            Self::New => None,
            Self::InFlight => Some("as a copy of an overdue chunk".into()),
            Self::FailingOver { from, failure } => {
                Some(format!("after server {from} failed: {failure}"))
            }
            Self::Searching => Some("in the search for what made its chunk fail".into()),
        }
    }
}

#[derive(Debug)]
pub(super) struct Chunk {
    pub key: ChunkKey,
    pub phase: Phase,
    pub number: u64,
    pub records: Records,
    /// Memory set aside for its reply.
    pub reserved_bytes: usize,
    /// It was split from a chunk that failed, so its time says little about its server.
    pub is_fragment: bool,
    pub whole: Option<Whole>,
    /// Its attempts in flight, oldest first: none, one, or one and a copy.
    pub live: Vec<AttemptId>,
    /// Copies sent since it last waited.
    pub copies: u32,
    pub last_sent_at: Moment,
    /// The first server to consider for its next attempt.
    pub next_server: ServerNumber,
    /// Until then it waits for that server, rather than skip it.
    pub insists_until: Moment,
    /// The end of its backoff.
    pub not_before: Moment,
    pub setbacks: Vec<Setback>,
    /// A round ends, and it backs off, when it has failed as often as there are working servers.
    pub failures_this_round: usize,
    pub rounds: u32,
    pub deadlines_missed: u32,
    /// It comes from a chunk that missed every deadline, so one more miss is enough to halve it.
    pub may_hang: bool,
    /// Times that a server with no other chunk called it busy.
    pub idle_refusals: u32,
    /// It may be what kills servers, so no other chunk shares one with it.
    pub runs_alone: bool,
    /// Present once it is a single record that has failed.
    pub evidence: Option<Evidence>,
}

impl Chunk {
    pub fn new(key: ChunkKey, number: u64, records: Records, server: ServerNumber) -> Self {
        Self {
            key,
            phase: Phase::New,
            number,
            records,
            reserved_bytes: 0,
            is_fragment: false,
            whole: None,
            live: Vec::new(),
            copies: 0,
            last_sent_at: Moment::ZERO,
            next_server: server,
            insists_until: Moment::ZERO,
            not_before: Moment::ZERO,
            setbacks: Vec::new(),
            failures_this_round: 0,
            rounds: 0,
            deadlines_missed: 0,
            may_hang: false,
            idle_refusals: 0,
            runs_alone: false,
            evidence: None,
        }
    }

    pub fn label(&self) -> ChunkLabel {
        ChunkLabel {
            number: self.number,
            first: self.key.first,
            records: self.records.len(),
            is_fragment: self.is_fragment,
        }
    }

    pub fn is_being_confirmed(&self) -> bool {
        self.evidence.as_ref().is_some_and(Evidence::is_being_confirmed)
    }

    /// Two chunks with no history, the first of `count` records. Both go where this one would.
    /// Only the first keeps the phase, so that a failover is reported once.
    pub fn split(mut self, count: usize) -> [Self; 2] {
        let bytes = self.records.byte_len();
        let front = self.records.take_front(count);
        let share = front.byte_len() as f64 / bytes as f64;
        let front_reserve = (self.reserved_bytes as f64 * share) as usize;
        let piece = |first, records, reserved_bytes, phase| Self {
            phase,
            reserved_bytes,
            is_fragment: true,
            may_hang: self.may_hang,
            runs_alone: self.runs_alone,
            ..Self::new(ChunkKey { first, ..self.key }, self.number, records, self.next_server)
        };
        let back_first = self.key.first + count as u64;
        [
            piece(self.key.first, front, front_reserve, self.phase),
            piece(back_first, self.records, self.reserved_bytes - front_reserve, Phase::Searching),
        ]
    }
}
