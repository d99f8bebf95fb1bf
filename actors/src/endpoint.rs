//! The pool's view of a server. It must not know how a request travels.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::{Failure, Records, Reply};

/// How long a ping may take before it counts as missed.
pub const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// A server's place in the list, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerNumber(usize);

impl ServerNumber {
    pub(crate) fn at(index: usize) -> Self {
        Self(index + 1)
    }

    pub(crate) fn index(self) -> usize {
        self.0 - 1
    }

    /// The number as users see it.
    pub fn get(self) -> usize {
        self.0
    }
}

impl fmt::Display for ServerNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// One chunk, on its way to one server.
#[derive(Clone, Debug)]
pub struct Request {
    /// Names the lane and the range of records. A resubmission repeats it; a half has its own.
    pub key: String,
    /// The records to process.
    pub records: Records,
    /// The tag of their lane.
    pub tag: Option<Arc<str>>,
    /// It is one record, sent only to test the server, and its reply is thrown away.
    pub is_control: bool,
}

/// One server. Its futures run on the pool's thread, inside a tokio runtime, and must not block.
///
/// An endpoint makes one attempt and classifies the result. The pool enforces deadlines, by
/// dropping the future, and does all retrying.
pub trait Endpoint: Send + Sync + 'static {
    /// What to call the server in logs and reports. It must hold no secret.
    fn name(&self) -> String;

    /// Asks whether the server can work.
    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>>;

    /// Has the server process one chunk.
    fn process(&self, request: Request) -> LocalBoxFuture<'_, Result<Reply, Failure>>;
}
