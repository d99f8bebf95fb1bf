//! Stands in for the actors, the network, the clock and the lane's two ends.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::checker::{Checker, Verdict, record};
use super::fleet::{Answer, Model, Nature, Server, Trouble, failure};
use super::secs;
use crate::event::Event;
use crate::schedule::{AttemptId, Command, Input, LaneId, Moment, Order, Schedule};
use crate::{
    Failure, FailureKind, LaneOptions, Part, PoolConfig, PoolError, Records, Reply, ServerNumber,
};

const LANE: LaneId = LaneId(0);
const MOST_STEPS: usize = 3_000_000;

#[derive(Clone, Debug)]
pub struct Setup {
    pub config: PoolConfig,
    pub servers: Vec<Model>,
    pub records: usize,
    pub unusual: BTreeMap<usize, Nature>,
    pub expansion: usize,
    pub block_records: usize,
    pub block_interval: Duration,
    pub reader_stalls: Range<Moment>,
    pub worker_panics: Vec<(Moment, usize)>,
    pub is_strained: bool,
    pub seed: u64,
    pub prints_story: bool,
}

impl Setup {
    /// A run with chunks of ten records.
    pub fn new(servers: impl Into<Vec<Model>>, records: usize) -> Self {
        Self {
            config: PoolConfig { chunk_records: 10.try_into().ok(), ..PoolConfig::default() },
            servers: servers.into(),
            records,
            unusual: BTreeMap::new(),
            expansion: 1,
            block_records: 1000,
            block_interval: Duration::ZERO,
            reader_stalls: Moment::ZERO..Moment::ZERO,
            worker_panics: Vec::new(),
            is_strained: false,
            seed: 0,
            prints_story: false,
        }
    }

    pub fn run(&self) -> Result<Outcome, String> {
        if self.prints_story {
            println!("{self:?}");
        }
        let mut world = World::new(self);
        while world.ending.is_none() {
            world.step().map_err(|why| format!("at {:?}: {why}", world.now))?;
        }
        let World { ending, now, checker, events, .. } = world;
        let ending = ending.unwrap();
        if ending.is_ok() && checker.delivered != self.records as u64 {
            return Err(format!("only {} records came out", checker.delivered));
        }
        Ok(Outcome { ending, took: now, seen: checker, events })
    }
}

pub struct Outcome {
    pub ending: Result<(), PoolError>,
    pub took: Duration,
    pub seen: Checker,
    pub events: Vec<(Moment, Event)>,
}

enum Happening {
    Answer(AttemptId, Result<Reply, Failure>),
    Pong(ServerNumber, Result<(), Failure>),
    Death(ServerNumber),
    WorkerPanic(ServerNumber),
    InputReady,
    ReaderReady,
}

struct Arrival {
    server: ServerNumber,
    attempt: AttemptId,
    records: Records,
    others: usize,
}

struct World<'a> {
    setup: &'a Setup,
    schedule: Schedule,
    servers: Vec<Server>,
    checker: Checker,
    random: fastrand::Rng,
    now: Moment,
    steps: usize,
    agenda: BTreeMap<(Moment, usize), Happening>,
    planned: usize,
    fed: usize,
    held_bytes: usize,
    input_is_blocked: bool,
    unread: VecDeque<Part>,
    events: Vec<(Moment, Event)>,
    ending: Option<Result<(), PoolError>>,
}

impl<'a> World<'a> {
    fn new(setup: &'a Setup) -> Self {
        let mut world = Self {
            setup,
            schedule: Schedule::new(setup.servers.len(), setup.config.clone()),
            servers: setup.servers.iter().cloned().map(Server::new).collect(),
            checker: Checker::new(&setup.config, setup.servers.len(), setup.expansion),
            random: fastrand::Rng::with_seed(setup.seed),
            now: Moment::ZERO,
            steps: 0,
            agenda: BTreeMap::new(),
            planned: 0,
            fed: 0,
            held_bytes: 0,
            input_is_blocked: false,
            unread: VecDeque::new(),
            events: Vec::new(),
            ending: None,
        };
        for (index, model) in setup.servers.iter().enumerate() {
            for (when, _) in model.troubles.iter().filter(|(_, what)| *what == Trouble::Dead) {
                world.plan(when.start, Happening::Death(ServerNumber::at(index)));
            }
        }
        for &(at, index) in &setup.worker_panics {
            world.plan(at, Happening::WorkerPanic(ServerNumber::at(index)));
        }
        world.plan(Moment::ZERO, Happening::InputReady);
        let options = LaneOptions { name: "lane".into(), ..LaneOptions::default() };
        world.tell(Input::LaneOpened { lane: LANE, options }).unwrap();
        world.tell(Input::StrainMeasured { is_strained: setup.is_strained }).unwrap();
        world
    }

