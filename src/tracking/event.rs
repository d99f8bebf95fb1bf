//! Events: as a stage reports them, many at once, and as a back end gives them back.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};
use std::net::SocketAddr;

use chunkrelay_actors::{Departure, Records};
use serde::{Deserialize, Serialize};

use crate::records::{Fields, push_string, text_of};
use crate::sql::{name_of, stored_by_name};
use crate::units::Timestamp;

/// The detail of `stored` for a document that no child is meant to get.
pub const NOT_FORWARDED: &str = "not forwarded";

/// PostgreSQL cannot index a much longer one.
const MOST_REFERENCE_BYTES: usize = 1024;

/// In the order in which they befall a document.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Added,
    Updated,
    Deleted,
    Stored,
    Aggregated,
    Queued,
    Sent,
    Retried,
    Processed,
    Indexed,
    Committed,
    Rejected,
    /// Not a document's: it counts events that a full spool has dropped.
    Discarded,
}

stored_by_name!(Kind);

impl Kind {
    pub fn of(departure: &Departure) -> Self {
        if departure.cause.is_some() { Self::Retried } else { Self::Sent }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&name_of(self))
    }
}

/// One thing that has happened to some documents.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    #[serde(rename = "event")]
    pub kind: Kind,
    pub batch: Option<String>,
    pub job: Option<String>,
    pub detail: Option<String>,
    /// Made by [`References`].
    #[serde(skip)]
    pub references: Records,
}

/// Builds an entry's references. Each is a line with a JSON string, so they can be cut as chunks
/// are, and go into a file as they are.
#[derive(Default)]
pub struct References(Vec<u8>);

impl References {
    pub fn push(&mut self, reference: &str) {
        push_string(&mut self.0, &as_tracked(reference));
        self.0.push(b'\n');
    }

    /// The record's reference, or else `place`, if there is one.
    pub fn push_of(&mut self, record: &[u8], field: &str, place: impl FnOnce() -> Option<String>) {
        let value = Fields::parse(record).ok().and_then(|fields| fields.get(field));
        let own = value.filter(|value| {
            !matches!(value.get().as_bytes(), [b'{' | b'[', ..] | b"null" | b"\"\"")
        });
        if let Some(reference) = own.map(text_of).or_else(|| place().map(Cow::from)) {
            self.push(&reference);
        }
    }

    pub fn finish(self) -> Records {
        Records::from_lines(self.0)
    }
}

/// A long reference is cut short, and ends in a hash of the whole.
pub(super) fn as_tracked(reference: &str) -> Cow<'_, str> {
    if reference.len() <= MOST_REFERENCE_BYTES {
        return reference.into();
    }
    let start: String = reference.chars().take(MOST_REFERENCE_BYTES / 5).collect();
    format!("{start}...{:016x}", twox_hash::XxHash3_64::oneshot(reference.as_bytes())).into()
}

/// One thing that has happened to one document.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// RFC 3339 in UTC, to the microsecond, so that it sorts as text.
    pub time: String,
    pub reference: String,
    pub event: Kind,
    pub source: String,
    pub batch: Option<String>,
    pub job: Option<String>,
    pub detail: Option<String>,
}

impl Event {
    /// At a hub, the detail of each event from `queued` on starts with the child's name. Of other
    /// events this is a word that names no child.
    pub(super) fn child_if_any(&self) -> Option<&str> {
        self.detail.as_deref()?.split(',').next()
    }

    /// How many events it stands for, if it is a `discarded`.
    pub(super) fn events_discarded(&self) -> Option<u64> {
        self.detail.as_ref().filter(|_| self.event == Kind::Discarded)?.parse().ok()
    }
}

/// Documents are held as hashes, so that millions fit in memory.
pub(super) fn key_of(document: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(document)
}

/// `component_address_port`. The machine's name stands in for an address that says nothing, and the
/// process id for a port.
pub fn source_name(component: &str, listening: Option<SocketAddr>) -> String {
    let machine = || rustix::system::uname().nodename().to_string_lossy().replace('_', "-");
    let address = listening.map(|address| address.ip()).filter(|ip| !ip.is_unspecified());
    let port = listening.map_or_else(std::process::id, |address| address.port().into());
    format!("{component}_{}_{port}", address.map_or_else(machine, |ip| ip.to_string()))
}
