//! `chunkrelay run`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use chunkrelay_actors::Pool;

use super::advice::{advice, cause_of};
use super::progress::Progress;
use super::report::Report;
use super::{Abort, Exit, General, logging, signals};
use crate::batch::{self, Plan, Run};
use crate::protocol::{Address, Framing};
use crate::records::{Format, Input};
use crate::settings::{FilterSettings, PoolSettings, ServerSettings};
use crate::worker::{self, Filter, LocalWorkers};

/// How long chunks in flight get to finish after Ctrl-C, and then the writer to finish.
const DRAIN_TIME: Duration = Duration::from_secs(2);
const LAST_WRITE_TIME: Duration = Duration::from_secs(8);

/// Push records through servers, or through a command or jq filter on local workers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkrelay run in.jsonl -o out.jsonl --server http://gpu1:7401 --server http://gpu2:7401
  chunkrelay run in.jsonl --jq 'select(.price > 0)'
  chunkrelay run app.log --format lines --exec 'grep ERROR' --ok-exit 1

If a run with -o stops, the same command carries on where it was.")]
pub(super) struct Arguments {
    /// The files to read, in order [default: standard input]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The file to write, which appears only when it is complete [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What the input and the replies hold
    #[arg(long, default_value = "jsonl")]
    format: Format,

    /// Take a reply with more or fewer lines than its request as a fault
    #[arg(long)]
    one_to_one: bool,

    /// The file for rejected records, which a clean run removes [default: OUTPUT.rejects.jsonl, or standard error]
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,

    /// Stop at the first reject beyond N, in place of stopping when nothing succeeds
    #[arg(long, value_name = "N")]
    max_rejects: Option<u64>,

    /// Read the records from an earlier run's rejects, in place of INPUT
    #[arg(long, value_name = "REJECTS")]
    replay: Option<PathBuf>,

    /// Discard an unfinished run to the same output, and start again
    #[arg(long)]
    restart: bool,

    /// Write what the run did to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    servers: ServerSettings,

    #[command(flatten)]
    filter: FilterSettings,

    /// Local worker processes for --exec or --jq [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,

    #[command(flatten)]
    pool: PoolSettings,

    #[command(flatten)]
    general: General,
}

