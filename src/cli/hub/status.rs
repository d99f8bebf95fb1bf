//! `chunkrelay status`, and a job in words.

use bytesize::ByteSize;
use indicatif::HumanCount;
use reqwest::Method;

use super::client::{Client, HubFlags, call};
use crate::cli::table::{Table, counted, plain};
use crate::cli::{Abort, Exit};
use crate::hub::{Job, JobPage, Overview, Reject, RejectPage};
use crate::sql::name_of;

const JOBS_SHOWN: &str = "20";
const REJECTS_SHOWN: usize = 10;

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
                let poll = self.poll.map(|poll| poll.to_string());
                let job = client.ask(call(
                    Method::GET,
                    &["jobs", id],
                    &[("children", Some("true")), ("poll", poll.as_deref())],
                ))?;
                client.print(&job, || job_in_words(&job))?;
            }
            None => {
                let hub: Overview = client.ask(call(Method::GET, &["status"], &[]))?;
                let JobPage { jobs, .. } = client.ask(call(
                    Method::GET,
                    &["jobs"],
                    &[("limit", Some(JOBS_SHOWN)), ("batch", self.batch.as_deref())],
                ))?;
                let mut both = serde_json::json!(hub);
                both["jobs"] = serde_json::json!(jobs);
                client.print(&both, || hub_in_words(&hub) + &jobs_in_words(&jobs))?;
            }
        }
        Ok(Exit::Done)
    }
}

fn list_rejects(client: &Client<'_>, id: &str) -> Result<(), Abort> {
    let mut after = Some(0);
    while let Some(last) = after {
        let RejectPage { rejects, next } = client.ask(call(
            Method::GET,
            &["jobs", id, "rejects"],
            &[("after", Some(&last.to_string()))],
        ))?;
        rejects.iter().try_for_each(|reject| {
            client.print(reject, || reject_cells(reject).map(|cell| plain(&cell)).join("\t") + "\n")
        })?;
        after = next;
    }
    Ok(())
}

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn hub_in_words(hub: &Overview) -> String {
    let mut text = format!("hub {}: {} mode", hub.id, hub.mode);
    if hub.mode == "hash" {
        text += &format!(", salt {}", plain(&hub.salt));
    }
    text += &format!(
        "; {} queued, {} not yet routed",
        ByteSize(hub.queue_bytes),
        counted(hub.unrouted, "operation")
    );
    text.extend(hub.skew.map(|skew| format!("; skew {skew:.2}")));
    let mut table = Table::new(["child", "kind", ">documents", ">queued", "servers up", "trouble"]);
    let up = |servers: &[crate::hub::ServerOverview]| {
        format!(
            "{} of {}",
            servers.iter().filter(|server| server.state == "up").count(),
            servers.len()
        )
    };
    for child in &hub.children {
        table.add([
            child.name.clone(),
            child.kind.clone(),
            count(child.documents),
            count(child.queued),
            up(&child.servers),
            child.error.clone().unwrap_or_default(),
        ]);
    }
    if !hub.transform.is_empty() {
        let trouble = hub
            .transform
            .iter()
            .filter(|_| hub.unrouted > 0)
            .find_map(|server| server.last_error.clone());
        table.add([
            "(transform)".into(),
            "http".into(),
            String::new(),
            count(hub.unrouted),
            up(&hub.transform),
            trouble.unwrap_or_default(),
        ]);
    }
    format!("{text}\n\n{table}")
}

fn jobs_in_words(jobs: &[Job]) -> String {
    let mut table =
        Table::new(["job", "kind", "status", ">documents", ">rejected", "received", "batch"]);
    for job in jobs {
        let received = job
            .received
            .split_once('.')
            .map_or_else(|| job.received.clone(), |(second, _)| format!("{second}Z"));
        table.add([
            job.id.clone(),
            name_of(&job.kind),
            job.status.to_string(),
            count(job.documents),
            count(job.rejected),
            received,
            job.batch.clone().unwrap_or_default(),
        ]);
    }
    if jobs.is_empty() { "\nno jobs\n".into() } else { format!("\n{table}") }
}

fn reject_cells(Reject { reference, stage, child, error }: &Reject) -> [String; 3] {
    [
        reference.clone().unwrap_or_default(),
        child.clone().unwrap_or_else(|| format!("({})", name_of(stage))),
        error.clone(),
    ]
}

pub(super) fn job_in_words(job: &Job) -> String {
    let mut text =
        format!("job {} is {}: {}", job.id, job.status, counted(job.documents, "document"));
    text.extend(job.batch.as_ref().map(|batch| format!(" in batch {}", plain(batch))));
    text.extend((job.rejected > 0).then(|| format!(", {}", counted(job.rejected, "reject"))));
    text.extend(job.error.as_ref().map(|error| format!("; it waits for {}", plain(error))));
    let mut children = Table::new([
        "child",
        "status",
        ">documents",
        ">pending",
        ">rejected",
        "its job",
        "trouble",
    ]);
    for child in job.children.iter().flatten() {
        let [its_job, trouble] =
            [&child.job, &child.error].map(|cell| cell.clone().unwrap_or_default());
        children.add([
            child.name.clone(),
            child.status.to_string(),
            count(child.documents),
            count(child.pending),
            count(child.rejected),
            its_job,
            trouble,
        ]);
    }
    text += &format!("\n\n{children}");
    if job.rejected > 0 {
        let mut rejects = Table::new(["reference", "rejected by", "why"]);
        let all = job
            .rejects
            .iter()
            .chain(job.children.iter().flatten().flat_map(|child| &child.rejects));
        all.take(REJECTS_SHOWN).for_each(|reject| rejects.add(reject_cells(reject)));
        text += &format!(
            "\n{rejects}\n`chunkrelay status {0} --list-rejects` lists all, and `chunkrelay retry {0}` sends them again\n",
            job.id
        );
    }
    text
}
