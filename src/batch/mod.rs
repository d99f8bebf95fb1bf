//! One run: inputs through a pool to an output, so that a run which stops can be resumed. It knows
//! nothing of flags, terminals or HTTP.
//!
//! The `feeder` thread reads, the pool's thread sends, the calling thread writes, and the `syncer`
//! thread makes what is written durable.

mod checkpoint;
mod destination;
mod disk;
mod feeder;
mod input_hash;
mod journal;
mod last_step;
mod ledger;
mod log;
mod syncer;
mod tally;
mod trail;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use chunkrelay_actors::{LaneOptions, Observer, Pool, PoolError};

use self::destination::Destination;
use self::feeder::Feeder;
pub use self::tally::{Counts, Tally};
use self::trail::Trail;
use self::writer::Writer;
use crate::machine::outcome_of;
use crate::records::{Conversion, Converted, Input, Origin, ReadError, ReadOptions};
use crate::tracking::Tracker;

/// What a run is to do.
pub struct Plan {
    pub inputs: Vec<Input>,
    pub reading: ReadOptions,
    /// `None` writes the results as they come.
    pub conversion: Option<Conversion>,
    /// `None` is standard output.
    pub output: Option<PathBuf>,
    /// `None` is beside the output file, or standard error if there is none.
    pub rejects: Option<PathBuf>,
    /// Other files that the caller writes, which must not be inputs either.
    pub also_written: Vec<PathBuf>,
    pub restart: bool,
    pub max_rejects: Option<u64>,
    /// Whether to stop, rejecting nothing, if no record can be read.
    pub guards_setup: bool,
    /// The settings that decide the results, by flag. A resumed run must have the same.
    pub processing: BTreeMap<&'static str, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The run cannot start as asked. Nothing was changed.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    /// Its reader has had all that it wants, as `head` does.
    #[error("the output was closed by its reader")]
    OutputClosed,
    #[error("{cause}")]
    Pool { cause: PoolError, at: Option<Origin> },
    #[error(
        "more than --max-rejects {limit} records fail; the next is line {line} of {input}: {error}"
    )]
    TooManyRejects { limit: u64, input: String, line: u64, error: String },
    #[error("{0}")]
    Internal(String),
}

impl Error {
    /// For a write of results. Any other pipe that breaks has cost the output its end.
    fn or_output_closed(self) -> Self {
        match self {
            Self::Write { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe => {
                Self::OutputClosed
            }
            other => other,
        }
    }

    fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<thread::JoinHandle<T>, Error> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))
}

/// A run that has claimed its output and found where to carry on.
pub struct Run {
    feeder: Feeder,
    writer: Writer,
    lane: LaneOptions,
}

impl Run {
    /// Changes nothing on disk that a refusal would have to undo.
    pub fn prepare(plan: Plan) -> Result<Self, Error> {
        let destination = Destination::claim(&plan)?;
        let tally = Arc::new(Tally::new(&plan.inputs));
        let mut feeder = Feeder::new(plan.inputs.clone(), plan.reading.clone(), tally.clone());
        let start = destination.starting_point(&plan)?;
        // Both read everything that an earlier run had done, so they go side by side.
        let (skipped, claimed) = thread::scope(|scope| {
            let checking = scope.spawn(|| destination.check(start.clone(), plan.conversion));
            (feeder.skip(&start.progress), outcome_of(checking))
        });
        let known_good = skipped?;
        let mut claimed = claimed?;
        claimed.sinks.open()?;
        if start.progress.is_empty() && plan.guards_setup {
            feeder.guard_against_reading_nothing();
        }
        let lane = LaneOptions {
            name: start.lane_name(&plan.inputs),
            first: start.progress.records,
            known_good,
            ..LaneOptions::default()
        };
        let writer = Writer::new(claimed, plan.max_rejects, tally);
        Ok(Self { feeder, writer, lane })
    }

    /// The counts so far, for any thread to watch.
    pub fn tally(&self) -> Arc<Tally> {
        self.writer.tally()
    }

    /// Where rejects go, unless that is standard error.
    pub fn rejects_path(&self) -> Option<PathBuf> {
        self.writer.rejects_path()
    }

    /// The first line that an earlier run wrote.
    pub fn first_result(&self) -> Option<Vec<u8>> {
        self.writer.first_result()
    }

    /// Whether what it writes is kept for the next run, should it stop.
    pub fn can_resume(&self) -> bool {
        self.writer.can_resume()
    }

    /// `tag` goes with every request.
    pub fn finish(
        mut self,
        pool: &Pool,
        tag: Option<&str>,
        tracker: Option<Arc<Tracker>>,
    ) -> Result<Converted, Error> {
        let trail = tracker
            .map(|tracker| Arc::new(Trail::new(tracker, self.lane.name.clone(), self.lane.first)));
        let observer =
            trail.clone().map(|trail| Observer::new(move |departure| trail.departed(departure)));
        let (feed, results) =
            pool.open(LaneOptions { tag: tag.map(Into::into), observer, ..self.lane });
        let notes = self.feeder.start(feed, trail.clone(), self.writer.can_resume())?;
        self.writer.trail = trail;
        self.writer.write_all(notes, results)
    }
}
