//! The settings of a relay.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chunkrelay_actors::PoolConfig;

use super::{Error, Relay};
use crate::protocol::dialect::{Framing, Native};
use crate::protocol::{Address, Fleet, Header, Protocol};

/// The settings of a [`Relay`]. Only a server is needed; mistakes surface in [`start`](Self::start).
#[derive(Default)]
#[must_use]
pub struct RelayBuilder {
    servers: Vec<Address>,
    protocol: Protocol,
    framing: Framing,
    pool: PoolConfig,
    mistake: Option<String>,
}

impl RelayBuilder {
    /// Adds a server. They are numbered from 1 in the order added.
    ///
    /// `http://user:password@host` sends that login, and `http://:token@host` that bearer token,
    /// to this server alone. `dns+http://name:port` adds a server for each address that the name
    /// has, now or later.
    pub fn server(mut self, url: impl AsRef<str>) -> Self {
        let number = self.servers.len() + 1;
        let address = url.as_ref().parse().map_err(|error| format!("server {number}: {error}"));
        let address = self.checked(address);
        self.servers.extend(address);
        self
    }

    /// Adds several servers.
    pub fn servers(self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        urls.into_iter().fold(self, Self::server)
    }

    /// Fixes the records in a chunk, which is otherwise tuned for each server.
    pub fn chunk_records(mut self, records: usize) -> Self {
        self.pool.chunk_records = self.positive("chunk_records", records);
        self
    }

    /// Fixes the most chunks in flight at each server, which is otherwise tuned.
    pub fn concurrency(mut self, chunks: usize) -> Self {
        self.pool.concurrency = self.positive("concurrency", chunks);
        self
    }

    /// How long a server may take over a chunk. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.pool.timeout = timeout;
        self
    }

    /// How long to wait when no server can work. The default is 5 minutes.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.pool.wait = wait;
        self
    }

    /// Bounds memory, 96 MiB by default. Each further stream that is open adds a quarter as much.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.pool.memory_bytes = bytes;
        self
    }

    /// Caps requests per second, over all servers.
    pub fn rate(mut self, per_second: f64) -> Self {
        let interval = Duration::try_from_secs_f64(1.0 / per_second);
        let interval = self.checked(interval.map_err(|_| "rate must be above 0".into()));
        self.pool.request_interval = interval.unwrap_or_default();
        self
    }

    /// Sends no copies of overdue chunks, so that a frozen server costs a whole timeout.
    pub fn no_hedge(mut self) -> Self {
        self.pool.hedge = false;
        self
    }

    /// Rejects records even when none at all succeeds, which is otherwise taken as a wrong set-up.
    pub fn reject_without_success(mut self) -> Self {
        self.pool.guard_setup = false;
        self
    }

    /// Takes replies as plain text, and not as JSON Lines.
    pub fn plain_lines(mut self) -> Self {
        self.framing.plain_lines = true;
        self
    }

    /// Takes a reply with more or fewer lines than its request as a fault.
    pub fn one_to_one(mut self) -> Self {
        self.framing.one_to_one = true;
        self
    }

    /// Adds a header to every request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let header = self.checked(Header::new(name, value));
        self.protocol.headers.extend(header);
        self
    }

    /// Sends a bearer token to every server that has no login of its own.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.protocol.token = Some(token.into());
        self
    }

    /// Trusts the authorities in this PEM file, beside the system's.
    pub fn ca_cert(mut self, path: impl Into<PathBuf>) -> Self {
        self.protocol.ca_cert = Some(path.into());
        self
    }

    /// Moves error replies to another failure class, as in `500=bad-data` or `cuda error=memory`.
    pub fn classify(mut self, rule: &str) -> Self {
        let rule = self.checked(rule.parse());
        self.protocol.rules.extend(rule);
        self
    }

    /// Starts the relay's thread. It does not wait for any server to answer.
    ///
    /// # Errors
    /// [`Error::Setup`], if a setting is not valid or there is no server.
    pub fn start(mut self) -> Result<Relay, Error> {
        if let Some(mistake) = self.mistake {
            return Err(Error::Setup(mistake));
        }
        self.protocol.dialect = Arc::new(Native { framing: self.framing, into: None });
        let pool = Fleet::new(self.protocol, &self.servers).map_err(Error::Setup)?.start(self.pool);
        Ok(Relay { pool: pool.map_err(|error| Error::Setup(error.to_string()))? })
    }

    fn positive(&mut self, name: &str, number: usize) -> Option<NonZeroUsize> {
        self.checked(NonZeroUsize::new(number).ok_or_else(|| format!("{name} must be at least 1")))
    }

    fn checked<T>(&mut self, result: Result<T, String>) -> Option<T> {
        result.map_err(|mistake| self.mistake.get_or_insert(mistake)).ok()
    }
}
