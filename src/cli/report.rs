//! What a run did: the JSON of `--report`, and the summary for people.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use chunkrelay_actors::{ServerStatus, Status};
use indicatif::HumanCount;
use serde::Serialize;

use super::table::counted;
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
            HumanCount(self.records_written),
            HumanCount(self.records_rejected),
            counted(self.chunks, "chunk"),
            counted(self.failovers, "failover"),
        );
        let width = self.servers.iter().map(|server| server.url.len()).max().unwrap_or(0);
        let mut row = |number: &str,
                       url: &str,
                       state: &str,
                       [chunks, sent, got, failovers, seconds]: [&str; 5]| {
            let _ = writeln!(
                text,
                "{number:>2} {url:width$} {state:8} {chunks:>7} {sent:>10} {got:>10} {failovers:>9} {seconds:>7}"
            );
        };
        row("", "server", "state", ["chunks", "in", "out", "failovers", "seconds"]);
        for server in &self.servers {
            let counts = [server.chunks, server.records_in, server.records_out, server.failovers];
            let [chunks, sent, got, failovers] = counts.map(|count| HumanCount(count).to_string());
            let seconds = format!("{:.2}", server.seconds);
            row(
                &server.number.to_string(),
                &server.url,
                server.state,
                [&chunks, &sent, &got, &failovers, &seconds],
            );
        }
        if let Some(Usage { prompt_tokens, completion_tokens, answers_cut_off }) = self.usage {
            let [prompt, completion] = [prompt_tokens, completion_tokens].map(HumanCount);
            let _ = writeln!(text, "tokens: {prompt} prompt, {completion} completion");
            if answers_cut_off > 0 {
                let _ = writeln!(
                    text,
                    "{} stopped at the token limit",
                    counted(answers_cut_off, "answer")
                );
            }
        }
        if self.formulas_escaped > 0 {
            let cells = counted(self.formulas_escaped, "cell");
            let _ = writeln!(
                text,
                "{cells} that a spreadsheet would run got an apostrophe; --csv-verbatim turns that off"
            );
        }
        if let Some(file) = &self.rejects_file {
            let _ = writeln!(text, "the rejects are in {file}; --replay runs them again");
        }
        text
    }
}