pub(super) fn main(arguments: &Arguments) -> Result<Exit, Abort> {
    let started = Instant::now();
    let log = &arguments.general.logging;
    log.start();
    let filter = arguments.filter()?;
    let running = Arc::new(OnceLock::new());
    signals::on_first(drain_when_told(running.clone()))?;
    let run = Run::prepare(arguments.plan(filter.as_ref())?)?;
    let (tally, rejects, can_resume) = (run.tally(), run.rejects_path(), run.can_resume());
    if let resumed @ 1.. = tally.counts().resumed {
        tracing::info!(event = "resumed", records = resumed, "carrying on after {resumed} records");
    }
    let (pool, local_workers) = arguments.start_pool(filter.as_ref())?;
    let pool = running.get_or_init(|| pool);
    // Results on the terminal would be drawn over.
    let shows_bar =
        log.is_interactive() && !(arguments.output.is_none() && io::stdout().is_terminal());
    let progress = Progress::start(tally.clone(), pool.clone(), shows_bar)?;
    let ending = run.finish(pool);
    drop(progress);
    pool.shut_down();
    drop(local_workers);
    let is_pipe_closed = !can_resume
        && matches!(&ending, Err(batch::Error::Write { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe);
    let counts = tally.counts();
    let error = ending.as_ref().err().map(cause_of);
    let report = Report::new(counts, pool.status(), started.elapsed(), rejects, error);
    arguments.store(&report)?;
    if is_pipe_closed {
        return Ok(Exit::Done);
    }
    arguments.show(&report)?;
    match ending {
        Err(error) => {
            let lines = [cause_of(&error)].into_iter().chain(advice(&error, counts, can_resume));
            Err(Abort { exit: Exit::Stopped, message: lines.collect::<Vec<_>>().join("\n") })
        }
        Ok(()) if counts.rejected > 0 => Ok(Exit::Rejects),
        Ok(()) => Ok(Exit::Done),
    }
}

fn drain_when_told(running: Arc<OnceLock<Pool>>) -> impl FnOnce() {
    move || {
        if let Some(pool) = running.get() {
            tracing::warn!("stopping after the chunks in flight; a second signal stops at once");
            pool.drain();
            thread::sleep(DRAIN_TIME);
            pool.shut_down();
            // The writer may be stuck on a pipe that nobody reads.
            thread::sleep(LAST_WRITE_TIME);
        }
        signals::stop_at_once()
    }
}

impl From<batch::Error> for Abort {
    fn from(error: batch::Error) -> Self {
        let exit =
            if matches!(error, batch::Error::Refused(_)) { Exit::BadUsage } else { Exit::Stopped };
        Self { exit, message: error.to_string() }
    }
}

impl Arguments {
    /// The filter for local workers, or `None` if there are servers.
    fn filter(&self) -> Result<Option<Filter>, Abort> {
        match (self.filter.filter()?, self.servers.servers.is_empty()) {
            (None, true) => {
                Err("say who does the work, with --server URL, --exec CMD or --jq FILTER".into())
            }
            (Some(_), false) => {
                Err("give --server, or --exec or --jq for local workers, not both".into())
            }
            (filter, _) => Ok(filter),
        }
    }

    fn plan(&self, filter: Option<&Filter>) -> Result<Plan, Abort> {
        let (paths, format) = match &self.replay {
            None => (&self.inputs[..], self.format),
            Some(_) if !self.inputs.is_empty() => {
                return Err("give INPUT or --replay, not both".into());
            }
            Some(rejects) => (std::slice::from_ref(rejects), Format::Rejects),
        };
        let inputs = Input::find(paths)?;
        if inputs.iter().any(Input::is_standard) && io::stdin().is_terminal() {
            tracing::info!("reading records from the keyboard; Ctrl-D ends them");
        }
        let mut processing = BTreeMap::from([("--format", self.format.name())]);
        processing.extend(self.one_to_one.then(|| ("--one-to-one", String::new())));
        processing
            .extend(self.rejects.as_ref().map(|path| ("--rejects", path.display().to_string())));
        processing.extend(filter.map(|filter| ("--exec or --jq", filter.identity())));
        Ok(Plan {
            inputs,
            format,
            output: self.output.clone(),
            rejects: self.rejects.clone(),
            also_written: self.report.iter().cloned().collect(),
            restart: self.restart,
            max_rejects: self.max_rejects,
            processing,
        })
    }

    fn start_pool(&self, filter: Option<&Filter>) -> Result<(Pool, Option<LocalWorkers>), Abort> {
        let (mut protocol, mut addresses) = (self.servers.protocol(), self.servers.servers.clone());
        protocol.framing =
            Framing { plain_lines: self.format == Format::Lines, one_to_one: self.one_to_one };
        protocol.rules.clone_from(&self.pool.classify);
        if filter.is_some_and(Filter::is_bare_grep) {
            protocol.rules.push("--ok-exit 1=misconfigured".parse()?);
        }
        let count = self.workers.map_or_else(worker::cores, usize::from);
        let slots = self.pool.concurrency.map_or(1, usize::from);
        let local_workers =
            filter.map(|filter| LocalWorkers::start(filter, count, slots)).transpose()?;
        if let Some(workers) = &local_workers {
            addresses =
                workers.urls.iter().map(|url| url.parse::<Address>()).collect::<Result<_, _>>()?;
            protocol.token = Some(workers.token.clone());
            protocol.headers.clear();
        }
        let mut config = self.pool.config();
        // Records that are replayed have all failed before, so it is no surprise if they all do again.
        config.guard_setup = self.max_rejects.is_none() && self.replay.is_none();
        Ok((Pool::start(protocol.endpoints(&addresses)?, config)?, local_workers))
    }

    fn show(&self, report: &Report) -> io::Result<()> {
        let log = &self.general.logging;
        if self.json || (log.log_format == logging::Format::Json && !log.quiet) {
            logging::print(&(serde_json::to_string(report)? + "\n"));
        } else if !log.quiet {
            logging::print(&report.summary());
        }
        Ok(())
    }

    fn store(&self, report: &Report) -> io::Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        std::fs::write(path, serde_json::to_string_pretty(report)? + "\n").map_err(|error| {
            io::Error::other(format!("cannot write the report to {}: {error}", path.display()))
        })
    }
}
