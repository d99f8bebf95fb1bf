//! Meilisearch, which makes a task of each request and fails it whole for one bad document.

use chunkrelay_actors::Records;
use reqwest::{Method, Url};
use serde::Deserialize;

use super::{Blame, Habits, Index, Progress, Receipt, Ticket};
use crate::protocol::dialect::{Answer, Call, Dialect, Wrong};
use crate::protocol::{Address, JobStatus};
use crate::records::{Action, Document, push_string};

const MOST_ID_BYTES: usize = 511;

pub struct Meilisearch {
    index: String,
    reference_field: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    #[serde(alias = "taskUid")]
    uid: Option<u64>,
    status: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    enqueued_at: Option<String>,
    error: Option<TaskError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskError {
    message: String,
    code: String,
    #[serde(rename = "type")]
    kind: String,
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Meilisearch {
    pub fn new(index: &str, reference_field: &str) -> Result<Self, String> {
        if !is_plain(index) {
            return Err("the name of a Meilisearch index has only letters, digits, - and _".into());
        }
        Ok(Self { index: index.into(), reference_field: reference_field.into() })
    }
}

impl Dialect for Meilisearch {
    fn ping_url(&self, address: &Address) -> Url {
        address.below("/health", Vec::new())
    }

    /// A bad id would fail its whole task, and with polling off nobody would hear of it.
    fn check(&self, record: &[u8]) -> Result<(), String> {
        let Document { reference, .. } = Document::parse(record, &self.reference_field)?;
        if is_plain(&reference) && reference.len() <= MOST_ID_BYTES {
            return Ok(());
        }
        Err(format!(
            "Meilisearch takes a reference of at most {MOST_ID_BYTES} letters, digits, - and _"
        ))
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let mut body = Vec::with_capacity(records.byte_len() + 1);
        // The records share one action, as its habits ask.
        let mut action = Action::Add;
        for record in records.iter() {
            let document = Document::parse(record, &self.reference_field)?;
            body.push(if body.is_empty() { b'[' } else { b',' });
            action = document.action;
            match action {
                Action::Delete => push_string(&mut body, &document.reference),
                Action::Add | Action::Update => document.push_content(&mut body),
            }
        }
        body.push(b']');
        let mut url = address.below(&format!("/indexes/{}/documents", self.index), Vec::new());
        if action == Action::Delete {
            url.set_path(&format!("{}/delete-batch", url.path()));
        } else {
            // Left to guess, it fails on any document with two fields that end in `id`.
            url.query_pairs_mut().append_pair("primaryKey", &self.reference_field);
        }
        let method = if action == Action::Update { Method::PUT } else { Method::POST };
        Ok(Call { method, ..Call::post(url, "application/json", vec![body.into()]) })
    }

    fn read(&self, _: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        Err(Wrong::unexpected("it is a 200, and Meilisearch answers 202", &body))
    }

    fn as_index(&self) -> Option<&dyn Index> {
        Some(self)
    }
}

impl Index for Meilisearch {
    fn habits(&self) -> Habits {
        Habits { separates_actions: true, mixes_jobs: true, ..Habits::default() }
    }

    fn accepted(&self, address: &Address, _: Option<Url>, body: &[u8]) -> Result<Receipt, Wrong> {
        let task: Task =
            serde_json::from_slice(body).map_err(|why| Wrong::unexpected(why, body))?;
        let uid = task.uid.ok_or_else(|| Wrong::unexpected("it has no taskUid", body))?;
        let mut url = address.below(&format!("/tasks/{uid}"), Vec::new());
        url.set_query(None);
        Ok(Receipt {
            ticket: Some(Ticket::new(uid.to_string(), &url, task.enqueued_at)),
            ..Receipt::default()
        })
    }

    fn progress(&self, ticket: &Ticket, body: &[u8]) -> serde_json::Result<Progress> {
        let task: Task = serde_json::from_slice(body)?;
        // A fresh database numbers its tasks from 0 again.
        if ticket.stamp.is_some() && task.enqueued_at != ticket.stamp {
            return Ok(Progress::forgotten());
        }
        let error = task.error.unwrap_or_default();
        let had_nothing_to_delete = error.code == "index_not_found"
            && task.kind.is_none_or(|kind| kind == "documentDeletion");
        Ok(match task.status.as_deref() {
            Some("enqueued") => Progress::of(JobStatus::Queued),
            Some("succeeded") => Progress::of(JobStatus::Finished),
            Some("canceled") => Progress::of(JobStatus::Cancelled),
            Some("failed") if had_nothing_to_delete => Progress::of(JobStatus::Finished),
            Some("failed") => {
                let is_not_the_documents = error.code.starts_with("index_")
                    || matches!(error.kind.as_str(), "internal" | "system" | "auth");
                Progress {
                    status: JobStatus::Failed,
                    error: format!("{}: {}", error.code, error.message),
                    blame: if is_not_the_documents { Blame::All } else { Blame::OneUnnamed },
                }
            }
            _ => Progress::of(JobStatus::Processing),
        })
    }
}
