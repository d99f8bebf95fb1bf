//! `chunkrelay cancel`, `retry` and `rebuild`.

use reqwest::Method;

use super::client::{HubFlags, call};
use super::status::job_in_words;
use crate::cli::table::{counted, plain};
use crate::cli::{Abort, Exit};
use crate::hub::{Job, Retried};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay cancel 12")]
pub(in crate::cli) struct Cancel {
    /// The job's id, or just the number at its end
    job: String,

    #[command(flatten)]
    hub: HubFlags,
}

impl Cancel {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let job = client.ask(call(Method::POST, &["jobs", &self.job, "cancel"], &[]))?;
        client.print(&job, || job_in_words(&job)).map(|()| Exit::Done)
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
        let retried: Retried =
            client.ask(call(Method::POST, &["jobs", &self.job, "retry"], &[]))?;
        client.print(&retried, || {
            let mut text = format!(
                "job {} is {}: {} sent again\n",
                retried.id,
                retried.status,
                counted(retried.resent, "operation")
            );
            if retried.skipped_count > 0 {
                text += &format!(
                    "{} skipped, as these references have had later ones:\n",
                    counted(retried.skipped_count, "operation")
                );
            }
            text.extend(
                retried.skipped.iter().map(|reference| format!("  {}\n", plain(reference))),
            );
            text
        })?;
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
        let job: Job = client.ask(call(Method::POST, &["rebuild"], &query))?;
        if !self.sync {
            return client.print(&job, || format!("{}\n", job.id)).map(|()| Exit::Done);
        }
        client.sync_and_follow(&job)
    }
}
