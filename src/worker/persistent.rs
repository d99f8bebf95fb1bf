//! Keeps a shell command alive between chunks, for filters that are slow to start.
//!
//! Only the count of lines ties its output to its input, so a process that has lost count, or that
//! was left in the middle of a chunk, is never used again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::shell::Shell;
use super::tether::Tether;
use super::{Processor, Slot, WorkError};
use crate::protocol::MOST_BODY_BYTES;

const FLUSH_HINT_AFTER: Duration = Duration::from_secs(5);
/// How long to listen for a stray line after a process's first chunk.
const STRAY_LINE_WAIT: [Duration; 2] = [Duration::from_millis(30), Duration::from_secs(2)];
const EXIT_TIME: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;
const EXTRA_LINES: &str = "the filter wrote more lines than it read; with --persistent it must \
                           write exactly one for each, and anything else to standard error";

pub(super) struct Persistent {
    command: String,
    idle: Mutex<Vec<Process>>,
    /// A stray line came after its chunk was answered, so no answer of this filter can be trusted.
    has_lost_count: AtomicBool,
}

struct Process {
    shell: Shell,
    stdin: ChildStdin,
    stdout: ChildStdout,
    has_answered: bool,
    _tether: Tether,
}

impl Persistent {
    pub fn new(command: &str) -> Self {
        Self { command: command.into(), idle: Mutex::default(), has_lost_count: false.into() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_process(&self) -> Result<Process, WorkError> {
        let mut idle = self.idle().pop();
        if idle.as_ref().is_some_and(Process::has_unread_output) {
            self.has_lost_count.store(true, Relaxed);
        }
        if self.has_lost_count.load(Relaxed) {
            return Err(WorkError::fault(EXTRA_LINES));
        }
        idle.take_if(|process| !matches!(process.shell.child.try_wait(), Ok(None)));
        idle.map_or_else(|| Process::start(&self.command), Ok)
    }

    async fn run(&self, chunk: Bytes, _slot: Slot) -> Result<Vec<u8>, WorkError> {
        let mut process = self.take_process()?;
        let reply = process.exchange(&chunk).await?;
        process.shell.log_stderr();
        self.idle().push(process);
        Ok(reply)
    }
}

impl Process {
    fn start(command: &str) -> Result<Self, WorkError> {
        let tether = Tether::new()?;
        let (shell, stdin, stdout) = Shell::spawn(command, &[("PYTHONUNBUFFERED", "1")], &tether)?;
        Ok(Self { shell, stdin, stdout, has_answered: false, _tether: tether })
    }

    fn has_unread_output(&self) -> bool {
        rustix::io::ioctl_fionread(&self.stdout).is_ok_and(|bytes| bytes > 0)
    }

    async fn exchange(&mut self, chunk: &[u8]) -> Result<Vec<u8>, WorkError> {
        let (wanted, started) = (count_lines(chunk), Instant::now());
        let write = async {
            // If it has stopped reading, its output ends too, and that is reported.
            let _ = self.stdin.write_all(chunk).await;
            Ok(())
        };
        let read = read_lines(&mut self.stdout, wanted, self.has_answered);
        let reply = match tokio::try_join!(write, read) {
            Ok(((), reply)) => reply,
            Err(None) => return Err(self.early_end().await),
            Err(Some(error)) => return Err(error),
        };
        if !std::mem::replace(&mut self.has_answered, true) {
            // A banner on standard output would shift every result by a line from here on.
            let [least, most] = STRAY_LINE_WAIT;
            let wait = started.elapsed().mul_f64(2.0 / wanted as f64).clamp(least, most);
            if let Ok(Ok(_stray)) = timeout(wait, self.stdout.read_u8()).await {
                return Err(WorkError::fault(EXTRA_LINES));
            }
        }
        if self.has_unread_output() { Err(WorkError::fault(EXTRA_LINES)) } else { Ok(reply) }
    }

    async fn early_end(&mut self) -> WorkError {
        match timeout(EXIT_TIME, self.shell.wait()).await {
            Ok(Ok(status)) => self.shell.failure(status, " before it had answered every line"),
            _ => WorkError::fault("the filter closed its output before it had answered every line"),
        }
    }

    /// Closing its input lets it save what it has to, before the tether kills it.
    async fn close(mut self) {
        drop(self.stdin);
        let _ = timeout(EXIT_TIME, self.shell.wait()).await;
    }
}

fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// The error is `None` if the output ended first.
async fn read_lines(
    stdout: &mut ChildStdout,
    wanted: usize,
    has_answered: bool,
) -> Result<Vec<u8>, Option<WorkError>> {
    let (mut reply, mut lines) = (Vec::new(), 0);
    let mut may_hint = !has_answered;
    while lines < wanted {
        let known = reply.len();
        reply.reserve(READ_BYTES);
        match timeout(FLUSH_HINT_AFTER, stdout.read_buf(&mut reply)).await {
            Ok(Ok(0) | Err(_)) => return Err(None),
            Ok(Ok(_)) => lines += count_lines(&reply[known..]),
            Err(_) if std::mem::take(&mut may_hint) => tracing::warn!(
                "the filter has answered {lines} of {wanted} lines and is silent; unless it is still \
                 starting, it must write one line for each that it reads, and flush each"
            ),
            Err(_) => {}
        }
        if reply.len() > MOST_BODY_BYTES {
            return Err(Some(WorkError::memory("the filter's output is too large")));
        }
    }
    if lines > wanted || !reply.ends_with(b"\n") {
        return Err(Some(WorkError::fault(EXTRA_LINES)));
    }
    Ok(reply)
}

impl Processor for Persistent {
    fn process(&self, chunk: Bytes, slot: Slot) -> LocalBoxFuture<'_, Result<Vec<u8>, WorkError>> {
        Box::pin(self.run(chunk, slot))
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        let idle = std::mem::take(&mut *self.idle());
        Box::pin(async { drop(join_all(idle.into_iter().map(Process::close)).await) })
    }
}
