//! How the pool paces its work.

use std::num::NonZeroUsize;
use std::time::Duration;

use chunkrelay_actors::PoolConfig;

use super::values;
use crate::protocol::Rule;

#[derive(clap::Args)]
#[command(next_help_heading = "Pace and failover")]
pub struct PoolSettings {
    /// Records in a chunk [default: tuned for each server]
    #[arg(long, value_name = "N")]
    pub chunk_records: Option<NonZeroUsize>,

    /// The most chunks in flight at each server [default: tuned for each server]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<NonZeroUsize>,

    /// How long a server may take over a chunk [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    pub timeout: Option<Duration>,

    /// How long to wait when no server can work, before stopping [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub wait: Option<Duration>,

    /// The memory that records and replies may take together [default: 96MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub memory: Option<usize>,

    /// The most requests per second, over all servers
    #[arg(long, value_name = "N", value_parser = values::request_interval)]
    pub rate: Option<Duration>,

    /// Send no copies of overdue chunks; a frozen server then costs a whole timeout
    #[arg(long)]
    pub no_hedge: bool,

    /// Move a status, or error replies that match a pattern, to another class: 500=bad-data
    #[arg(long, value_name = "MATCH=CLASS")]
    pub classify: Vec<Rule>,
}

impl PoolSettings {
    pub fn config(&self) -> PoolConfig {
        let mut config = PoolConfig::default();
        config.chunk_records = self.chunk_records;
        config.concurrency = self.concurrency;
        config.timeout = self.timeout.unwrap_or(config.timeout);
        config.wait = self.wait.unwrap_or(config.wait);
        config.memory_bytes = self.memory.unwrap_or(config.memory_bytes);
        config.request_interval = self.rate.unwrap_or_default();
        config.hedge = !self.no_hedge;
        config
    }
}
