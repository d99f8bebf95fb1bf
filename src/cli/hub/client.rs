//! Calls a hub's API.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::cli::stdout::Output;
use crate::cli::words::plain;
use crate::cli::{Abort, Exit, General, progress};
use crate::hub::Job;
use crate::protocol::{Address, Remote, RemoteCall};
use crate::server::Problem;
use crate::settings::{TrustSettings, secret};

const ANSWER_TIME: Duration = Duration::from_secs(120);

/// Parameters with no value are left out.
type Query<'a> = &'a [(&'static str, Option<&'a str>)];

#[derive(clap::Args)]
pub(super) struct HubFlags {
    /// The hub to talk to
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7400", value_parser = secret::<Address>())]
    hub: Address,

    #[command(flatten)]
    trust: TrustSettings,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    general: General,
}

pub(super) struct Client {
    pub output: Output,
    is_interactive: bool,
    remote: Remote,
    runtime: Runtime,
}

/// A call that did not succeed.
pub(super) struct Refused {
    pub abort: Abort,
    /// The line of a push that is at fault.
    pub line: Option<u64>,
}

impl From<Refused> for Abort {
    fn from(refused: Refused) -> Self {
        refused.abort
    }
}

pub(super) fn get(path: &[&str], query: Query<'_>) -> RemoteCall {
    let query = query.iter().filter_map(|&(name, value)| Some((name, value?.to_owned())));
    RemoteCall {
        method: Method::GET,
        path: path.iter().map(ToString::to_string).collect(),
        query: query.collect(),
        headers: Default::default(),
        body: None,
    }
}

pub(super) fn post(path: &[&str], query: Query<'_>) -> RemoteCall {
    RemoteCall { method: Method::POST, ..get(path, query) }
}

impl HubFlags {
    pub fn connect(&self) -> Result<Client, Abort> {
        self.general.logging.start();
        Ok(Client {
            output: self.output,
            is_interactive: self.general.logging.is_interactive(),
            remote: Remote::new(&self.hub, &self.trust.protocol())?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }
}

impl Client {
    pub fn ask<T: DeserializeOwned>(&self, call: RemoteCall) -> Result<T, Refused> {
        let no_answer = |message| Refused { abort: Abort::stopped(message), line: None };
        let (status, body) = self.runtime.block_on(self.send(call)).map_err(no_answer)?;
        if status.is_success()
            && let Ok(answer) = serde_json::from_slice(&body)
        {
            return Ok(answer);
        }
        Err(self.refusal(status, &body))
    }

    /// A job with its children. With no `poll`, the hub decides whether to ask them.
    pub fn job(&self, id: &str, poll: Option<bool>) -> Result<Job, Refused> {
        let poll = poll.map(|poll| poll.to_string());
        self.ask(get(&["jobs", id], &[("children", Some("true")), ("poll", poll.as_deref())]))
    }

    pub fn progress_bar(&self, template: &str) -> ProgressBar {
        if !self.is_interactive {
            return ProgressBar::hidden();
        }
        progress::line(template).with_finish(ProgressFinish::AndClear)
    }

    async fn send(&self, call: RemoteCall) -> Result<(StatusCode, Vec<u8>), String> {
        let hub = &self.remote.address;
        // A push takes as long as its input does.
        let patience = if call.body.is_some() { Duration::MAX } else { ANSWER_TIME };
        match tokio::time::timeout(patience, self.remote.call(call)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(failure)) => Err(format!(
                "no hub answers at {hub} ({failure}); start one with `chunkrelay serve`, or name \
                 it with --hub"
            )),
            Err(_) => Err(format!("the hub at {hub} gave no answer within {ANSWER_TIME:?}")),
        }
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Refused {
        let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let exit = if may_pass { Exit::Stopped } else { Exit::BadUsage };
        if let Ok(Problem { error, line, .. }) = serde_json::from_slice(body) {
            return Refused { abort: Abort { exit, message: plain(&error) }, line };
        }
        let message = format!(
            "{} does not answer as a hub does (HTTP {}: {})",
            self.remote.address,
            status.as_u16(),
            self.remote.quote(body)
        );
        Refused { abort: Abort { exit, message }, line: None }
    }
}
