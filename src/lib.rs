//! Pushes records through a pool of unreliable HTTP servers. Every record comes out once, in
//! order, or as a rejection with the reason.
//!
//! A [`Relay`] is the sending side and a [`Worker`] is a server. Each runs on a thread of its own,
//! so both work from plain threads and from any async runtime. A [`Hub`] stores documents durably
//! and distributes them to search indexes.
//!
//! ```
//! use chunkrelay::{Relay, Worker};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let worker = Worker::builder().serve(|record| Ok(record.to_ascii_uppercase()))?;
//! let relay = Relay::builder().server(worker.url()).start()?;
//!
//! let results = relay.iter([r#"{"a":1}"#, r#"{"b":2}"#]).collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(results, [r#"{"A":1}"#, r#"{"B":2}"#]);
//! # Ok(()) }
//! ```

mod batch;
#[doc(hidden)]
pub mod cli;
mod consolidate;
#[cfg(test)]
mod damage;
mod files;
mod hub;
mod jq;
mod machine;
mod metrics;
mod protocol;
mod records;
mod relay;
mod server;
mod serving;
mod settings;
mod sql;
mod tls;
mod toml;
mod tracking;
mod units;
mod variables;
mod worker;

pub use bytes::Bytes;
pub use chunkrelay_actors::{
    Histogram, PoolError, ServerNumber, ServerState, ServerStatus, Status,
};
pub use consolidate::{Inspection, Link};
pub use hub::{
    Delivery, Hub, HubError, HubSettings, Job, JobKind, JobView, PushOptions, Reject, RejectPage,
    Retried, Stage,
};
pub use protocol::JobStatus;
pub use relay::{Error, Output, Rejected, Relay, RelayBuilder};
pub use server::{HubServer, HubServerBuilder};
pub use worker::{WorkError, Worker, WorkerBuilder};
