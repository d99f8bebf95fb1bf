//! What a run did: the JSON of `--report`, and the summary for people.

use std::path::PathBuf;
use std::time::Duration;

use chunkrelay_actors::{ServerStatus, Status};
use serde::Serialize;

use super::table::Table;
use super::words::{count, counted};
use crate::batch::Counts;
use crate::protocol::Usage;

/// Records are counted over the whole job; chunks, seconds and servers over this run of it.
#[derive(Serialize)]
pub(super) struct Report {
    pub status: &'static str,
    pub error: Option<String>,
    records_read: u64,
    records_done: u64,
    records_rejected: u64,
    records_pending: u64,
    records_written: u64,
    records_resumed: u64,
    chunks: u64,
    failovers: u64,
    copies: u64,
    seconds: f64,
    rejects_file: Option<String>,
    pub formulas_escaped: u64,
    pub usage: Option<Usage>,
    servers: Vec<ServerReport>,
}

#[derive(Serialize)]
struct ServerReport {
    number: usize,
    url: String,
    state: &'static str,
    chunks: u64,
    records_in: u64,
    records_out: u64,
    failures: u64,
    failovers: u64,
    seconds: f64,
    last_error: Option<String>,
}

impl From<ServerStatus> for ServerReport {
    fn from(server: ServerStatus) -> Self {
        Self {
            number: server.number.get(),
            url: server.name,
            state: server.state.name(),
            chunks: server.chunks,
            records_in: server.records_in,
            records_out: server.records_out,
            failures: server.failures,
            failovers: server.failovers,
            seconds: server.times.sum().as_secs_f64(),
            last_error: server.last_error,
        }
    }
}

impl Report {
    pub fn new(
        counts: Counts,
        pool: Status,
        took: Duration,
        rejects: Option<PathBuf>,
        error: Option<String>,
    ) -> Self {
        Self {
            status: if error.is_some() { "stopped" } else { "finished" },
            error,
            records_read: counts.read,
            records_done: counts.done,
            records_rejected: counts.rejected,
            records_pending: counts.pending(),
            records_written: counts.written,
            records_resumed: counts.resumed,
            chunks: pool.chunks,
            failovers: pool.failovers(),
            copies: pool.copies,
            seconds: took.as_secs_f64(),
            rejects_file: rejects
                .filter(|_| counts.rejected > 0)
                .map(|path| path.display().to_string()),
            formulas_escaped: 0,
            usage: None,
            servers: pool.servers.into_iter().map(ServerReport::from).collect(),
        }
    }

    pub fn summary(&self) -> String {
        let mut text = format!(
            "{} in {:.2} s: {} in, {} out, {} rejected; {}, {}\n",
            self.status,
            self.seconds,
            counted(self.records_read, "record"),
            count(self.records_written),
            count(self.records_rejected),
            counted(self.chunks, "chunk"),
            counted(self.failovers, "failover"),
        );
        text += &self.servers_table().to_string();
        if let Some(usage) = self.usage {
            let prompt = count(usage.prompt_tokens);
            let completion = count(usage.completion_tokens);
            text += &format!("tokens: {prompt} prompt, {completion} completion\n");
            if usage.answers_cut_off > 0 {
                let answers = counted(usage.answers_cut_off, "answer");
                text += &format!("{answers} stopped at the token limit\n");
            }
        }
        if self.formulas_escaped > 0 {
            let cells = counted(self.formulas_escaped, "cell");
            text += &format!(
                "{cells} that a spreadsheet would run got an apostrophe; --csv-verbatim turns \
                 that off\n"
            );
        }
        if let Some(file) = &self.rejects_file {
            text += &format!("the rejects are in {file}; --replay runs them again\n");
        }
        text
    }

    fn servers_table(&self) -> Table {
        let headings = [">", "server", "state", ">chunks", ">in", ">out", ">failovers", ">seconds"];
        let mut table = Table::new(headings).narrow();
        for server in &self.servers {
            table.add([
                server.number.to_string(),
                server.url.clone(),
                server.state.into(),
                count(server.chunks),
                count(server.records_in),
                count(server.records_out),
                count(server.failovers),
                format!("{:.2}", server.seconds),
            ]);
        }
        table
    }
}
