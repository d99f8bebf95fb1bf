//! `chunkrelay run`.

mod dry_run;
mod job;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use chunkrelay_actors::Pool;

use self::job::Job;
use super::advice::{advice, cause_of};
use super::progress::Progress;
use super::report::Report;
use super::{Abort, Exit, General, logging, signals};
use crate::batch::{self, Counts, Run};
use crate::machine::cores;
use crate::protocol::{Address, Fleet, Protocol, Usage};
use crate::records::Shard;
use crate::server::{self, Subject};
use crate::serving::{Listening, OpenDoor};
use crate::settings::{
    ApiSettings, DoorSettings, FilterSettings, PoolSettings, ReadSettings, ServerSettings,
    TrackingSettings, WriteSettings, listen_address,
};
use crate::tracking::{Tracker, source_name};
use crate::worker::{Filter, LocalWorkers};

/// How long chunks in flight get to finish after Ctrl-C, and then the writer to finish.
const DRAIN_TIME: Duration = Duration::from_secs(2);
const LAST_WRITE_TIME: Duration = Duration::from_secs(8);
/// A command is started for each chunk, which costs far more than a request.
const BYTES_WORTH_A_PROCESS: usize = 3 << 20;

/// Push records through servers, or through a command or jq filter on local workers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkrelay run in.jsonl -o out.jsonl --server http://gpu1:7401 --server http://gpu2:7401
  chunkrelay run in.jsonl --jq 'select(.price > 0)'
  chunkrelay run in.csv.gz -o out.parquet --api openai-embeddings --field title --server gpu1:8080
  chunkrelay run app.log --exec 'grep ERROR' --ok-exit 1

If a run with -o stops, the same command carries on where it was.")]
pub(super) struct Arguments {
    /// The files and folders to read, in order [default: standard input]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The file to write, which appears only when it is complete [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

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

    /// Take only part K, counted from 0, of N even and contiguous parts of the input
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,

    /// Discard an unfinished run to the same output, and start again
    #[arg(long)]
    restart: bool,

    /// Write what the run did to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Serve a live page, and /metrics; beyond loopback it needs a token or --no-auth
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
    dashboard: Option<SocketAddr>,

    #[command(flatten)]
    door: DoorSettings,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    /// Print the first request, and send nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    files: ReadSettings,

    #[command(flatten)]
    writing: WriteSettings,

    #[command(flatten)]
    servers: ServerSettings,

    #[command(flatten)]
    api: ApiSettings,

    #[command(flatten)]
    filter: FilterSettings,

    /// Local worker processes for --exec or --jq [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,

    #[command(flatten)]
    pool: PoolSettings,

    #[command(flatten)]
    tracking: TrackingSettings,

    #[command(flatten)]
    general: General,
}

pub(super) fn main(arguments: &Arguments) -> Result<Exit, Abort> {
    let started = Instant::now();
    let log = &arguments.general.logging;
    log.start();
    let Job { plan, protocol, filter } = arguments.job()?;
    if arguments.dry_run {
        return dry_run::main(
            plan,
            &protocol,
            arguments.servers.servers.first(),
            arguments.pool.chunk_records,
        );
    }
    let running = Arc::new(OnceLock::new());
    signals::on_first(drain_when_told(running.clone()))?;
    let door = arguments.open_door()?;
    let run = Run::prepare(plan)?;
    let tracker = arguments.start_tracker(run.can_resume())?;
    if let Some(length) =
        run.first_result().and_then(|result| protocol.dialect.vector_length_in(&result))
    {
        protocol.vector_length.set(length);
    }
    let meter = protocol.meter.clone();
    let tally = run.tally();
    let rejects = run.rejects_path();
    let can_resume = run.can_resume();
    if let resumed @ 1.. = tally.counts().resumed {
        tracing::info!(event = "resumed", records = resumed, "carrying on after {resumed} records");
    }
    let (pool, local_workers) = arguments.start_pool(protocol, filter.as_ref())?;
    let pool = running.get_or_init(|| pool);
    // Results on the terminal would be drawn over.
    let shows_bar =
        log.is_interactive() && !(arguments.output.is_none() && io::stdout().is_terminal());
    let progress = Progress::start(tally.clone(), pool.clone(), shows_bar)?;
    let subject = Subject::Run {
        title: arguments.title(),
        tally: tally.clone(),
        pool: pool.clone(),
        tracker: tracker.clone(),
    };
    let _dashboard = door.map(|door| start_dashboard(door, subject)).transpose()?;
    let ending = run.finish(pool, arguments.tracking.batch.as_deref(), tracker.clone());
    drop(progress);
    pool.shut_down();
    drop(local_workers);
    tracker.inspect(|tracker| tracker.close());
    let cause = ending.as_ref().err().map(cause_of);
    let mut report = Report::new(tally.counts(), pool.status(), started.elapsed(), rejects, cause);
    report.usage = Some(meter.total()).filter(|usage| *usage != Usage::default());
    report.formulas_escaped = ending.as_ref().map_or(0, |converted| converted.formulas_escaped);
    arguments.store(&report)?;
    if matches!(ending, Err(batch::Error::OutputClosed)) {
        return Ok(Exit::Done);
    }
    arguments.show(&report)?;
    conclude(ending.err(), tally.counts(), can_resume)
}

