//! What comes out of a relay.

use bytes::Bytes;
use chunkrelay_actors::ServerNumber;

/// The results of one [`submit`](super::Relay::submit).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Output {
    /// The lines that the servers answered with, in order.
    pub records: Vec<Bytes>,
    /// The records that they refuse, in order.
    pub rejected: Vec<Rejected>,
}

/// A record that fails alone, on servers that do complete others.
#[derive(Clone, Debug, thiserror::Error)]
#[error("record {index} was rejected by server {server}: {error}")]
#[non_exhaustive]
pub struct Rejected {
    /// Its place in the input, from 0.
    pub index: u64,
    /// The record as it was sent.
    pub record: Bytes,
    /// The last server that it failed on.
    pub server: ServerNumber,
    /// How it failed there.
    pub error: String,
}
