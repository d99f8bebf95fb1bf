//! `chunkrelay ping`.

use std::sync::Arc;
use std::time::Instant;

use chunkrelay_actors::{Endpoint, FailureKind, PING_TIMEOUT};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde::Serialize;

use super::stdout::Output;
use super::table::Table;
use super::{Abort, Exit, General};
use crate::protocol::Fleet;
use crate::settings::{ApiSettings, ServerSettings};

/// Show whether each server answers; exits 1 if none does
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chunkrelay ping --server http://gpu1:7401 --server dns+http://workers:7401"
)]
pub(super) struct Arguments {
    /// Print only the URL of the lowest-numbered server that answers
    #[arg(long)]
    first: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    servers: ServerSettings,

    #[command(flatten)]
    api: ApiSettings,

    #[command(flatten)]
    general: General,
}

#[derive(Serialize)]
struct Answer {
    number: usize,
    url: String,
    state: &'static str,
    seconds: f64,
    error: Option<String>,
}

pub(super) fn main(arguments: &Arguments) -> Result<Exit, Abort> {
    arguments.general.logging.start();
    if arguments.servers.servers.is_empty() {
        return Err(
            "name the servers with --server URL, or in CHUNKRELAY_SERVER_1, _2 and so on".into()
        );
    }
    let mut protocol = arguments.servers.protocol();
    arguments.api.apply(&mut protocol, Default::default())?;
    let endpoints = Fleet::new(protocol, &arguments.servers.servers)?.endpoints;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answers = runtime.block_on(arguments.ping_in_order(&endpoints));
    // A name look-up that hangs must not hold up the answer.
    runtime.shutdown_background();
    let first = answers.iter().find(|answer| answer.error.is_none());
    if !arguments.first {
        arguments.output.print(&serde_json::json!({ "servers": answers }), || table(&answers))?;
    } else if let Some(first) = first {
        arguments.output.print(first, || format!("{}\n", first.url))?;
    } else {
        return Err(Abort::stopped(format!("no server answers\n{}", table(&answers).trim_end())));
    }
    Ok(if first.is_some() { Exit::Done } else { Exit::Stopped })
}

impl Arguments {
    /// Pings all at once. With `--first`, the answers end at the first good one.
    async fn ping_in_order(&self, endpoints: &[Arc<dyn Endpoint>]) -> Vec<Answer> {
        let numbered = (1..).zip(endpoints);
        let mut pings: FuturesOrdered<_> =
            numbered.map(|(number, endpoint)| ping(number, endpoint.as_ref())).collect();
        let mut answers = Vec::new();
        while let Some(answer) = pings.next().await {
            let is_enough = self.first && answer.error.is_none();
            answers.push(answer);
            if is_enough {
                break;
            }
        }
        answers
    }
}

async fn ping(number: usize, endpoint: &dyn Endpoint) -> Answer {
    let started = Instant::now();
    let (state, error) = match tokio::time::timeout(PING_TIMEOUT, endpoint.ping()).await {
        Ok(Ok(())) => ("up", None),
        Ok(Err(failure)) => match failure.kind {
            FailureKind::Busy { .. } | FailureKind::Misconfigured => {
                (failure.kind.class(), Some(failure.message))
            }
            _ => ("down", Some(failure.message)),
        },
        Err(_) => ("silent", Some(format!("no answer within {PING_TIMEOUT:?}"))),
    };
    Answer { number, url: endpoint.name(), state, seconds: started.elapsed().as_secs_f64(), error }
}

fn table(answers: &[Answer]) -> String {
    let mut table = Table::new([">", "", "", ""]);
    for Answer { number, url, state, seconds, error } in answers {
        let detail = error.clone().unwrap_or_else(|| format!("{:.1} ms", seconds * 1e3));
        table.add([number.to_string(), url.clone(), state.to_string(), detail]);
    }
    table.to_string()
}
