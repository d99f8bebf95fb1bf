//! Runs a shell command once for each chunk.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::shell::Shell;
use super::tether::Tether;
use super::{Processor, Slot, WorkError};
use crate::protocol::MOST_BODY_BYTES;

pub(super) struct Exec {
    command: String,
    ok_exits: Vec<u8>,
    /// A chunk that is cancelled or fails drops its tether, which ends all that it started.
    idle_tethers: Mutex<Vec<Tether>>,
}

impl Exec {
    pub fn new(command: &str, ok_exits: &[u8]) -> Self {
        Self { command: command.into(), ok_exits: ok_exits.into(), idle_tethers: Mutex::default() }
    }

    async fn run(&self, chunk: Bytes, _slot: Slot) -> Result<Vec<u8>, WorkError> {
        let idle = self.idle_tethers.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let tether = idle.map_or_else(Tether::new, Ok)?;
        let (mut shell, mut stdin, stdout) = Shell::spawn(&self.command, &[], &tether)?;
        let mut reply = Vec::with_capacity(chunk.len());
        let write = async move {
            // A filter may stop reading early, and its exit code says whether that is a failure.
            let _ = stdin.write_all(&chunk).await;
            Ok(())
        };
        let read = async {
            if stdout.take(MOST_BODY_BYTES as u64).read_to_end(&mut reply).await? < MOST_BODY_BYTES
            {
                return Ok(());
            }
            Err(WorkError::memory(format!("the filter wrote over {} MiB", MOST_BODY_BYTES >> 20)))
        };
        tokio::try_join!(write, read)?;
        let status = shell.wait().await?;
        let code = status.code().and_then(|code| u8::try_from(code).ok());
        if !code.is_some_and(|code| code == 0 || self.ok_exits.contains(&code)) {
            let hint = "; if that only means no match, as with grep, pass --ok-exit 1";
            return Err(shell.failure(status, if code == Some(1) { hint } else { "" }));
        }
        shell.log_stderr();
        self.idle_tethers.lock().unwrap_or_else(PoisonError::into_inner).push(tether);
        Ok(reply)
    }
}

impl Processor for Exec {
    fn process(&self, chunk: Bytes, slot: Slot) -> LocalBoxFuture<'_, Result<Vec<u8>, WorkError>> {
        Box::pin(self.run(chunk, slot))
    }
}
