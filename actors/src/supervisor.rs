//! The actor that owns the schedule: it tells it the time, carries out its commands and respawns
//! worker actors. It decides nothing itself.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, System};
use tokio::sync::mpsc::UnboundedSender;

use crate::event::Event;
use crate::lane::Delivery;
use crate::schedule::{Command, Input, LaneId, Moment, Schedule};
use crate::strain::StrainGauge;
use crate::timeline::Recorder;
use crate::worker::Worker;
use crate::{Endpoint, LaneOptions, Observer, Part, PoolConfig, ServerNumber, Status};

/// Waking a lane's reader costs more than a small chunk does, so parts are handed over in batches.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_DELAY: Duration = Duration::from_millis(2);

pub(crate) enum Notice {
    LaneOpened { lane: LaneId, options: LaneOptions, reader: UnboundedSender<Delivery> },
    Happened(Input),
    WorkerStopped(ServerNumber),
    RosterChanged(Vec<Arc<dyn Endpoint>>),
    ShutDown,
}

pub(crate) struct Supervisor {
    schedule: Schedule,
    started: Instant,
    alarm: Option<(Moment, SpawnHandle)>,
    gauge: StrainGauge,
    endpoints: Vec<Arc<dyn Endpoint>>,
    on_roster: BTreeSet<ServerNumber>,
    workers: Vec<Addr<Worker>>,
    outboxes: HashMap<LaneId, Outbox>,
    board: Arc<Mutex<Board>>,
}

/// What the events have added up to, for any thread to read.
pub(crate) struct Board {
    pub status: Status,
    pub recorder: Recorder,
    pub started: Instant,
}

impl Board {
    pub fn new() -> Self {
        Self { status: Status::new(), recorder: Recorder::default(), started: Instant::now() }
    }

    pub fn add_server(&mut self, endpoint: &dyn Endpoint) {
        self.status.add_server(endpoint.name());
        self.recorder.add_server();
    }
}

struct Outbox {
    reader: UnboundedSender<Delivery>,
    observer: Option<Observer>,
    parts: Vec<Part>,
    bytes: usize,
}

impl Outbox {
    fn flush(&mut self) {
        self.bytes = 0;
        if !self.parts.is_empty() {
            // A reader that has left says so itself.
            let _ = self.reader.send(Delivery::Parts(mem::take(&mut self.parts)));
        }
    }
}

impl Supervisor {
    pub fn new(
        endpoints: Vec<Arc<dyn Endpoint>>,
        config: PoolConfig,
        board: Arc<Mutex<Board>>,
    ) -> Self {
        let started = board.lock().unwrap_or_else(PoisonError::into_inner).started;
        Self {
            schedule: Schedule::new(endpoints.len(), config),
            started,
            alarm: None,
            gauge: StrainGauge::default(),
            on_roster: (0..endpoints.len()).map(ServerNumber::at).collect(),
            endpoints,
            workers: Vec::new(),
            outboxes: HashMap::new(),
            board,
        }
    }

    fn spawn_worker(&self, server: ServerNumber, context: &Context<Self>) -> Addr<Worker> {
        Worker::spawn(server, self.endpoints[server.index()].clone(), context.address())
    }

    fn change_roster(&mut self, roster: Vec<Arc<dyn Endpoint>>, context: &mut Context<Self>) {
        let mut before = mem::take(&mut self.on_roster);
        for endpoint in roster {
            let server = self.number_of(endpoint, context);
            if self.on_roster.insert(server) && !before.remove(&server) {
                self.step(Input::ServerJoined { server }, context);
            }
        }
        for server in before {
            self.step(Input::ServerLeft { server }, context);
        }
    }