fn conclude(error: Option<batch::Error>, counts: Counts, can_resume: bool) -> Result<Exit, Abort> {
    let Some(error) = error else {
        return Ok(if counts.rejected > 0 { Exit::Rejects } else { Exit::Done });
    };
    let mut lines = vec![cause_of(&error)];
    lines.extend(advice(&error, counts, can_resume));
    let exit = if counts.settled() == 0 { exit_for(&error) } else { Exit::Stopped };
    Err(Abort { exit, message: lines.join("\n") })
}

fn start_dashboard(door: OpenDoor, subject: Subject) -> io::Result<Listening> {
    let dashboard = server::watch(door, subject)?;
    let url = dashboard.url();
    tracing::info!(event = "listening", url, "the dashboard is at {url}");
    Ok(dashboard)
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

fn exit_for(error: &batch::Error) -> Exit {
    match error {
        batch::Error::Refused(_) => Exit::BadUsage,
        batch::Error::Read(error) if error.is_bad_usage() => Exit::BadUsage,
        _ => Exit::Stopped,
    }
}

impl From<batch::Error> for Abort {
    fn from(error: batch::Error) -> Self {
        Self { exit: exit_for(&error), message: error.to_string() }
    }
}

impl Arguments {
    fn open_door(&self) -> Result<Option<OpenDoor>, String> {
        let Some(address) = self.dashboard else { return Ok(None) };
        let door = self.door.door(address, self.servers.trust.token.clone())?;
        door.open().map(Some).map_err(|error| error.to_string())
    }

    /// Beside an output that can be resumed, the next run finds what this one leaves in its spool.
    fn start_tracker(&self, can_resume: bool) -> Result<Option<Arc<Tracker>>, String> {
        let source = source_name("run", None);
        let mut spool = self
            .output
            .clone()
            .filter(|_| can_resume)
            .map_or_else(|| source.clone().into(), PathBuf::into_os_string);
        spool.push(".spool");
        self.tracking.start(source, spool.as_ref())
    }

    fn title(&self) -> String {
        let name = |path: Option<&PathBuf>, unnamed: &str| {
            path.map_or(unnamed.into(), |path| path.display().to_string())
        };
        let more = if self.inputs.len() > 1 { " and more" } else { "" };
        let input = name(self.inputs.first().or(self.replay.as_ref()), "standard input");
        format!("{input}{more} \u{2192} {}", name(self.output.as_ref(), "standard output"))
    }

    fn start_pool(
        &self,
        mut protocol: Protocol,
        filter: Option<&Filter>,
    ) -> Result<(Pool, Option<LocalWorkers>), Abort> {
        let mut addresses = self.servers.servers.clone();
        if filter.is_some_and(Filter::is_bare_grep) {
            protocol.rules.push("--ok-exit 1=misconfigured".parse()?);
        }
        let count = self.workers.map_or_else(cores, usize::from);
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
        config.most_chunk_records = protocol.dialect.most_records().unwrap_or(usize::MAX);
        if matches!(filter, Some(Filter::Exec { .. })) {
            config.worthwhile_bytes = BYTES_WORTH_A_PROCESS;
        }
        config.guard_setup = self.guards_setup();
        Ok((Fleet::new(protocol, &addresses)?.start(config)?, local_workers))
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
