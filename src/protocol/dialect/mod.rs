//! The APIs that servers speak. A dialect only translates: records to a request, and a reply to
//! results. It sends nothing and never retries.

mod chat;
mod custom;
mod embeddings;
mod framing;
#[cfg(test)]
mod fuzz;
mod native;
mod result_field;
mod template;
mod vectors;

use bytes::Bytes;
use chunkrelay_actors::{FailureKind, Records, Reply};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

pub use self::chat::Chat;
pub use self::custom::Custom;
pub use self::embeddings::{Embeddings, Flavour};
pub use self::framing::Framing;
pub use self::native::Native;
pub use self::result_field::ResultField;
pub use self::template::Template;
use super::index::Index;
use super::{Address, Usage};

/// Enough for the quotation in an error message.
const MOST_QUOTED_BYTES: usize = 4096;

pub trait Dialect: Send + Sync {
    fn ping_url(&self, address: &Address) -> Url;

    /// Says why a record could never be sent, so that it is rejected without troubling a server.
    fn check(&self, record: &[u8]) -> Result<(), String>;

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String>;

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong>;

    /// The most records that one request can carry.
    fn most_records(&self) -> Option<usize> {
        None
    }

    /// Whether it looks inside no record, and so needs no `check` and no thread of its own.
    fn only_moves_bytes(&self) -> bool {
        false
    }

    fn is_success(&self, status: StatusCode, _records: &Records) -> bool {
        status == StatusCode::OK
    }

    /// Hosted APIs answer an unknown path in all sorts of ways. Their chunks show their health.
    fn has_no_ping(&self, status: StatusCode) -> bool {
        matches!(status.as_u16(), 300..=428 | 501)
    }

    /// Text in its requests that may be a key.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }

    /// A hub's child keeps its own jobs, so its 202 is passed on and not waited out.
    fn as_index(&self) -> Option<&dyn Index> {
        None
    }

    /// The length of the vector in one of its earlier results.
    fn vector_length_in(&self, _result: &[u8]) -> Option<usize> {
        None
    }
}

/// A request, apart from what every request to that server has.
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<Bytes>,
}

impl Call {
    pub(super) fn post(url: Url, content_type: &'static str, body: Vec<Bytes>) -> Self {
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        Self { method: Method::POST, url, headers, body }
    }

    /// `field` carries the records, so no parameter can replace it.
    fn post_json(url: Url, parameters: &Parameters, field: &str, records: Value) -> Self {
        let mut object = parameters.clone();
        object.insert(field.into(), records);
        Self::post(url, "application/json", vec![Value::Object(object).to_string().into()])
    }
}

/// Fields that go into every request's body.
pub type Parameters = serde_json::Map<String, Value>;

/// What a sound reply came to.
pub struct Answer {
    pub reply: Reply,
    pub usage: Usage,
    pub vector_length: Option<usize>,
}

impl Answer {
    pub(super) fn of_lines(mut text: Vec<u8>, records: usize) -> Self {
        text.shrink_to_fit();
        Self {
            reply: Reply { text: text.into(), records },
            usage: Usage::default(),
            vector_length: None,
        }
    }
}

/// A successful reply that is not what was asked for.
#[derive(Debug)]
pub struct Wrong {
    pub kind: FailureKind,
    pub what: String,
    /// The text at fault, if any is worth quoting.
    pub text: Vec<u8>,
}

impl From<String> for Wrong {
    fn from(what: String) -> Self {
        Self { kind: FailureKind::Fault, what, text: Vec::new() }
    }
}

impl Wrong {
    pub(super) fn count(sent: usize, received: usize) -> Self {
        format!("{sent} records were sent and {received} came back, not one to one").into()
    }

    pub(super) fn unexpected(why: impl std::fmt::Display, body: &[u8]) -> Self {
        let what = format!("the reply is not as expected ({why})");
        Self { text: body[..body.len().min(MOST_QUOTED_BYTES)].into(), ..what.into() }
    }
}