    /// A new endpoint gets the next number, and a worker actor.
    fn number_of(&mut self, endpoint: Arc<dyn Endpoint>, context: &Context<Self>) -> ServerNumber {
        let known = self.endpoints.iter().position(|known| Arc::ptr_eq(known, &endpoint));
        let server = ServerNumber::at(known.unwrap_or(self.endpoints.len()));
        if known.is_none() {
            self.board.lock().unwrap_or_else(PoisonError::into_inner).add_server(endpoint.as_ref());
            self.endpoints.push(endpoint);
            self.workers.push(self.spawn_worker(server, context));
        }
        server
    }

    fn step(&mut self, input: Input, context: &mut Context<Self>) {
        let now = self.started.elapsed();
        let strain = self.gauge.read(now).map(|is_strained| Input::StrainMeasured { is_strained });
        for input in [input].into_iter().chain(strain) {
            for command in self.schedule.handle(now, input) {
                self.carry_out(command, now, context);
            }
        }
        if let Some(deadline) = self.schedule.deadline()
            && self.alarm.is_none_or(|(set_for, _)| deadline < set_for)
        {
            let handle = context.run_later(deadline.saturating_sub(now), |this, context| {
                this.alarm = None;
                this.step(Input::TimePassed, context);
            });
            if let Some((_, replaced)) = self.alarm.replace((deadline, handle)) {
                context.cancel_future(replaced);
            }
        }
    }

    fn carry_out(&mut self, command: Command, now: Moment, context: &mut Context<Self>) {
        match command {
            Command::Tell { server, order } => self.workers[server.index()].do_send(order),
            Command::Deliver { lane, part } => self.deliver(lane, part, context),
            Command::EndLane { lane, result } => {
                if let Some(mut outbox) = self.outboxes.remove(&lane) {
                    outbox.flush();
                    let _ = outbox.reader.send(Delivery::End(result));
                }
            }
            Command::Report(event) => {
                event.log();
                if let Event::ChunkSent { lane, departure } = &event {
                    self.outboxes
                        .get(lane)
                        .and_then(|outbox| outbox.observer.as_ref())
                        .inspect(|observer| observer.0(departure));
                }
                let mut board = self.board.lock().unwrap_or_else(PoisonError::into_inner);
                board.recorder.apply(now, &event);
                board.status.apply(event);
            }
        }
    }

    fn deliver(&mut self, lane: LaneId, part: Part, context: &mut Context<Self>) {
        let Some(outbox) = self.outboxes.get_mut(&lane) else { return };
        outbox.bytes += part.records.byte_len() + part.reply_weight();
        outbox.parts.push(part);
        if outbox.bytes >= BATCH_BYTES {
            outbox.flush();
        } else if outbox.parts.len() == 1 {
            context.run_later(BATCH_DELAY, move |this, _| {
                this.outboxes.get_mut(&lane).map(Outbox::flush);
            });
        }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let servers = (0..self.endpoints.len()).map(ServerNumber::at);
        self.workers = servers.map(|server| self.spawn_worker(server, context)).collect();
        self.step(Input::TimePassed, context);
    }
}

/// However the supervisor ends, its thread must end too, or the lanes would wait for ever.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.outboxes.values_mut().for_each(Outbox::flush);
        if let Some(system) = System::try_current() {
            system.stop();
        }
    }
}

impl Message for Notice {
    type Result = ();
}

impl Handler<Notice> for Supervisor {
    type Result = ();

    fn handle(&mut self, notice: Notice, context: &mut Context<Self>) {
        match notice {
            Notice::LaneOpened { lane, options, reader } => {
                self.outboxes.insert(
                    lane,
                    Outbox {
                        reader,
                        observer: options.observer.clone(),
                        parts: Vec::new(),
                        bytes: 0,
                    },
                );
                self.step(Input::LaneOpened { lane, options }, context);
            }
            Notice::Happened(input) => self.step(input, context),
            Notice::WorkerStopped(server) => {
                self.workers[server.index()] = self.spawn_worker(server, context);
                self.step(Input::WorkerRespawned { server }, context);
            }
            Notice::RosterChanged(roster) => self.change_roster(roster, context),
            Notice::ShutDown => System::current().stop(),
        }
    }
}
