//! Every decision of the pool: an input and `now` go in, commands and one deadline come out.
//!
//! Nothing here does I/O, or depends on a clock or a random number, so a run can be replayed from
//! its inputs. [`Schedule`] holds the state, and each of these files adds one kind of reaction:
//!
//! - `lanes`: records arrive, settle and leave in order
//! - `dispatch`: what is sent, and where
//! - `attempts`: an attempt starts and ends
//! - `failover`: where a failed chunk goes
//! - `health`: whether its server is to blame
//! - `control`: telling bad records from bad servers
//! - `silence`: deadlines, and copies of overdue chunks
//! - `membership`: servers join and leave
//! - `outage`: when to wait and when to give up

mod attempts;
mod cap;
mod chance;
mod chunk;
mod control;
mod delay;
mod dispatch;
mod evidence;
mod failover;
mod health;
mod lanes;
mod membership;
mod outage;
mod server;
mod servers;
mod silence;
#[cfg(test)]
mod simulation;
mod timings;
mod tuner;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use self::attempts::Attempt;
use self::chance::Chance;
use self::chunk::{Chunk, ChunkKey};
use self::control::Controls;
use self::lanes::Lanes;
use self::outage::Outage;
use self::servers::Servers;
use self::timings::Timings;
use crate::event::Event;
use crate::{
    Failure, LaneOptions, Part, PoolConfig, PoolError, Records, Reply, Request, ServerNumber,
    ServerState,
};

/// A review of deadlines looks at every attempt and server, so the next waits this long for each.
const REVIEW_PAUSE: Duration = Duration::from_micros(20);

/// A point in time, as the time since the pool started.
pub(crate) type Moment = Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneId(pub u64);

/// Attempts are numbered as they are sent, so ids also tell which was sent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AttemptId(u64);

#[derive(Debug)]
pub(crate) enum Input {
    LaneOpened { lane: LaneId, options: LaneOptions },
    RecordsAdded { lane: LaneId, records: Records },
    FeedClosed { lane: LaneId },
    RepliesConsumed { lane: LaneId, bytes: usize },
    LaneAbandoned { lane: LaneId },
    DrainRequested,
    AttemptEnded { attempt: AttemptId, result: Result<Reply, Failure> },
    PingEnded { server: ServerNumber, result: Result<(), Failure> },
    WorkerRespawned { server: ServerNumber },
    ServerJoined { server: ServerNumber },
    ServerLeft { server: ServerNumber },
    StrainMeasured { is_strained: bool },
    TimePassed,
}

#[derive(Debug)]
pub(crate) enum Command {
    Tell { server: ServerNumber, order: Order },
    Deliver { lane: LaneId, part: Part },
    EndLane { lane: LaneId, result: Result<(), PoolError> },
    Report(Event),
}

/// What a server's worker actor is to do.
#[derive(Debug)]
pub(crate) enum Order {
    Send { attempt: AttemptId, request: Request },
    Cancel { attempt: AttemptId },
    Ping,
}

pub(crate) struct Schedule {
    config: PoolConfig,
    now: Moment,
    /// Nothing is due before this. It may be earlier than need be, never later.
    deadline: Option<Moment>,
    next_review_at: Moment,
    commands: Vec<Command>,
    servers: Servers,
    lanes: Lanes,
    /// Every chunk that is cut and not yet settled.
    chunks: BTreeMap<ChunkKey, Chunk>,
    /// The chunks with no attempt in flight.
    waiting: BTreeSet<ChunkKey>,
    /// The chunks that are owed a copy.
    overdue: BTreeSet<ChunkKey>,
    attempts: BTreeMap<AttemptId, Attempt>,
    latest_attempt: AttemptId,
    next_request_at: Moment,
    records_copied: u64,
    timings: Timings,
    chance: Chance,
    controls: Controls,
    /// Controls and abandoned attempts that must end before a newer record may be sent.
    stale_attempts: BTreeSet<AttemptId>,
    outage: Option<Outage>,
    /// The pool's own thread has no time to spare.
    is_strained: bool,
}

impl Schedule {
    pub fn new(servers: usize, config: PoolConfig) -> Self {
        Self {
            now: Moment::ZERO,
            deadline: Some(Moment::ZERO),
            next_review_at: Moment::ZERO,
            commands: Vec::new(),
            servers: Servers::new(servers, &config),
            lanes: Lanes::default(),
            chunks: BTreeMap::new(),
            waiting: BTreeSet::new(),
            overdue: BTreeSet::new(),
            attempts: BTreeMap::new(),
            latest_attempt: AttemptId::default(),
            next_request_at: Moment::ZERO,
            records_copied: 0,
            timings: Timings::of_pool(),
            chance: Chance::default(),
            controls: Controls::default(),
            stale_attempts: BTreeSet::new(),
            outage: None,
            is_strained: false,
            config,
        }
    }

    /// When to send [`Input::TimePassed`], if nothing else happens first.
    pub fn deadline(&self) -> Option<Moment> {
        self.deadline
    }

    pub fn handle(&mut self, now: Moment, input: Input) -> Vec<Command> {
        self.now = now;
        self.apply(input);
        if self.deadline.take_if(|deadline| *deadline <= now).is_some()
            && self.reached(self.next_review_at)
        {
            self.watch_attempts();
            self.send_due_pings();
            let reviewed = u32::try_from(self.attempts.len() + self.servers.len());
            self.next_review_at = self.after(REVIEW_PAUSE * reviewed.unwrap_or(u32::MAX));
        }
        self.dispatch();
        self.watch_for_outage();
        mem::take(&mut self.commands)
    }

    fn apply(&mut self, input: Input) {
        match input {
            Input::LaneOpened { lane, options } => self.open_lane(lane, options),
            Input::RecordsAdded { lane, records } => self.lanes.add(lane, records, self.now),
            Input::FeedClosed { lane } => self.end_input(lane),
            Input::RepliesConsumed { lane, bytes } => self.lanes.release(lane, bytes),
            Input::LaneAbandoned { lane } => self.end_lane(lane, Err(PoolError::ShutDown)),
            Input::DrainRequested => self.drain(),
            Input::AttemptEnded { attempt, result } => self.attempt_ended(attempt, result),
            Input::PingEnded { server, result } => self.ping_ended(server, result),
            Input::WorkerRespawned { server } => self.worker_respawned(server),
            Input::ServerJoined { server } => self.join(server),
            Input::ServerLeft { server } => self.set_state(server, ServerState::Left, ""),
            Input::StrainMeasured { is_strained } => self.is_strained = is_strained,
            Input::TimePassed => {}
        }
    }

    fn after(&self, delay: Duration) -> Moment {
        self.now.saturating_add(delay)
    }

    fn wake_at(&mut self, moment: Moment) {
        self.deadline = Some(self.deadline.map_or(moment, |deadline| deadline.min(moment)));
    }

    /// Whether `moment` has come. If not, the schedule is woken when it does.
    fn reached(&mut self, moment: Moment) -> bool {
        if moment > self.now {
            self.wake_at(moment);
        }
        moment <= self.now
    }

    fn tell(&mut self, server: ServerNumber, order: Order) {
        self.commands.push(Command::Tell { server, order });
    }

    fn report(&mut self, event: Event) {
        self.commands.push(Command::Report(event));
    }
}
