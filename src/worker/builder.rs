//! The settings of a worker.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::function::Function;
use super::watch::Watch;
use super::{Filter, WorkError, Worker};
use crate::serving::{Door, OpenDoor};
use crate::tracking::Tracker;

/// The settings of a [`Worker`]. By default it listens on a free loopback port.
#[derive(Default)]
#[must_use]
pub struct WorkerBuilder {
    door: Door,
    slots: Option<usize>,
}

impl WorkerBuilder {
    /// Where to listen. Beyond loopback it needs a [`token`](Self::token) or
    /// [`no_auth`](Self::no_auth).
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.door.address = Some(address);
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

    /// Serves HTTPS, with the certificate chain and the private key in these PEM files.
    pub fn tls(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.door.tls = Some([chain.into(), key.into()]);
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
        let processor = Arc::new(Function::of_records(process));
        Worker::start(self.door.open()?, self.slots, Watch::default(), processor)
    }
}

impl Worker {
    pub(crate) fn of_filter(
        filter: &Filter,
        door: OpenDoor,
        slots: Option<usize>,
        tracker: Option<Arc<Tracker>>,
    ) -> io::Result<Self> {
        let mut watch = Watch::default();
        watch.tracker = tracker;
        let processor = filter.processor().map_err(io::Error::other)?;
        Self::start(door, slots.or(filter.usual_slots()), watch, processor)
    }
}
