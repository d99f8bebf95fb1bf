//! The actor that owns the schedule: it tells it the time, carries out its commands and respawns
//! worker actors. It decides nothing itself.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, System};
use tokio::sync::mpsc::UnboundedSender;

use crate::board::Board;
use crate::event::Event;
use crate::lane::Delivery;
use crate::schedule::{Command, Input, LaneId, Moment, Schedule};
use crate::strain::StrainGauge;
use crate::worker::Worker;
use crate::{Endpoint, LaneOptions, Observer, Part, PoolConfig, ServerNumber};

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
    alarm: Option<Alarm>,
    gauge: StrainGauge,
    /// Every server that the pool has had, in the order of their numbers.
    endpoints: Vec<Arc<dyn Endpoint>>,
    /// By [`address_of`]. No address is ever reused, since `endpoints` keeps them all alive.
    numbers: HashMap<usize, ServerNumber>,
    on_roster: BTreeSet<ServerNumber>,
    workers: Vec<Addr<Worker>>,
    outboxes: HashMap<LaneId, Outbox>,
    board: Arc<Board>,
}

struct Alarm {
    set_for: Moment,
    handle: SpawnHandle,
}

/// The parts on their way to a lane's reader.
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
    pub fn new(endpoints: Vec<Arc<dyn Endpoint>>, config: PoolConfig, board: Arc<Board>) -> Self {
        let mut supervisor = Self {
            schedule: Schedule::new(endpoints.len(), config),
            alarm: None,
            gauge: StrainGauge::default(),
            endpoints: Vec::new(),
            numbers: HashMap::new(),
            on_roster: BTreeSet::new(),
            workers: Vec::new(),
            outboxes: HashMap::new(),
            board,
        };
        for endpoint in endpoints {
            let server = supervisor.enrol(endpoint);
            supervisor.on_roster.insert(server);
        }
        supervisor
    }

    /// Gives an endpoint the next number.
    fn enrol(&mut self, endpoint: Arc<dyn Endpoint>) -> ServerNumber {
        let server = ServerNumber::at(self.endpoints.len());
        self.board.add_server(endpoint.as_ref());
        self.numbers.entry(address_of(&endpoint)).or_insert(server);
        self.endpoints.push(endpoint);
        server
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
        if let Some(&server) = self.numbers.get(&address_of(&endpoint)) {
            return server;
        }
        let server = self.enrol(endpoint);
        self.workers.push(self.spawn_worker(server, context));
        server
    }

    fn step(&mut self, input: Input, context: &mut Context<Self>) {
        let now = self.board.now();
        let strain = self.gauge.read(now).map(|is_strained| Input::StrainMeasured { is_strained });
        for input in [input].into_iter().chain(strain) {
            for command in self.schedule.handle(now, input) {
                self.carry_out(command, now, context);
            }
        }
        self.set_alarm(now, context);
    }

    /// An alarm that is too early is left alone: it costs one idle step, and moving it costs more.
    fn set_alarm(&mut self, now: Moment, context: &mut Context<Self>) {
        let Some(deadline) = self.schedule.deadline() else { return };
        if self.alarm.as_ref().is_some_and(|alarm| alarm.set_for <= deadline) {
            return;
        }
        let handle = context.run_later(deadline.saturating_sub(now), |this, context| {
            this.alarm = None;
            this.step(Input::TimePassed, context);
        });
        if let Some(replaced) = self.alarm.replace(Alarm { set_for: deadline, handle }) {
            context.cancel_future(replaced.handle);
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
                if let Event::ChunkSent { lane, departure } = &event
                    && let Some(outbox) = self.outboxes.get(lane)
                    && let Some(observer) = &outbox.observer
                {
                    observer.0(departure);
                }
                self.board.apply(now, event);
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
                if let Some(outbox) = this.outboxes.get_mut(&lane) {
                    outbox.flush();
                }
            });
        }
    }
}

/// What makes an endpoint the same one: names need not be unique.
fn address_of(endpoint: &Arc<dyn Endpoint>) -> usize {
    Arc::as_ptr(endpoint).addr()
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
                let observer = options.observer.clone();
                let outbox = Outbox { reader, observer, parts: Vec::new(), bytes: 0 };
                self.outboxes.insert(lane, outbox);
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