    fn plan(&mut self, at: Moment, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), happening);
    }

    fn step(&mut self) -> Verdict {
        self.steps += 1;
        let next = self.agenda.first_key_value().map(|(&(at, _), _)| at);
        let alarm = self.schedule.deadline().filter(|&alarm| next.is_none_or(|next| alarm < next));
        self.now = self.now.max(alarm.or(next).ok_or("the run is stuck, with nothing due")?);
        if self.steps > MOST_STEPS || self.now > secs(100_000) {
            return Err("the run does not end".into());
        }
        if alarm.is_some() {
            return self.tell(Input::TimePassed);
        }
        match self.agenda.pop_first().unwrap().1 {
            Happening::Answer(attempt, result) => self.answer(attempt, result),
            Happening::Pong(server, result) => {
                if result.is_ok() {
                    self.checker.ping_passed(server);
                }
                self.tell(Input::PingEnded { server, result })
            }
            Happening::Death(server) => {
                self.servers[server.index()].die();
                let broken = || Err(failure(FailureKind::Broken));
                self.checker
                    .live_at(server)
                    .into_iter()
                    .try_for_each(|id| self.answer(id, broken()))
            }
            Happening::WorkerPanic(server) => {
                self.checker.live_at(server).into_iter().for_each(|id| self.checker.cancelled(id));
                self.agenda
                    .retain(|_, due| !matches!(due, Happening::Pong(from, _) if *from == server));
                self.tell(Input::WorkerRespawned { server })
            }
            Happening::InputReady => self.feed(),
            Happening::ReaderReady => self.read(),
        }
    }

    fn answer(&mut self, attempt: AttemptId, result: Result<Reply, Failure>) -> Verdict {
        if !self.checker.is_live(attempt) {
            return Ok(());
        }
        self.checker.answered(self.now, attempt, &result)?;
        self.tell(Input::AttemptEnded { attempt, result })
    }

    fn feed(&mut self) -> Verdict {
        let Setup { records, block_records, unusual, .. } = self.setup;
        if self.fed == *records {
            return self.tell(Input::FeedClosed { lane: LANE });
        }
        self.input_is_blocked = self.held_bytes >= self.setup.config.window_bytes();
        if self.input_is_blocked {
            return Ok(());
        }
        let block = self.fed..(self.fed + block_records).min(*records);
        self.fed = block.end;
        let text = block.map(|index| record(index, *unusual.get(&index).unwrap_or(&Nature::Sound)));
        let records = Records::from_lines(text.collect::<String>());
        self.held_bytes += records.weight();
        self.plan(self.now + self.setup.block_interval, Happening::InputReady);
        self.tell(Input::RecordsAdded { lane: LANE, records })
    }

    fn read(&mut self) -> Verdict {
        let mut bytes = 0;
        while let Some(part) = self.unread.pop_front() {
            self.checker.part_consumed(&part);
            self.held_bytes -= part.records.weight();
            bytes += part.reply_weight();
        }
        if std::mem::take(&mut self.input_is_blocked) {
            self.plan(self.now, Happening::InputReady);
        }
        self.tell(Input::RepliesConsumed { lane: LANE, bytes })
    }

    fn tell(&mut self, input: Input) -> Verdict {
        let mut reversed = Vec::new();
        for command in self.schedule.handle(self.now, input) {
            if self.setup.prints_story {
                println!("{:.4?} {command:?}", self.now);
            }
            match command {
                Command::Tell { server, order } => reversed.extend(self.order(server, order)?),
                Command::Deliver { part, .. } => {
                    self.checker.part_delivered(&part)?;
                    if self.unread.is_empty() {
                        let stall = &self.setup.reader_stalls;
                        let at = if stall.contains(&self.now) { stall.end } else { self.now };
                        self.plan(at, Happening::ReaderReady);
                    }
                    self.unread.push_back(part);
                }
                Command::EndLane { result, .. } => self.ending = Some(result),
                Command::Report(event) => self.events.push((self.now, event)),
            }
        }
        reversed.into_iter().rev().for_each(|arrival| self.arrive(arrival));
        Ok(())
    }

    /// Returns a chunk that is to arrive after those that are sent next.
    fn order(&mut self, server: ServerNumber, order: Order) -> Result<Option<Arrival>, String> {
        match order {
            Order::Ping => {
                let (at, result) = self.servers[server.index()].ping(self.now);
                self.plan(at, Happening::Pong(server, result));
            }
            Order::Cancel { attempt } => self.checker.cancelled(attempt),
            Order::Send { attempt, request } => {
                let others = self.checker.live_at(server).len();
                self.checker.request_sent(self.now, server, attempt, &request)?;
                let arrival = Arrival { server, attempt, records: request.records, others };
                if self.servers[server.index()].model.reverses_arrivals {
                    return Ok(Some(arrival));
                }
                self.arrive(arrival);
            }
        }
        Ok(None)
    }

    fn arrive(&mut self, Arrival { server: number, attempt, records, others }: Arrival) {
        let server = &mut self.servers[number.index()];
        match server.process(&records, self.now, others, self.setup.expansion, &mut self.random) {
            Answer::At(at, result) => self.plan(at, Happening::Answer(attempt, result)),
            Answer::Dies => {
                let dead = self.now..self.now + server.model.restart_time;
                server.model.troubles.push((dead, Trouble::Dead));
                self.plan(self.now, Happening::Death(number));
            }
            Answer::Never => {}
        }
    }
}
