//! `chunkrelay status`.

use super::client::{Client, HubFlags, get};
use super::wording::{hub_in_words, job_in_words, jobs_in_words, reject_cells};
use crate::cli::words::tabbed;
use crate::cli::{Abort, Exit};
use crate::hub::{JobPage, Overview, RejectPage};

const JOBS_SHOWN: &str = "20";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay status --hub http://127.0.0.1:7400")]
pub(in crate::cli) struct Status {
    /// The job's id, or just the number at its end
    job: Option<String>,

    /// Ask the job's children now, or give what is stored [default: the hub's poll_children]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    poll: Option<bool>,

    /// List only the jobs with this tag
    #[arg(long, value_name = "TAG")]
    batch: Option<String>,

    /// List all of the job's rejects, and nothing else
    #[arg(long, requires = "job")]
    list_rejects: bool,

    #[command(flatten)]
    hub: HubFlags,
}

impl Status {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        match &self.job {
            Some(id) if self.list_rejects => list_rejects(&client, id)?,
            Some(id) => {
                let job = client.job(id, self.poll)?;
                client.output.print(&job, || job_in_words(&job))?;
            }
            None => show_hub(&client, self.batch.as_deref())?,
        }
        Ok(Exit::Done)
    }
}

fn show_hub(client: &Client, batch: Option<&str>) -> Result<(), Abort> {
    let hub: Overview = client.ask(get(&["status"], &[]))?;
    let JobPage { jobs, .. } =
        client.ask(get(&["jobs"], &[("limit", Some(JOBS_SHOWN)), ("batch", batch)]))?;
    let mut both = serde_json::json!(hub);
    both["jobs"] = serde_json::json!(jobs);
    Ok(client
        .output
        .print(&both, || format!("{}\n{}", hub_in_words(&hub), jobs_in_words(&jobs)))?)
}

fn list_rejects(client: &Client, id: &str) -> Result<(), Abort> {
    let mut printer = client.output.printer();
    let mut after = Some(0);
    while let Some(last) = after {
        let RejectPage { rejects, next } =
            client.ask(get(&["jobs", id, "rejects"], &[("after", Some(&last.to_string()))]))?;
        let printed = rejects
            .iter()
            .try_for_each(|reject| printer.print(reject, || tabbed(reject_cells(reject))));
        after = next.filter(|_| printed.is_continue());
    }
    Ok(printer.finish()?)
}
