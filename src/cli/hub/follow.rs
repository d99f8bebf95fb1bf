//! Follows jobs at a hub to their end, through restarts of that hub.

use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::client::{Client, Refused, post};
use super::wording::job_in_words;
use crate::cli::progress::{LOG_EVERY, PERCENT_BAR};
use crate::cli::words::{count, plain};
use crate::cli::{Abort, Exit};
use crate::hub::Job;
use crate::protocol::JobStatus;

/// How long a job is still followed after its hub has stopped answering.
const RESTART_TIME: Duration = Duration::from_secs(300);
const LEAST_PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSE: Duration = Duration::from_millis(500);

impl Client {
    /// Prints the id of a job that is not waited for.
    pub fn leave(&self, job: &Job) -> Result<Exit, Abort> {
        self.output.print(job, || format!("{}\n", job.id))?;
        Ok(Exit::Done)
    }

    /// Syncs, and then follows the job and that sync.
    pub fn sync_and_follow(&self, job: &Job) -> Result<Exit, Abort> {
        let started = Instant::now();
        loop {
            match self.ask::<Job>(post(&["sync"], &[("batch", job.batch.as_deref())])) {
                Err(refused) if may_be_restarting(&refused, started) => thread::sleep(MOST_PAUSE),
                sync => return self.follow(&[&job.id, &sync?.id]),
            }
        }
    }

    /// Waits for these jobs to end, and prints the first. The exit code speaks for them all.
    pub fn follow(&self, ids: &[&str]) -> Result<Exit, Abort> {
        let jobs: Vec<_> = ids.iter().map(|id| self.wait_for(id)).collect::<Result<_, _>>()?;
        if let Some(first) = jobs.first() {
            self.output.print(first, || job_in_words(first))?;
        }
        match jobs.iter().find(|job| job.status != JobStatus::Finished) {
            None => Ok(Exit::Done),
            Some(job) if lacks_only_rejects(job) => Ok(Exit::Rejects),
            Some(Job { id, status, .. }) => {
                Err(Abort::stopped(format!("job {id} did not finish: it is {status}")))
            }
        }
    }

    fn wait_for(&self, id: &str) -> Result<Job, Abort> {
        let started = Instant::now();
        let mut last_answer = started;
        let mut news = News {
            bar: self.progress_bar(PERCENT_BAR),
            last_logged: started,
            has_logged_trouble: false,
        };
        loop {
            match self.job(id, Some(false)) {
                Ok(job) if job.status.is_permanent() => return Ok(job),
                Ok(job) => {
                    last_answer = Instant::now();
                    news.tell_of(id, &job);
                }
                Err(refused) if may_be_restarting(&refused, last_answer) => {
                    news.tell(format!("job {id} is stored"), Some(refused.abort.message));
                }
                Err(refused) => return Err(refused.into()),
            }
            thread::sleep((started.elapsed() / 50).clamp(LEAST_PAUSE, MOST_PAUSE));
        }
    }
}

fn may_be_restarting(refused: &Refused, last_answer: Instant) -> bool {
    refused.abort.exit == Exit::Stopped && last_answer.elapsed() < RESTART_TIME
}

fn lacks_only_rejects(job: &Job) -> bool {
    let has_ended =
        |status| matches!(status, JobStatus::Finished | JobStatus::Failed | JobStatus::Mixed);
    job.rejected > 0
        && !job.cancelled
        && job.children.iter().flatten().all(|child| has_ended(child.status))
}

/// How a job is going: on a bar, or else in the log, now and then and at the first trouble.
struct News {
    bar: ProgressBar,
    last_logged: Instant,
    has_logged_trouble: bool,
}

impl News {
    fn tell_of(&mut self, id: &str, job: &Job) {
        let children = job.children.as_deref().unwrap_or_default();
        let routed: u64 = children.iter().map(|child| child.documents).sum();
        let pending: u64 = children.iter().map(|child| child.pending).sum();
        let delivered = routed.saturating_sub(pending);
        self.bar.set_length(routed.max(job.documents).max(1));
        self.bar.set_position(delivered);
        let at_a_child = children.iter().find_map(|child| {
            let error = plain(child.error.as_ref()?);
            Some(format!("waiting for {}: {error}", child.name))
        });
        let trouble = at_a_child.or_else(|| job.error.as_deref().map(plain));
        let state = format!("job {id} is {}, with {} delivered", job.status, count(delivered));
        self.tell(state, trouble);
    }

    fn tell(&mut self, state: String, trouble: Option<String>) {
        let is_first_trouble = trouble.is_some() && !self.has_logged_trouble;
        let message = match trouble {
            Some(trouble) => format!("{state}; {trouble}"),
            None => state,
        };
        if self.bar.is_hidden() && (is_first_trouble || self.last_logged.elapsed() >= LOG_EVERY) {
            tracing::info!(event = "progress", "{message}");
            self.last_logged = Instant::now();
            self.has_logged_trouble |= is_first_trouble;
        }
        self.bar.set_message(message);
    }
}
