//! A hub and its jobs, in words.

use bytesize::ByteSize;

use crate::cli::table::Table;
use crate::cli::words::{count, counted, plain};
use crate::hub::{Delivery, Job, Overview, Reject, Retried, ServerOverview};
use crate::sql::name_of;

const REJECTS_SHOWN: usize = 10;

pub(super) fn hub_in_words(hub: &Overview) -> String {
    let mut text = format!("hub {}: {} mode", hub.id, hub.mode);
    if hub.mode == "hash" {
        text += &format!(", salt {}", plain(&hub.salt));
    }
    let unrouted = counted(hub.unrouted, "operation");
    text += &format!("; {} queued, {unrouted} not yet routed", ByteSize(hub.queue_bytes));
    if let Some(skew) = hub.skew {
        text += &format!("; skew {skew:.2}");
    }
    format!("{text}\n\n{}", children_table(hub))
}

fn children_table(hub: &Overview) -> Table {
    let mut table = Table::new(["child", "kind", ">documents", ">queued", "servers up", "trouble"]);
    for child in &hub.children {
        table.add([
            child.name.clone(),
            child.kind.clone(),
            count(child.documents),
            count(child.queued),
            servers_up(&child.servers),
            child.error.clone().unwrap_or_default(),
        ]);
    }
    if !hub.transform.is_empty() {
        let last_error = hub.transform.iter().find_map(|server| server.last_error.clone());
        table.add([
            "(transform)".into(),
            "http".into(),
            String::new(),
            count(hub.unrouted),
            servers_up(&hub.transform),
            last_error.filter(|_| hub.unrouted > 0).unwrap_or_default(),
        ]);
    }
    table
}

fn servers_up(servers: &[ServerOverview]) -> String {
    let up = servers.iter().filter(|server| server.state == "up").count();
    format!("{up} of {}", servers.len())
}

pub(super) fn jobs_in_words(jobs: &[Job]) -> String {
    if jobs.is_empty() {
        return "no jobs\n".into();
    }
    let mut table =
        Table::new(["job", "kind", "status", ">documents", ">rejected", "received", "batch"]);
    for job in jobs {
        table.add([
            job.id.clone(),
            name_of(&job.kind),
            job.status.to_string(),
            count(job.documents),
            count(job.rejected),
            to_the_second(&job.received),
            job.batch.clone().unwrap_or_default(),
        ]);
    }
    table.to_string()
}

fn to_the_second(time: &str) -> String {
    time.split_once('.').map_or_else(|| time.into(), |(second, _)| format!("{second}Z"))
}

pub(super) fn job_in_words(job: &Job) -> String {
    let Job { id, status, .. } = job;
    let mut text = format!("job {id} is {status}: {}", counted(job.documents, "document"));
    if let Some(batch) = &job.batch {
        text += &format!(" in batch {}", plain(batch));
    }
    if job.rejected > 0 {
        text += &format!(", {}", counted(job.rejected, "reject"));
    }
    if let Some(error) = &job.error {
        text += &format!("; it waits for {}", plain(error));
    }
    text += &format!("\n\n{}", deliveries_table(job.children.as_deref().unwrap_or_default()));
    if job.rejected > 0 {
        text += &format!(
            "\n{}\n`chunkrelay status {id} --list-rejects` lists all, and `chunkrelay retry {id}` \
             sends them again\n",
            rejects_table(job)
        );
    }
    text
}

fn deliveries_table(deliveries: &[Delivery]) -> Table {
    let headings = ["child", "status", ">documents", ">pending", ">rejected", "its job", "trouble"];
    let mut table = Table::new(headings);
    for delivery in deliveries {
        table.add([
            delivery.name.clone(),
            delivery.status.to_string(),
            count(delivery.documents),
            count(delivery.pending),
            count(delivery.rejected),
            delivery.job.clone().unwrap_or_default(),
            delivery.error.clone().unwrap_or_default(),
        ]);
    }
    table
}

fn rejects_table(job: &Job) -> Table {
    let mut table = Table::new(["reference", "rejected by", "why"]);
    let at_children = job.children.iter().flatten().flat_map(|child| &child.rejects);
    for reject in job.rejects.iter().chain(at_children).take(REJECTS_SHOWN) {
        table.add(reject_cells(reject));
    }
    table
}

pub(super) fn reject_cells(Reject { reference, stage, child, error }: &Reject) -> [String; 3] {
    [
        reference.clone().unwrap_or_default(),
        child.clone().unwrap_or_else(|| format!("({})", name_of(stage))),
        error.clone(),
    ]
}

pub(super) fn retry_in_words(retried: &Retried) -> String {
    let resent = counted(retried.resent, "operation");
    let mut text = format!("job {} is {}: {resent} sent again\n", retried.id, retried.status);
    if retried.skipped_count > 0 {
        let skipped = counted(retried.skipped_count, "operation");
        text += &format!("{skipped} skipped, as these references have had later ones:\n");
    }
    for reference in &retried.skipped {
        text += &format!("  {}\n", plain(reference));
    }
    text
}
