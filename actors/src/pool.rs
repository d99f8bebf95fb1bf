//! The handle to a pool. It owns the actix thread, so that callers need no actix and no runtime.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use actix::{Actor, Addr, System};

use crate::board::Board;
use crate::schedule::{Input, LaneId};
use crate::supervisor::{Notice, Supervisor};
use crate::{
    Endpoint, Feed, LaneOptions, Part, PoolConfig, PoolError, Records, Results, Status, Timeline,
    lane,
};

/// A running pool of numbered servers.
///
/// Clones share it. It stops on [`Pool::shut_down`], or when its last handle and lane are dropped.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

/// Changes which servers a [`Pool`] has. It does not keep the pool running.
pub struct Roster(Addr<Supervisor>);

impl Roster {
    /// Makes these the pool's servers. An endpoint that the pool has had before keeps its number,
    /// and a new one gets the next. Those left out finish their chunks, and get no more. An empty
    /// list changes nothing.
    pub fn set(&self, endpoints: Vec<Arc<dyn Endpoint>>) {
        if !endpoints.is_empty() {
            self.0.do_send(Notice::RosterChanged(endpoints));
        }
    }

    /// Whether the pool is still running.
    pub fn is_in_use(&self) -> bool {
        self.0.connected()
    }
}

struct Shared {
    supervisor: Addr<Supervisor>,
    thread: Mutex<Option<JoinHandle<()>>>,
    board: Arc<Board>,
    lanes_opened: AtomicU64,
    window_bytes: usize,
}

impl Pool {
    /// Starts the pool's thread and pings the servers, which are numbered from 1 in this order.
    /// The pool logs within the caller's current span.
    ///
    /// # Errors
    /// If there is no endpoint, or the thread cannot be started.
    pub fn start(endpoints: Vec<Arc<dyn Endpoint>>, config: PoolConfig) -> io::Result<Self> {
        if endpoints.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a pool needs a server"));
        }
        let board = Arc::new(Board::new());
        let window_bytes = config.window_bytes();
        let supervisor = Supervisor::new(endpoints, config, board.clone());
        let (started, address) = mpsc::channel();
        let span = tracing::Span::current();
        let thread = thread::Builder::new().name("chunkrelay-pool".into()).spawn(move || {
            let _in_span = span.enter();
            let system = System::new();
            let _ = started.send(system.block_on(async { supervisor.start() }));
            if let Err(error) = system.run() {
                tracing::error!("the pool's thread failed: {error}");
            }
        })?;
        Ok(Self(Arc::new(Shared {
            supervisor: address.recv().map_err(io::Error::other)?,
            thread: Mutex::new(Some(thread)),
            board,
            lanes_opened: AtomicU64::new(0),
            window_bytes,
        })))
    }

    /// Opens a lane: what goes into the feed comes out of the results, once and in order.
    ///
    /// Lanes share the servers in turn.
    pub fn open(&self, options: LaneOptions) -> (Feed, Results) {
        let id = LaneId(self.0.lanes_opened.fetch_add(1, Ordering::Relaxed));
        lane::open(self, id, options, self.0.window_bytes)
    }

    /// Sends some records in a lane of their own, and gives all their parts at once.
    ///
    /// # Errors
    /// If the lane ended with records unsettled.
    pub async fn process(
        &self,
        options: LaneOptions,
        records: Records,
    ) -> Result<Vec<Part>, PoolError> {
        let (mut feed, mut results) = self.open(options);
        feed.send(records).await?;
        drop(feed);
        let mut all = Vec::new();
        while let Some(parts) = results.next().await? {
            all.extend(parts);
        }
        Ok(all)
    }

    /// A handle with which servers can join and leave.
    pub fn roster(&self) -> Roster {
        Roster(self.0.supervisor.clone())
    }

    /// What the pool has done so far.
    pub fn status(&self) -> Status {
        self.0.board.status()
    }

    /// What each server has been doing lately.
    pub fn timeline(&self) -> Timeline {
        self.0.board.timeline()
    }

    /// Cuts no more chunks. Each lane ends once the chunks already cut from it have settled.
    pub fn drain(&self) {
        self.notify(Notice::Happened(Input::DrainRequested));
    }

    /// Drops the work in flight, fails the open lanes and waits for the pool's thread to end.
    pub fn shut_down(&self) {
        self.0.shut_down();
    }

    pub(crate) fn notify(&self, notice: Notice) {
        self.0.supervisor.do_send(notice);
    }
}

impl Shared {
    fn shut_down(&self) {
        self.supervisor.do_send(Notice::ShutDown);
        if let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() {
            // A panic there has been printed, and its lanes have failed.
            let _ = thread.join();
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.shut_down();
    }
}
