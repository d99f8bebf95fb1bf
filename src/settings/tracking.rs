//! Whether and where a run or a worker reports its events.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::secret;
use crate::tracking::{Backend, Settings, Shipper, Tracker, WhenFull};
use crate::units::{self, Size, Time};

#[derive(clap::Args)]
#[command(next_help_heading = "Tracking")]
pub struct TrackingSettings {
    /// Record what happens to each record: file:events.jsonl, sqlite:events.db or postgres://...
    #[arg(long, value_name = "BACKEND", value_parser = secret::<Backend>())]
    pub track: Option<Backend>,

    /// The field that names a record; one without it is tracked as FILE:LINE
    #[arg(long, value_name = "FIELD", default_value = "id")]
    reference: String,

    /// A tag for these events, which follows the records to workers and hubs
    #[arg(long, value_name = "TAG")]
    pub batch: Option<String>,

    /// Where events wait for the back end [default: OUTPUT.spool, or a folder named after the component]
    #[arg(long, value_name = "FOLDER")]
    spool_dir: Option<PathBuf>,

    /// Commit events after this long [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    flush_after: Option<Duration>,

    /// Or as soon as there are this many [default: 100000]
    #[arg(long, value_name = "N")]
    flush_events: Option<usize>,

    /// The most that the spool holds [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    spool_limit: Option<u64>,

    /// What to do beyond that [default: wait]
    #[arg(long, value_name = "ACTION")]
    when_full: Option<WhenFull>,
}

impl TrackingSettings {
    /// `None` if nothing is to be tracked.
    pub fn start(
        &self,
        source: String,
        usual_spool: &Path,
    ) -> Result<Option<Arc<Tracker>>, String> {
        let usual = Settings::default();
        let settings = Settings {
            backend: self.track.clone(),
            spool_dir: self.spool_dir.clone(),
            flush_after: self.flush_after.map_or(usual.flush_after, Time),
            flush_events: self.flush_events.unwrap_or(usual.flush_events),
            spool_limit: self.spool_limit.map_or(usual.spool_limit, Size),
            when_full: self.when_full.unwrap_or(usual.when_full),
        };
        let Some(shipper) = Shipper::start(&settings, source, usual_spool)? else {
            return Ok(None);
        };
        let tracker = Tracker::start(shipper, self.reference.clone(), self.batch.clone());
        Ok(Some(Arc::new(tracker.map_err(|error| error.to_string())?)))
    }
}
