//! The settings of a worker.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use super::function::Function;
use super::watch::Watch;
use super::{Filter, Processor, WorkError, Worker};
use crate::machine::cores;
use crate::serving::Door;
use crate::tracking::Tracker;

/// The settings of a [`Worker`]. By default it listens on a free loopback port.
#[derive(Default)]
#[must_use]
pub struct WorkerBuilder {
    door: Door,
    slots: Option<usize>,
    watch: Watch,
}

impl WorkerBuilder {
    /// Where to listen. Beyond loopback it needs a [`token`](Self::token) or
    /// [`no_auth`](Self::no_auth).
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.door.address = Some(address);
        self
    }

    /// Serves on a socket that is already bound.
    pub fn listener(mut self, listener: TcpListener) -> Self {
        self.door.listener = Some(listener);
        self
    }

    /// How many chunks are processed at once, while the rest wait. The default is one per core.
    pub fn slots(mut self, slots: usize) -> Self {
        self.slots = Some(slots);
        self
    }

    /// Demands this bearer token of every request.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.door.token = Some(token.into());
        self
    }

    /// Lets anyone who can reach the address send work.
    pub fn no_auth(mut self) -> Self {
        self.door.no_auth = true;
        self
    }

    /// Serves a closure that turns one record into one result. It may block, and a panic in it is
    /// a fault of that chunk alone.
    ///
    /// # Errors
    /// If the address cannot be bound, or is open to others with no token.
    pub fn serve<R: AsRef<[u8]>>(
        self,
        process: impl Fn(&[u8]) -> Result<R, WorkError> + Send + Sync + 'static,
    ) -> io::Result<Worker> {
        self.serve_chunks(move |records| records.iter().map(|record| process(record)).collect())
    }

    /// Serves a closure that takes a whole chunk, as a model does, and gives any number of results.
    ///
    /// ```
    /// # use chunkrelay::{Relay, Worker};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let worker = Worker::builder().serve_chunks(|records| {
    ///     Ok(records.iter().filter(|record| record.len() > 1).map(|record| record.to_vec()).collect())
    /// })?;
    /// let relay = Relay::builder().server(worker.url()).start()?;
    /// assert_eq!(relay.submit_blocking(["1", "22", "3"])?.records, ["22"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`serve`](Self::serve).
    pub fn serve_chunks<R: AsRef<[u8]>>(
        self,
        process: impl Fn(&[&[u8]]) -> Result<Vec<R>, WorkError> + Send + Sync + 'static,
    ) -> io::Result<Worker> {
        self.start(Arc::new(Function::of_records(process)))
    }

    pub(crate) fn tracker(mut self, tracker: Option<Arc<Tracker>>) -> Self {
        self.watch.tracker = tracker;
        self
    }

    pub(crate) fn serve_filter(mut self, filter: &Filter) -> io::Result<Worker> {
        self.slots = self.slots.or(filter.usual_slots());
        self.start(filter.processor().map_err(io::Error::other)?)
    }

    fn start(self, processor: Arc<dyn Processor>) -> io::Result<Worker> {
        let (listener, guard) = self.door.open()?;
        let slots = self.slots.unwrap_or_else(cores).clamp(1, u16::MAX.into());
        Worker::start(listener, guard, slots, self.watch, processor)
    }
}
