//! Gets chunks of records to a pool of numbered, unreliable servers.
//!
//! This crate holds every decision on retry, health and splitting. It knows no file format, wire
//! protocol or command line: a record is a line of bytes, and a server is an [`Endpoint`]. Most
//! programs want the `chunkrelay` crate, which adds HTTP.

mod board;
mod config;
mod endpoint;
mod event;
mod histogram;
mod lane;
mod line_bounds;
mod outcome;
mod pool;
mod records;
mod schedule;
mod status;
mod strain;
mod supervisor;
mod timeline;
mod worker;

pub use config::PoolConfig;
pub use endpoint::{Endpoint, PING_TIMEOUT, Request, ServerNumber};
pub use histogram::Histogram;
pub use lane::{Departure, Feed, LaneOptions, Observer, Outdates, Results};
pub use outcome::{Failure, FailureKind, Part, PoolError, Rejection, Reply};
pub use pool::{Pool, Roster};
pub use records::Records;
pub use status::{ServerState, ServerStatus, Status};
pub use timeline::{Move, Span, Timeline};
