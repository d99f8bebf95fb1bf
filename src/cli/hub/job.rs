//! `chunkrelay cancel`, `retry` and `rebuild`.

use super::client::{HubFlags, post};
use super::wording::{job_in_words, retry_in_words};
use crate::cli::{Abort, Exit};
use crate::hub::{Job, Retried};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay cancel 12")]
pub(in crate::cli) struct Cancel {
    /// The job's id, or just the number at its end
    job: String,

    /// Drop moves between children that are half done too, which leaves their documents in neither
    #[arg(long)]
    drop_moves: bool,

    #[command(flatten)]
    hub: HubFlags,
}

impl Cancel {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let query = [("drop_moves", self.drop_moves.then_some("true"))];
        let job: Job = client.ask(post(&["jobs", &self.job, "cancel"], &query))?;
        client.output.print(&job, || job_in_words(&job))?;
        if !job.status.is_permanent() && !self.drop_moves {
            tracing::warn!(
                "what goes on is consolidation's, or finishes moves that are half done; \
                 --drop-moves drops those moves, and leaves their documents in neither child"
            );
        }
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay retry 12")]
pub(in crate::cli) struct Retry {
    /// The job's id, or just the number at its end
    job: String,

    /// Wait until the job has ended
    #[arg(long)]
    sync: bool,

    #[command(flatten)]
    hub: HubFlags,
}

impl Retry {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let retried: Retried = client.ask(post(&["jobs", &self.job, "retry"], &[]))?;
        client.output.print(&retried, || retry_in_words(&retried))?;
        if self.sync { client.follow(&[&retried.id]) } else { Ok(Exit::Done) }
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay rebuild album")]
pub(in crate::cli) struct Rebuild {
    /// A forwarded type [default: all of them]
    #[arg(value_name = "TYPE")]
    forwarded_type: Option<String>,

    /// Send even aggregates that have not changed, as to fill an index that was emptied
    #[arg(long)]
    resend: bool,

    /// Wait until the aggregates have reached the children
    #[arg(long)]
    sync: bool,

    #[command(flatten)]
    hub: HubFlags,
}

impl Rebuild {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let query =
            [("type", self.forwarded_type.as_deref()), ("resend", self.resend.then_some("true"))];
        let job: Job = client.ask(post(&["rebuild"], &query))?;
        if self.sync { client.sync_and_follow(&job) } else { client.leave(&job) }
    }
}
