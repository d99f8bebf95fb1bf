//! What a user can decide about a pool.

use std::num::NonZeroUsize;
use std::time::Duration;

/// The settings of a pool. The defaults suit most jobs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolConfig {
    /// Records in a chunk. `None` tunes it for each server.
    pub chunk_records: Option<NonZeroUsize>,
    /// The most records that a server takes in one request, however `chunk_records` is found.
    pub most_chunk_records: usize,
    /// Tuning makes quick chunks about this large. Larger ones spread a request's cost further, and
    /// smaller ones stay in the processor's cache.
    pub worthwhile_bytes: usize,
    /// The most chunks in flight at each server. `None` tunes it for each server.
    pub concurrency: Option<NonZeroUsize>,
    /// How long a server may take over a chunk. A chunk that misses it gets twice as long, twice.
    pub timeout: Duration,
    /// How long to wait when no server can work, before the open lanes fail.
    pub wait: Duration,
    /// Bytes that records and replies may occupy: a quarter for each lane's input, a quarter for replies.
    pub memory_bytes: usize,
    /// Whether an overdue chunk gets a copy. Without copies, a frozen server costs a `timeout`.
    pub hedge: bool,
    /// The least time between two requests, over all servers.
    pub request_interval: Duration,
    /// Whether to fail, rejecting nothing, when no record at all succeeds.
    pub guard_setup: bool,
    /// Whether to back off and keep trying, where lanes would otherwise fail. `wait` is then unused.
    pub never_stops: bool,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            chunk_records: None,
            most_chunk_records: usize::MAX,
            worthwhile_bytes: 768 << 10,
            concurrency: None,
            timeout: Duration::from_secs(10 * 60),
            wait: Duration::from_secs(5 * 60),
            memory_bytes: 96 << 20,
            hedge: true,
            request_interval: Duration::ZERO,
            guard_setup: true,
            never_stops: false,
        }
    }
}

impl PoolConfig {
    /// The room for a lane's input, and equally the room for replies. The other half is for what
    /// holding them costs besides: network buffers, and the allocator's slack.
    pub(crate) fn window_bytes(&self) -> usize {
        self.memory_bytes / 4
    }
}
