//! Calls a hub's API, and follows a job there to its end.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::cli::logging::DISPLAY;
use crate::cli::table::{plain, show};
use crate::cli::{Abort, Exit, General};
use crate::hub::Job;
use crate::protocol::{Address, JobStatus, Remote, RemoteCall};
use crate::server::Problem;
use crate::settings::{TrustSettings, secret};

const ANSWER_TIME: Duration = Duration::from_secs(120);
/// How long a job is still followed after its hub has stopped answering.
const RESTART_TIME: Duration = Duration::from_secs(300);
const POLL_PAUSE: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(500)];
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct HubFlags {
    /// The hub to talk to
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7400", value_parser = secret::<Address>())]
    hub: Address,

    #[command(flatten)]
    trust: TrustSettings,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    general: General,
}

pub(super) struct Client<'a> {
    flags: &'a HubFlags,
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

pub(super) fn call(
    method: Method,
    path: &[&str],
    query: &[(&'static str, Option<&str>)],
) -> RemoteCall {
    let query = query.iter().filter_map(|&(name, value)| Some((name, value?.to_owned()))).collect();
    RemoteCall {
        method,
        path: path.iter().map(ToString::to_string).collect(),
        query,
        headers: Default::default(),
        body: None,
    }
}

impl HubFlags {
    pub fn connect(&self) -> Result<Client<'_>, Abort> {
        self.general.logging.start();
        let protocol = self.trust.protocol();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Client { flags: self, remote: Remote::new(&self.hub, &protocol)?, runtime })
    }
}

impl Client<'_> {
    pub fn ask<T: DeserializeOwned>(&self, call: RemoteCall) -> Result<T, Refused> {
        let (hub, patience) =
            (&self.remote.address, if call.body.is_some() { Duration::MAX } else { ANSWER_TIME });
        let refused = |exit, message| Refused { abort: Abort { exit, message }, line: None };
        let (status, body) = match self
            .runtime
            .block_on(async { tokio::time::timeout(patience, self.remote.call(call)).await })
        {
            Ok(Ok(answer)) => answer,
            Ok(Err(failure)) => {
                return Err(refused(
                    Exit::Stopped,
                    format!(
                        "no hub answers at {hub} ({failure}); start one with `chunkrelay serve`, or name it with --hub"
                    ),
                ));
            }
            Err(_) => {
                return Err(refused(
                    Exit::Stopped,
                    format!("the hub at {hub} gave no answer within {ANSWER_TIME:?}"),
                ));
            }
        };
        if status.is_success()
            && let Ok(answer) = serde_json::from_slice(&body)
        {
            return Ok(answer);
        }
        let exit = if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Exit::Stopped
        } else {
            Exit::BadUsage
        };
        Err(match serde_json::from_slice::<Problem>(&body) {
            Ok(Problem { error, line, .. }) => Refused { line, ..refused(exit, plain(&error)) },
            Err(_) => refused(
                exit,
                format!(
                    "{hub} does not answer as a hub does (HTTP {}: {})",
                    status.as_u16(),
                    self.remote.quote(&body)
                ),
            ),
        })
    }

    /// Prints `answer` as JSON if that was asked for, and otherwise `words`.
    pub fn print(
        &self,
        answer: &impl Serialize,
        words: impl FnOnce() -> String,
    ) -> Result<(), Abort> {
        show(&if self.flags.json {
            serde_json::to_string(answer).map_err(std::io::Error::from)? + "\n"
        } else {
            words()
        });
        Ok(())
    }

    pub fn progress_bar(&self, template: &str) -> ProgressBar {
        if !self.flags.general.logging.is_interactive() {
            return ProgressBar::hidden();
        }
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        DISPLAY.add(
            ProgressBar::no_length()
                .with_style(style.progress_chars("=> "))
                .with_finish(indicatif::ProgressFinish::AndClear),
        )
    }

    /// Syncs, and then follows the job and that sync.
    pub fn sync_and_follow(&self, job: &Job) -> Result<Exit, Abort> {
        let started = Instant::now();
        loop {
            match self.ask::<Job>(call(Method::POST, &["sync"], &[("batch", job.batch.as_deref())]))
            {
                Err(Refused { abort, .. })
                    if abort.exit == Exit::Stopped && started.elapsed() < RESTART_TIME =>
                {
                    std::thread::sleep(POLL_PAUSE[1])
                }
                sync => return self.follow(&[&job.id, &sync?.id]),
            }
        }
    }

    /// Waits for these jobs to end, and prints the first. The exit code speaks for them all.
    pub fn follow(&self, ids: &[&str]) -> Result<Exit, Abort> {
        let jobs: Vec<_> = ids.iter().map(|id| self.wait_for(id)).collect::<Result<_, _>>()?;
        if let Some(first) = jobs.first() {
            self.print(first, || super::status::job_in_words(first))?;
        }
        let Some(job) = jobs.iter().find(|job| job.status != JobStatus::Finished) else {
            return Ok(Exit::Done);
        };
        let has_ended =
            |status| matches!(status, JobStatus::Finished | JobStatus::Failed | JobStatus::Mixed);
        if job.rejected > 0
            && !job.cancelled
            && job.children.iter().flatten().all(|child| has_ended(child.status))
        {
            return Ok(Exit::Rejects);
        }
        Err(Abort {
            exit: Exit::Stopped,
            message: format!("job {} did not finish: it is {}", job.id, job.status),
        })
    }

    fn wait_for(&self, id: &str) -> Result<Job, Abort> {
        let bar = self.progress_bar("[{bar:24.cyan}] {percent:>3}% {wide_msg}");
        let (started, mut last_answer, mut logged) =
            (Instant::now(), Instant::now(), (Instant::now(), None));
        loop {
            let (news, trouble) = match self.ask::<Job>(call(
                Method::GET,
                &["jobs", id],
                &[("children", Some("true")), ("poll", Some("false"))],
            )) {
                Ok(job) if job.status.is_permanent() => return Ok(job),
                Ok(job) => {
                    last_answer = Instant::now();
                    let children = || job.children.iter().flatten();
                    let (routed, pending) = children().fold((0, 0), |(routed, pending), child| {
                        (routed + child.documents, pending + child.pending)
                    });
                    bar.set_length(routed.max(job.documents).max(1));
                    bar.set_position(routed - pending);
                    let trouble = children()
                        .find_map(|child| {
                            Some(format!(
                                "waiting for {}: {}",
                                child.name,
                                plain(child.error.as_ref()?)
                            ))
                        })
                        .or(job.error.as_deref().map(plain));
                    (
                        format!(
                            "job {id} is {}, with {} delivered",
                            job.status,
                            HumanCount(routed - pending)
                        ),
                        trouble,
                    )
                }
                Err(Refused { abort, .. })
                    if abort.exit == Exit::Stopped && last_answer.elapsed() < RESTART_TIME =>
                {
                    (format!("job {id} is stored"), Some(abort.message))
                }
                Err(refused) => return Err(refused.into()),
            };
            let message =
                [Some(news), trouble.clone()].into_iter().flatten().collect::<Vec<_>>().join("; ");
            if bar.is_hidden()
                && (logged.0.elapsed() >= LOG_EVERY || (trouble.is_some() && logged.1.is_none()))
            {
                tracing::info!(event = "progress", "{message}");
                logged = (Instant::now(), trouble.or(logged.1));
            }
            bar.set_message(message);
            std::thread::sleep((started.elapsed() / 50).clamp(POLL_PAUSE[0], POLL_PAUSE[1]));
        }
    }
}
