//! Keeps a shell command alive between chunks, for filters that are slow to start.
//!
//! Only the count of lines ties its output to its input. So a process that was left in the middle of
//! a chunk is never used again, and a filter that has once written too much is never trusted again.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use actix_web::http::StatusCode;
use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, join_all};
use rustix::io::ioctl_fionread;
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
/// An idle filter reads at once, so this is quicker than the timer's shortest sleep.
const QUICK_READ: Duration = Duration::from_micros(200);
const EXIT_TIME: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;
const EXTRA_LINES: &str = "the filter wrote more lines than it read; with --persistent it must \
                           write exactly one for each, and anything else to standard error";

pub(super) struct Persistent {
    command: String,
    idle: Mutex<Vec<Process>>,
    has_lost_count: AtomicBool,
}

struct Process {
    shell: Shell,
    stdin: ChildStdin,
    stdout: ChildStdout,
    has_answered: bool,
    _tether: Tether,
}

enum Trouble {
    OutputEnded,
    ExtraLines,
    TooLarge,
}

impl Persistent {
    pub fn new(command: &str) -> Self {
        Self { command: command.into(), idle: Mutex::default(), has_lost_count: false.into() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(&self, chunk: Bytes, _slot: Slot) -> Result<Vec<u8>, WorkError> {
        // A status that stops the run, rather than have it look for a bad record.
        let untrusted = || WorkError::new(StatusCode::NOT_IMPLEMENTED, EXTRA_LINES);
        if self.has_lost_count.load(Relaxed) {
            return Err(untrusted());
        }
        let mut idle = self.idle().pop();
        idle.take_if(|process| !matches!(process.shell.child.try_wait(), Ok(None)));
        let mut process = idle.map_or_else(|| Process::start(&self.command), Ok)?;
        match process.answer(&chunk).await {
            Ok(reply) => {
                process.shell.log_stderr();
                self.idle().push(process);
                Ok(reply)
            }
            Err(Trouble::OutputEnded) => Err(process.early_end().await),
            Err(Trouble::TooLarge) => Err(WorkError::memory("the filter's output is too large")),
            Err(Trouble::ExtraLines) => {
                self.has_lost_count.store(true, Relaxed);
                Err(untrusted())
            }
        }
    }
}

impl Process {
    fn start(command: &str) -> Result<Self, WorkError> {
        let tether = Tether::new()?;
        let (shell, stdin, stdout) = Shell::spawn(command, &[("PYTHONUNBUFFERED", "1")], &tether)?;
        Ok(Self { shell, stdin, stdout, has_answered: false, _tether: tether })
    }

    /// A stray line makes the count come out while the filter is still at work. So the last record is
    /// held back until the filter asks for it, by which time it has written all that came before.
    async fn answer(&mut self, chunk: &[u8]) -> Result<Vec<u8>, Trouble> {
        let started = Instant::now();
        let mut reply = Vec::new();
        let last_start =
            memchr::memrchr(b'\n', &chunk[..chunk.len() - 1]).map_or(0, |newline| newline + 1);
        let (most, last) = chunk.split_at(last_start);
        let (bait, rest) = last.split_at(usize::from(last.len() > 1));
        self.exchange(most, &mut reply).await?;
        self.exchange(bait, &mut reply).await?;
        self.wait_until_read(&mut reply).await?;
        self.exchange(rest, &mut reply).await?;
        if !std::mem::replace(&mut self.has_answered, true) {
            // In a pipeline, a banner from a later stage can come after the first has read everything.
            let [least, most] = STRAY_LINE_WAIT;
            let wait =
                started.elapsed().mul_f64(2.0 / count_lines(chunk) as f64).clamp(least, most);
            if let Ok(Ok(_stray)) = timeout(wait, self.stdout.read_u8()).await {
                return Err(Trouble::ExtraLines);
            }
        }
        if holds_bytes(&self.stdout) || !reply.ends_with(b"\n") {
            Err(Trouble::ExtraLines)
        } else {
            Ok(reply)
        }
    }

    /// Writes `text`, and reads a line for each that it completes.
    async fn exchange(&mut self, text: &[u8], reply: &mut Vec<u8>) -> Result<(), Trouble> {
        let write = async {
            // If it has stopped reading, its output ends too, and that is reported.
            let _ = self.stdin.write_all(text).await;
            Ok(())
        };
        tokio::try_join!(
            write,
            read_lines(&mut self.stdout, count_lines(text), reply, self.has_answered)
        )
        .map(drop)
    }

    async fn wait_until_read(&mut self, reply: &mut Vec<u8>) -> Result<(), Trouble> {
        let started = Instant::now();
        loop {
            let is_read = !holds_bytes(&self.stdin);
            self.demand_no_line(reply).await?;
            if is_read {
                return Ok(());
            } else if started.elapsed() < QUICK_READ {
                std::thread::yield_now();
            } else if timeout(Duration::from_millis(1), self.shell.child.wait()).await.is_ok() {
                return Err(Trouble::OutputEnded);
            }
        }
    }

    /// A filter that works byte by byte may have begun its next line.
    async fn demand_no_line(&mut self, reply: &mut Vec<u8>) -> Result<(), Trouble> {
        while holds_bytes(&self.stdout) {
            let known = reply.len();
            self.stdout.read_buf(reply).await.map_err(|_| Trouble::OutputEnded)?;
            if count_lines(&reply[known..]) > 0 || reply.len() > MOST_BODY_BYTES {
                return Err(Trouble::ExtraLines);
            }
        }
        Ok(())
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

fn holds_bytes(pipe: impl AsFd) -> bool {
    ioctl_fionread(pipe).is_ok_and(|bytes| bytes > 0)
}

fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

async fn read_lines(
    stdout: &mut ChildStdout,
    wanted: usize,
    reply: &mut Vec<u8>,
    has_answered: bool,
) -> Result<(), Trouble> {
    let mut lines = 0;
    let mut may_hint = !has_answered;
    while lines < wanted {
        let known = reply.len();
        reply.reserve(READ_BYTES);
        match timeout(FLUSH_HINT_AFTER, stdout.read_buf(reply)).await {
            Ok(Ok(0) | Err(_)) => return Err(Trouble::OutputEnded),
            Ok(Ok(_)) => lines += count_lines(&reply[known..]),
            Err(_) if std::mem::take(&mut may_hint) => tracing::warn!(
                "the filter owes a line and is silent; unless it is still starting, it must write \
                 one line for each that it reads, and flush each"
            ),
            Err(_) => {}
        }
        if reply.len() > MOST_BODY_BYTES {
            return Err(Trouble::TooLarge);
        }
    }
    if lines == wanted { Ok(()) } else { Err(Trouble::ExtraLines) }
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
