//! The serving side: an HTTP server that runs each chunk through a closure, a command or a jq
//! filter. It knows nothing of the pool that calls it.

mod builder;
mod error;
mod exec;
mod filter;
mod function;
mod http;
mod local;
mod persistent;
mod shell;
mod tether;
mod watch;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::sync::OwnedSemaphorePermit;

pub use builder::WorkerBuilder;
pub use error::WorkError;
pub use filter::Filter;
pub use http::Worker;
pub use local::LocalWorkers;

/// The right to work on one chunk. Whatever does the work holds it until it has really stopped.
type Slot = OwnedSemaphorePermit;

/// Turns a chunk's lines into a reply's. The future is dropped if the client leaves.
trait Processor: Send + Sync + 'static {
    /// `chunk` is not empty, and ends with a newline.
    fn process(&self, chunk: Bytes, slot: Slot) -> LocalBoxFuture<'_, Result<Vec<u8>, WorkError>>;

    /// Called once, after the last chunk.
    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
