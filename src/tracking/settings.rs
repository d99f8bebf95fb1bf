//! The `[tracking]` table.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::Backend;
use crate::units::{Size, Time};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// With none, nothing is tracked.
    pub backend: Option<Backend>,
    pub spool_dir: Option<PathBuf>,
    pub flush_after: Time,
    pub flush_events: usize,
    pub spool_limit: Size,
    pub when_full: WhenFull,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: None,
            spool_dir: None,
            flush_after: Time(Duration::from_secs(1)),
            flush_events: 100_000,
            spool_limit: Size(1 << 30),
            when_full: WhenFull::Wait,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    /// Take in no new work until there is room
    Wait,
    /// Drop events, and record how many
    Discard,
}
