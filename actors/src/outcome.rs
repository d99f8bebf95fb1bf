//! What can become of an attempt, of a record and of a lane.

use std::time::Duration;

use bytes::Bytes;

use crate::{Records, ServerNumber};

/// A server's answer to one chunk.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// Newline-terminated lines.
    pub text: Bytes,
    /// How many lines there are.
    pub records: usize,
}

/// Why an attempt failed. It decides where the chunk goes and whether the server is blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// No connection could be made, so the server never saw the chunk.
    Unreachable,
    /// The connection broke with the chunk in flight.
    Broken,
    /// No answer came before the deadline.
    TimedOut,
    /// The server failed, or answered with something that was not asked for.
    Fault,
    /// The chunk was too large for the server.
    Memory,
    /// The server has no room now.
    Busy {
        /// How long it asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// The server refused something in the records.
    BadData,
    /// The address, the credentials or the certificate are wrong.
    Misconfigured,
}

impl FailureKind {
    /// The name of its failure class.
    pub fn class(self) -> &'static str {
        match self {
            Self::Unreachable | Self::Broken | Self::TimedOut => "connection",
            Self::Fault => "fault",
            Self::Memory => "memory",
            Self::Busy { .. } => "busy",
            Self::BadData => "bad-data",
            Self::Misconfigured => "misconfigured",
        }
    }

    /// Whether the chunk's records could have caused it.
    pub(crate) fn implicates_records(self) -> bool {
        !matches!(self, Self::Unreachable | Self::Busy { .. } | Self::Misconfigured)
    }

    /// Whether the server has said that it will not take these records.
    pub(crate) fn is_a_refusal(self) -> bool {
        matches!(self, Self::BadData | Self::Memory)
    }

    /// Whether it also happens by chance, to sound records on a working server.
    pub(crate) fn may_be_chance(self) -> bool {
        matches!(self, Self::Broken | Self::Fault | Self::Memory)
    }
}

/// A failed attempt or ping.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// How it was classified.
    pub kind: FailureKind,
    /// What happened, in the server's own words where it had any.
    pub message: String,
}

impl Failure {
    /// A failure of the given kind.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// Why one record was given up on.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// The last server that it failed on.
    pub server: ServerNumber,
    /// How it failed there.
    pub failure: Failure,
}

/// A settled run of consecutive records. A lane's parts come in order, with no gap or overlap.
#[derive(Clone, Debug)]
pub struct Part {
    /// The index in the lane of the first record.
    pub first: u64,
    /// The records as they were sent. A rejected part holds exactly one.
    pub records: Records,
    /// What became of them.
    pub result: Result<Reply, Rejection>,
}

impl Part {
    /// What its reply counts against the pool's memory. Each part costs some bookkeeping too.
    pub(crate) fn reply_weight(&self) -> usize {
        const BOOKKEEPING_BYTES: usize = 512;
        let content = match &self.result {
            Ok(reply) => reply.text.len(),
            Err(rejection) => rejection.failure.message.len(),
        };
        content + BOOKKEEPING_BYTES
    }
}

/// Why a lane ended with records unsettled.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// No server could work for as long as the pool may wait.
    #[error("no server could work for {waited:.0?}: {servers}")]
    Outage {
        /// How long the pool waited.
        waited: Duration,
        /// The last thing heard from the servers.
        servers: String,
    },
    /// Every server refuses the address, the credentials or the certificate.
    #[error("every server refuses these requests: {servers}")]
    Misconfigured {
        /// The last thing heard from the servers.
        servers: String,
    },
    /// Not even single records succeed, which points at the set-up and not at the data.
    #[error("nothing succeeds, not even single records, so nothing was rejected: {servers}")]
    NothingSucceeds {
        /// The last thing heard from the servers.
        servers: String,
    },
    /// The pool was drained or shut down.
    #[error("the pool was shut down")]
    ShutDown,
}
