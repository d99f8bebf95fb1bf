//! The bulk API of OpenSearch and Elasticsearch, whose 200 has a status for each operation.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use chunkrelay_actors::{FailureKind, Records};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

use super::{Habits, Index, OnSync, Receipt, SYNC_RECORD};
use crate::protocol::Address;
use crate::protocol::classify::classify;
use crate::protocol::dialect::{Answer, Call, Dialect, Wrong};
use crate::protocol::job::words_in;
use crate::records::{ACTION_FIELD, Action, Document, push_object, push_string};
use crate::units::Timestamp;

const MOST_ID_BYTES: usize = 512;
/// An update takes no version but adds 1 to the stored one, so ours leave room between them.
const VERSIONS_PER_MICROSECOND: i64 = 1000;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct OpenSearch {
    /// Escaped, and with a slash in front.
    index_path: String,
    reference_field: String,
    latest_version: AtomicI64,
}

#[derive(Deserialize)]
struct Bulk {
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Index(Outcome),
    Update(Outcome),
    Delete(Outcome),
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Value>,
}

impl OpenSearch {
    pub fn new(index: &str, reference_field: &str) -> Result<Self, String> {
        let is_forbidden = |c: char| c.is_uppercase() || r#" "*,/:<>?\|#"#.contains(c);
        if index.contains(is_forbidden)
            || index.starts_with(['_', '-', '+'])
            || matches!(index, "." | "..")
        {
            return Err(r#"the name of an OpenSearch index starts with none of _-+ and has no capital, space or any of "*,/:<>?\|#"#.into());
        }
        Ok(Self {
            index_path: format!("/{}", percent_encode(index.as_bytes(), ESCAPED)),
            reference_field: reference_field.into(),
            latest_version: AtomicI64::new(0),
        })
    }

    /// An operation is sent only once the one before it has settled, so the time of sending orders
    /// them. Unlike a counter, it also goes on rising if the hub's data is ever started afresh.
    fn next_version(&self) -> i64 {
        self.latest_version.fetch_max(Timestamp::now().0 * VERSIONS_PER_MICROSECOND, Relaxed);
        self.latest_version.fetch_add(VERSIONS_PER_MICROSECOND, Relaxed)
    }

    fn push_source(&self, body: &mut Vec<u8>, document: &Document<'_>) {
        // The engine refuses a document that holds its own `_id`.
        let is_own_id = |name| name == "_id" && name == self.reference_field;
        let fields = document.fields.iter();
        push_object(body, fields.filter(|&(name, _)| name != ACTION_FIELD && !is_own_id(name)));
    }
}

/// Writes the line `{"VERB":{"_id":ID OPTIONS}}`.
fn push_action(body: &mut Vec<u8>, verb: &str, id: &str, options: &str) {
    body.extend(br#"{""#);
    body.extend(verb.as_bytes());
    body.extend(br#"":{"_id":"#);
    push_string(body, id);
    body.extend(options.as_bytes());
    body.extend(b"}}\n");
}

fn is_sync(records: &Records) -> bool {
    records.segments().eq([SYNC_RECORD])
}

impl Dialect for OpenSearch {
    fn ping_url(&self, address: &Address) -> Url {
        address.below("/", Vec::new())
    }

    /// A longer id would fail the whole request.
    fn check(&self, record: &[u8]) -> Result<(), String> {
        let is_too_long = record.len() > MOST_ID_BYTES
            && Document::parse(record, &self.reference_field)?.reference.len() > MOST_ID_BYTES;
        if is_too_long {
            return Err(format!("OpenSearch takes a reference of at most {MOST_ID_BYTES} bytes"));
        }
        Ok(())
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        if is_sync(records) {
            let path = format!("{}/_refresh", self.index_path);
            let url = address.below(&path, vec!["ignore_unavailable=true".into()]);
            return Ok(Call::post(url, "application/json", Vec::new()));
        }
        let versioned =
            format!(r#","version":{},"version_type":"external_gte""#, self.next_version());
        let mut body = Vec::with_capacity(records.byte_len() + records.len() * 100);
        for record in records.iter() {
            let document = Document::parse(record, &self.reference_field)?;
            let id = &document.reference;
            match document.action {
                Action::Add => {
                    push_action(&mut body, "index", id, &versioned);
                    self.push_source(&mut body, &document);
                    body.push(b'\n');
                }
                Action::Update => {
                    push_action(&mut body, "update", id, r#","retry_on_conflict":3"#);
                    body.extend(br#"{"doc":"#);
                    self.push_source(&mut body, &document);
                    body.extend(b"}\n");
                }
                Action::Delete => push_action(&mut body, "delete", id, &versioned),
            }
        }
        let only_outcomes = "filter_path=items.*.status,items.*.error".into();
        let url = address.below(&format!("{}/_bulk", self.index_path), vec![only_outcomes]);
        Ok(Call::post(url, "application/x-ndjson", vec![body.into()]))
    }

    fn is_success(&self, status: StatusCode, records: &Records) -> bool {
        // A refresh is a courtesy, which the hub's credentials need not allow.
        status == StatusCode::OK || (status.is_client_error() && is_sync(records))
    }

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        if is_sync(records) {
            return Receipt::default().answer(1);
        }
        let Bulk { items } =
            serde_json::from_slice(&body).map_err(|why| Wrong::unexpected(why, &body))?;
        if items.len() != records.len() {
            return Err(Wrong::count(records.len(), items.len()));
        }
        let mut receipt = Receipt::default();
        let mut setback = None;
        for (place, item) in items.iter().enumerate() {
            let (Item::Index(outcome) | Item::Update(outcome) | Item::Delete(outcome)) = item;
            let reason =
                || format!("HTTP {}: {}", outcome.status, reason_in(outcome.error.as_ref()));
            match (item, outcome.status) {
                (_, 200..=299) | (Item::Delete(_), 404) => {}
                // A closed index is a 400 too, and says nothing of the document.
                (_, 400) if reason().contains("index_closed_exception") => {
                    setback = Some((FailureKind::Misconfigured, reason()));
                    receipt.again.push(place);
                }
                (_, 400 | 409) | (Item::Update(_), 404) => receipt.refused.push((place, reason())),
                (_, status) => {
                    setback.get_or_insert_with(|| (classify(status, "", &[]), reason()));
                    receipt.again.push(place);
                }
            }
        }
        match setback.filter(|_| receipt.again.len() == records.len()) {
            // With nothing done, the pool can treat it as it would a reply of that status.
            Some((kind, what)) => Err(Wrong { kind, ..what.into() }),
            None => receipt.answer(records.len()),
        }
    }

    fn as_index(&self) -> Option<&dyn Index> {
        Some(self)
    }
}

/// It is left whole, since a secret that had been cut in two could no longer be found and hidden.
fn reason_in(error: Option<&Value>) -> String {
    let Some(error) = error else { return "no reason given".into() };
    match (error["type"].as_str(), error["reason"].as_str()) {
        (Some(kind), Some(reason)) => format!("{kind}: {reason}"),
        _ => words_in(error),
    }
}

impl Index for OpenSearch {
    fn habits(&self) -> Habits {
        Habits { mixes_jobs: true, on_sync: OnSync::Refresh, ..Habits::default() }
    }
}
