//! Running totals, folded from the schedule's events.

use crate::event::Event;
use crate::{FailureKind, Histogram, ServerNumber};

/// Whether a server gets work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerState {
    /// It has not yet answered its first ping.
    Starting,
    /// It gets its full load.
    Up,
    /// A connection to it failed, and a ping will tell whether it is down.
    Checking,
    /// A chunk is overdue there. It gets no new work until it answers.
    Silent,
    /// It fails its ping.
    Down,
    /// It fails work that others can do, and is left alone for a while.
    Benched,
    /// It passed a ping after being down or benched, which earns it one chunk.
    Trial,
    /// It is no longer on the [`Roster`](crate::Roster), and only finishes the chunks that it has.
    Left,
}

impl ServerState {
    /// The state in a word, as logs and reports give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Up => "up",
            Self::Checking => "checking",
            Self::Silent => "silent",
            Self::Down => "down",
            Self::Benched => "benched",
            Self::Trial => "trial",
            Self::Left => "left",
        }
    }
}

/// What one server has done so far.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Its place in the list.
    pub number: ServerNumber,
    /// What its endpoint calls it.
    pub name: String,
    /// Whether it gets work.
    pub state: ServerState,
    /// Requests that it has not yet answered.
    pub in_flight: usize,
    /// Chunks, or pieces of chunks, whose answer was used.
    pub chunks: u64,
    /// The records in those chunks.
    pub records_in: u64,
    /// The records in its answers to them.
    pub records_out: u64,
    /// The times of those chunks.
    pub times: Histogram,
    /// Requests that failed.
    pub failures: u64,
    /// Chunks that left it for another server, having failed or been overtaken by a copy.
    pub failovers: u64,
    /// The latest failure, of a chunk or of a ping.
    pub last_error: Option<String>,
    /// Whether that failure is the last thing heard from it.
    pub is_failing: bool,
}

/// What a pool has done so far.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Chunks cut from the input. Halves and copies are not counted again.
    pub chunks: u64,
    /// Copies sent of overdue chunks.
    pub copies: u64,
    /// Every server, in order.
    pub servers: Vec<ServerStatus>,
}

impl Status {
    pub(crate) fn new() -> Self {
        Self { chunks: 0, copies: 0, servers: Vec::new() }
    }

    pub(crate) fn add_server(&mut self, name: String) {
        self.servers.push(ServerStatus {
            number: ServerNumber::at(self.servers.len()),
            name,
            state: ServerState::Starting,
            in_flight: 0,
            chunks: 0,
            records_in: 0,
            records_out: 0,
            times: Histogram::default(),
            failures: 0,
            failovers: 0,
            last_error: None,
            is_failing: false,
        });
    }

    /// Chunks that moved from one server to another.
    pub fn failovers(&self) -> u64 {
        self.servers.iter().map(|server| server.failovers).sum()
    }

    pub(crate) fn apply(&mut self, event: Event) {
        match event {
            Event::ServerChanged { server, to, reason, .. } => {
                let status = self.server(server);
                status.state = to;
                status.is_failing = !reason.is_empty();
                if status.is_failing {
                    status.last_error = Some(reason);
                }
            }
            Event::AttemptStarted { server, .. } => self.server(server).in_flight += 1,
            Event::AttemptEnded { server, .. } => self.server(server).in_flight -= 1,
            Event::AttemptFailed { server, failure, .. } => {
                let status = self.server(server);
                status.failures += 1;
                status.is_failing = true;
                status.last_error = Some(failure.message);
            }
            Event::ChunkCut => self.chunks += 1,
            Event::ChunkFinished { server, records_in, records_out, took } => {
                let status = self.server(server);
                status.chunks += 1;
                status.is_failing = false;
                status.records_in += records_in as u64;
                status.records_out += records_out as u64;
                status.times.record(took);
            }
            Event::ChunkResent { server, next, failure, .. } => {
                let is_failover = server != next && failure.kind != FailureKind::BadData;
                self.server(server).failovers += u64::from(is_failover);
            }
            // The failures were the record's.
            Event::RecordRejected { .. } => {
                for status in &mut self.servers {
                    if status.state == ServerState::Up {
                        status.is_failing = false;
                    }
                }
            }
            Event::ChunkCopied { .. } => self.copies += 1,
            Event::CopyWon { overtaken } => self.server(overtaken).failovers += 1,
            Event::SizeLimited { .. }
            | Event::ChunkSent { .. }
            | Event::ChunkHalved { .. }
            | Event::NothingSucceeded { .. }
            | Event::OutageBegan { .. }
            | Event::OutageEnded { .. } => {}
        }
    }

    fn server(&mut self, number: ServerNumber) -> &mut ServerStatus {
        &mut self.servers[number.index()]
    }
}
