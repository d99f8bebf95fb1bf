//! What the schedule reports, and how the log words it. Nothing here decides anything.

use std::fmt;
use std::time::Duration;

use tracing::{debug, info, warn};

use crate::schedule::{AttemptId, LaneId};
use crate::{Departure, Failure, FailureKind, ServerNumber, ServerState};

/// A chunk as the log names it. Halves keep the number of the chunk that they came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChunkLabel {
    pub number: u64,
    pub first: u64,
    pub records: usize,
    pub is_fragment: bool,
}

impl fmt::Display for ChunkLabel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.first + 1;
        let to = self.first + self.records as u64;
        if from == to {
            write!(formatter, "chunk {} (record {from})", self.number)
        } else {
            write!(formatter, "chunk {} (records {from}-{to})", self.number)
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    ServerChanged {
        server: ServerNumber,
        from: ServerState,
        to: ServerState,
        reason: String,
    },
    SizeLimited {
        server: ServerNumber,
        records: usize,
    },
    AttemptStarted {
        server: ServerNumber,
        attempt: AttemptId,
        records: usize,
    },
    AttemptEnded {
        server: ServerNumber,
        attempt: AttemptId,
    },
    ChunkSent {
        lane: LaneId,
        departure: Departure,
    },
    AttemptFailed {
        server: ServerNumber,
        records: usize,
        took: Duration,
        failure: Failure,
    },
    ChunkCut,
    ChunkFinished {
        server: ServerNumber,
        records_in: usize,
        records_out: usize,
        took: Duration,
    },
    /// `next` is `server` again when no other can take it.
    ChunkResent {
        chunk: ChunkLabel,
        server: ServerNumber,
        failure: Failure,
        next: ServerNumber,
    },
    ChunkCopied {
        chunk: ChunkLabel,
        server: ServerNumber,
        waited: Duration,
        next: ServerNumber,
    },
    CopyWon {
        overtaken: ServerNumber,
    },
    ChunkHalved {
        chunk: ChunkLabel,
        server: ServerNumber,
        failure: Failure,
    },
    RecordRejected {
        chunk: ChunkLabel,
        server: ServerNumber,
        failure: Failure,
    },
    OutageBegan {
        /// `None` is for as long as it takes.
        wait: Option<Duration>,
        servers: String,
    },
    NothingSucceeded {
        servers: String,
    },
    OutageEnded {
        lasted: Duration,
    },
}

impl Event {
    /// The message tells the story; the fields repeat it for programs that read JSON logs.
    pub fn log(&self) {
        match self {
            Self::ServerChanged { server, from, to, reason } => {
                log_server_change(server.get(), *from, *to, reason);
            }
            Self::SizeLimited { server, records } => info!(
                event = "size_limited",
                server = server.get(),
                records,
                "server {server} now gets at most {records} records in a chunk"
            ),
            Self::ChunkResent { chunk, server, failure, next } => {
                log_resend(*chunk, server.get(), failure, next.get());
            }
            Self::ChunkCopied { chunk, server, waited, next } => warn!(
                event = "copy",
                chunk = chunk.number,
                server = server.get(),
                cause = "overdue",
                next_server = next.get(),
                "{chunk} is overdue on server {server} after {waited:.1?}; a copy goes to server {next}"
            ),
            Self::ChunkHalved { chunk, server, failure } => debug!(
                event = "halved",
                chunk = chunk.number,
                server = server.get(),
                cause = failure.kind.class(),
                "{chunk} is halved after failing on server {server}: {failure}"
            ),
            Self::RecordRejected { chunk, server, failure } => debug!(
                event = "rejected",
                chunk = chunk.number,
                server = server.get(),
                cause = failure.kind.class(),
                "{chunk} is rejected after failing on server {server}: {failure}"
            ),
            Self::NothingSucceeded { servers } => warn!(
                event = "nothing_succeeds",
                "nothing succeeds, not even single records, so they wait and none is rejected ({servers})"
            ),
            Self::OutageBegan { wait: None, servers } => {
                warn!(event = "outage", "no server can work; waiting for one ({servers})");
            }
            Self::OutageBegan { wait: Some(wait), servers } => warn!(
                event = "outage",
                "no server can work; waiting up to {wait:.0?} for one ({servers})"
            ),
            Self::OutageEnded { lasted } => {
                info!(event = "outage_ended", "work goes on after a wait of {lasted:.1?}");
            }
            Self::AttemptStarted { .. }
            | Self::AttemptEnded { .. }
            | Self::AttemptFailed { .. }
            | Self::ChunkSent { .. }
            | Self::ChunkCut
            | Self::ChunkFinished { .. }
            | Self::CopyWon { .. } => {}
        }
    }
}

fn log_server_change(server: usize, from: ServerState, to: ServerState, reason: &str) {
    use ServerState::{Benched, Down, Left, Silent, Trial, Up};
    let event = "server";
    let state = to.name();
    match (from, to) {
        (Left, _) => info!(event, server, state, "server {server} has joined"),
        (_, Left) => info!(event, server, state, "server {server} has left"),
        // A failed trial is the same trouble going on, and would repeat every few seconds.
        (Trial | Down | Benched, Down | Benched) => {
            debug!(event, server, state, "server {server} is still {state}: {reason}");
        }
        (_, Down | Benched) | (Up, Silent) => {
            warn!(event, server, state, "server {server} is {state}: {reason}")
        }
        (Trial | Down | Benched, Up) => info!(event, server, state, "server {server} is back"),
        _ => debug!(event, server, state, "server {server} is {state}"),
    }
}

fn log_resend(label: ChunkLabel, server: usize, failure: &Failure, next_server: usize) {
    let chunk = label.number;
    let cause = failure.kind.class();
    let error = failure.message.as_str();
    let (event, next) = if next_server == server {
        ("retry", "trying there again".to_owned())
    } else {
        ("failover", format!("next is server {next_server}"))
    };
    let story = format!("{label} failed on server {server} ({cause}: {error}); {next}");
    // Busy servers and the search for bad records are routine, and can come by the thousand.
    let is_search = label.is_fragment && failure.kind == FailureKind::Fault;
    if is_search || matches!(failure.kind, FailureKind::Busy { .. } | FailureKind::BadData) {
        debug!(event, chunk, server, cause, error, next_server, "{story}");
    } else {
        warn!(event, chunk, server, cause, error, next_server, "{story}");
    }
}
