//! The APIs of a hub's children. Each kind only translates: operations to a request, and a reply
//! to a [`Receipt`]. Accepted is not finished, so a receipt may hold a [`Ticket`] to poll.

mod http;
mod meilisearch;
mod opensearch;
mod poller;

use chunkrelay_actors::Reply;
use reqwest::Url;
use serde::{Deserialize, Serialize};

pub use self::http::Http;
pub use self::meilisearch::Meilisearch;
pub use self::opensearch::OpenSearch;
pub use self::poller::Poller;
use super::dialect::{Answer, Dialect, Wrong};
use super::{Address, JobStatus};

/// The record that stands for a sync, so that a sync fails over like any delivery.
pub const SYNC_RECORD: &[u8] = b"sync\n";

/// How a kind of child wants its operations.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// Adds, updates and deletes cannot share a request.
    pub separates_actions: bool,
    /// It tells which operations failed, so one request can carry those of several jobs.
    pub mixes_jobs: bool,
    pub on_sync: OnSync,
}

impl Habits {
    pub fn is_a_hub(self) -> bool {
        self.on_sync == OnSync::Forward
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum OnSync {
    #[default]
    Nothing,
    /// It shows what it has stored only a little later, unless it is told to.
    Refresh,
    /// It is a hub, and may be holding work back until it is told to.
    Forward,
}

pub trait Index: Dialect {
    fn habits(&self) -> Habits;

    /// Reads a 202. `location` is the URL that it named, if that is on the same origin.
    fn accepted(
        &self,
        _address: &Address,
        _location: Option<Url>,
        body: &[u8],
    ) -> Result<Receipt, Wrong> {
        Err(Wrong::unexpected("it is a 202", body))
    }

    /// Reads what a ticket's URL gives.
    fn progress(&self, _ticket: &Ticket, _body: &[u8]) -> serde_json::Result<Progress> {
        Ok(Progress::forgotten())
    }
}

/// What a child did with one request. Operations are given by their place in it.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The child's own job, if the operations are not yet done.
    pub ticket: Option<Ticket>,
    /// With the child's own words, which are fit to keep only after [`Poller::quote`].
    pub refused: Vec<(usize, String)>,
    /// It had no room for these.
    pub again: Vec<usize>,
}

impl Receipt {
    /// An empty reply says that all is done.
    pub fn in_reply(reply: &Reply) -> Self {
        let refusing_all = |error: serde_json::Error| Self {
            refused: (0..reply.records).map(|place| (place, error.to_string())).collect(),
            ..Self::default()
        };
        if reply.text.is_empty() {
            Self::default()
        } else {
            serde_json::from_slice(&reply.text).unwrap_or_else(refusing_all)
        }
    }

    pub(super) fn answer(&self, records: usize) -> Result<Answer, Wrong> {
        let text = serde_json::to_vec(self).map_err(|error| error.to_string())?;
        Ok(Answer::of_lines(text, records))
    }
}

/// A job at a child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// What the child calls it.
    pub id: String,
    origin: String,
    path: String,
    /// Tells it from another job that is given the same id later.
    stamp: Option<String>,
}

impl Ticket {
    fn new(id: String, url: &Url, stamp: Option<String>) -> Self {
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Self {
            id,
            origin: url.origin().ascii_serialization(),
            path: format!("{}{query}", url.path()),
            stamp,
        }
    }
}

/// What a child says of one of its jobs.
#[derive(Debug)]
pub struct Progress {
    pub status: JobStatus,
    pub error: String,
    pub blame: Blame,
}

/// Which operations a job that ended badly has left undone.
#[derive(Debug, PartialEq)]
pub enum Blame {
    All,
    /// All, because of some document that it does not name.
    OneUnnamed,
    /// Those with these references, each for its own reason.
    Named(Vec<(String, String)>),
}

impl Progress {
    fn of(status: JobStatus) -> Self {
        Self { status, error: format!("the child's job is {status}"), blame: Blame::All }
    }

    fn forgotten() -> Self {
        Self { error: "the child no longer knows its job".into(), ..Self::of(JobStatus::InvalidId) }
    }
}
