//! A child that speaks the worker protocol, as another hub does too.

use chunkrelay_actors::{FailureKind, Records};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

use super::{Habits, Index, OnSync, Progress, Receipt, SYNC_RECORD, Ticket};
use crate::protocol::dialect::{Answer, Call, Dialect, Native, Wrong};
use crate::protocol::job::words_in;
use crate::protocol::{Address, JobStatus};

const JOBS_PATH: &str = "/v1/jobs";

pub struct Http {
    native: Native,
    is_hub: bool,
    is_polled: bool,
}

impl Http {
    pub fn new(servers: &[Address], is_polled: bool) -> Self {
        let is_hub = servers.iter().all(|server| server.url_or("").path().ends_with(JOBS_PATH));
        Self { native: Native::default(), is_hub, is_polled }
    }
}

impl Dialect for Http {
    fn ping_url(&self, address: &Address) -> Url {
        self.native.ping_url(address)
    }

    fn has_no_ping(&self, status: StatusCode) -> bool {
        self.native.has_no_ping(status)
    }

    fn check(&self, _: &[u8]) -> Result<(), String> {
        Ok(())
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let mut call = self.native.build(address, records)?;
        if call.body == [SYNC_RECORD] {
            let path = format!("{}/v1/sync", call.url.path().trim_end_matches(JOBS_PATH));
            call.url = address.at(&path);
            call.body.clear();
        }
        Ok(call)
    }

    fn is_success(&self, status: StatusCode, _: &Records) -> bool {
        status.is_success()
    }

    fn read(&self, records: &Records, _: Vec<u8>) -> Result<Answer, Wrong> {
        Receipt::default().answer(records.len())
    }

    fn only_moves_bytes(&self) -> bool {
        true
    }

    fn as_index(&self) -> Option<&dyn Index> {
        Some(self)
    }
}

impl Index for Http {
    fn habits(&self) -> Habits {
        let on_sync = if self.is_hub { OnSync::Forward } else { OnSync::Nothing };
        Habits { on_sync, ..Habits::default() }
    }

    fn accepted(&self, _: &Address, location: Option<Url>, body: &[u8]) -> Result<Receipt, Wrong> {
        if location.is_none() && self.is_polled {
            let what = "HTTP 202 with no Location on its own origin to poll; have it send a path, or set polling = false";
            return Err(Wrong { kind: FailureKind::Misconfigured, ..what.to_owned().into() });
        }
        let ticket = location.map(|url| {
            let given = serde_json::from_slice::<Value>(body)
                .ok()
                .and_then(|job| job.get("id").map(words_in));
            let id =
                given.unwrap_or_else(|| url.path().rsplit('/').next().unwrap_or_default().into());
            Ticket::new(id, &url, None)
        });
        Ok(Receipt { ticket, ..Receipt::default() })
    }

    fn progress(&self, _: &Ticket, body: &[u8]) -> serde_json::Result<Progress> {
        #[derive(Deserialize)]
        struct Job {
            status: JobStatus,
            error: Option<Value>,
        }
        let Job { status, error } = serde_json::from_slice(body)?;
        let mut progress = Progress::of(status);
        progress.error = error.as_ref().map_or(progress.error, words_in);
        Ok(progress)
    }
}
