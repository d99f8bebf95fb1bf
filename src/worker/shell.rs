//! Starts a user's command, and words how it ended. Records reach it only on standard input.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use actix_web::http::StatusCode;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use super::WorkError;
use super::tether::Tether;

const KEPT_STDERR_BYTES: usize = 4096;
/// Something that the command left running can hold its standard error open.
const LAST_WORDS_TIME: Duration = Duration::from_millis(100);
/// A shell's exit codes for a command that it cannot start.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;
const SIGKILL: i32 = 9;
/// How a shell reports that what it ran was killed by a signal.
const SIGNAL_EXIT_BASE: i32 = 128;

pub(super) struct Shell {
    pub child: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: JoinHandle<()>,
}

impl Shell {
    pub fn spawn(
        script: &str,
        environment: &[(&str, &str)],
        tether: &Tether,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(script).envs(environment.iter().copied());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        crate::variables::hide_from(&mut command);
        tether.tie(&mut command);
        let mut child = tokio::process::Command::from(command).spawn()?;
        let (Some(stdin), Some(stdout), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let stderr = Arc::default();
        let stderr_reader = tokio::spawn(keep_the_end(errors, Arc::clone(&stderr)));
        Ok((Self { child, stderr, stderr_reader }, stdin, stdout))
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        let _ = tokio::time::timeout(LAST_WORDS_TIME, &mut self.stderr_reader).await;
        Ok(status)
    }

    /// The end of what it has written to standard error since the last call.
    fn take_stderr(&self) -> String {
        let kept = std::mem::take(&mut *self.stderr.lock().unwrap_or_else(PoisonError::into_inner));
        String::from_utf8_lossy(&kept).trim().to_owned()
    }

    pub fn log_stderr(&self) {
        for line in self.take_stderr().lines() {
            tracing::info!("the filter says: {line}");
        }
    }

    /// `hint` is given if the command itself said nothing.
    pub fn failure(&self, status: ExitStatus, hint: &str) -> WorkError {
        let words = match self.take_stderr() {
            words if words.is_empty() => hint.to_owned(),
            words => format!(": {words}"),
        };
        match (status.code(), status.signal()) {
            // The kernel's out-of-memory killer leaves no other trace.
            (code, signal)
                if signal == Some(SIGKILL) || code == Some(SIGNAL_EXIT_BASE + SIGKILL) =>
            {
                WorkError::memory(format!(
                    "the filter was killed, most likely out of memory{words}"
                ))
            }
            // A status that stops the run, rather than have it look for a bad record.
            (Some(CANNOT_RUN | NOT_FOUND), _) => WorkError::new(
                StatusCode::NOT_IMPLEMENTED,
                format!("the filter cannot be run{words}"),
            ),
            (Some(code), _) => {
                WorkError::fault(format!("the filter exited with code {code}{words}"))
            }
            (None, _) => WorkError::fault(format!("the filter ended with {status}{words}")),
        }
    }
}

async fn keep_the_end(mut stream: ChildStderr, kept: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(read @ 1..) = stream.read(&mut buffer).await {
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend_from_slice(&buffer[..read]);
        let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
        kept.drain(..excess);
    }
}
