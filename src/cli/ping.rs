//! `chunkrelay ping`.

use std::time::Instant;

use chunkrelay_actors::{Endpoint, FailureKind, PING_TIMEOUT};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde::Serialize;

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

    /// Print JSON
    #[arg(long)]
    json: bool,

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
    let mut answers = Vec::new();
    runtime.block_on(async {
        let mut pings: FuturesOrdered<_> = endpoints
            .iter()
            .zip(1..)
            .map(|(endpoint, number)| ping(number, endpoint.as_ref()))
            .collect();
        while let Some(answer) = pings.next().await {
            let is_enough = arguments.first && answer.error.is_none();
            answers.push(answer);
            if is_enough {
                break;
            }
        }
    });
    // A name look-up that hangs must not hold up the answer.
    runtime.shutdown_background();
    let first = answers.iter().find(|answer| answer.error.is_none());
    let text = match (arguments.first, first, arguments.json) {
        (true, None, _) => {
            let message = format!("no server answers\n{}", table(&answers).trim_end());
            return Err(Abort { exit: Exit::Stopped, message });
        }
        (true, Some(first), false) => format!("{}\n", first.url),
        (true, Some(first), true) => format!("{}\n", serde_json::json!(first)),
        (false, _, true) => format!("{}\n", serde_json::json!({ "servers": answers })),
        (false, _, false) => table(&answers),
    };
    super::table::show(&text);
    Ok(if first.is_some() { Exit::Done } else { Exit::Stopped })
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
    let width = answers.iter().map(|answer| answer.url.len()).max().unwrap_or(0);
    let row = |Answer { number, url, state, seconds, error }: &Answer| {
        let detail = error.clone().unwrap_or_else(|| format!("{:.1} ms", seconds * 1e3));
        format!("{number:>3}  {url:width$}  {state:4}  {detail}\n")
    };
    answers.iter().map(row).collect()
}
