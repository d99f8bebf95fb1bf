//! Makes the pool for each child, and for the transform.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkrelay_actors::{Pool, PoolConfig};

use super::error::Result;
use super::file_child::FileChild;
use super::payloads::MOST_BLOCK_LINES;
use super::repeats::Repeats;
use super::routing::ChildId;
use super::settings::{ChildSettings, General, Kind, Servers};
use super::store::lock;
use crate::protocol::dialect::{Framing, Native};
use crate::protocol::index::{Habits, Http, Index, Meilisearch, OpenSearch, Poller};
use crate::protocol::{Address, Fleet};

/// A child gets no copies of overdue requests, so this is what a frozen server costs.
const CHILD_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Child {
    pub id: ChildId,
    pub name: String,
    pub kind: Kind,
    pub pool: Pool,
    pub habits: Habits,
    /// A file has none.
    pub api: Option<Api>,
}

pub(super) struct Api {
    pub index: Arc<dyn Index>,
    pub poller: Arc<Poller>,
    /// Why the last poll failed, if it did.
    pub poll_error: Mutex<Option<String>>,
}

/// A pool that has been checked, and has not yet sent anything.
pub(super) struct Unstarted {
    fleet: Fleet,
    config: PoolConfig,
    api: Option<Api>,
}

impl Unstarted {
    pub fn transform(settings: &Servers, hub: &General) -> Result<Self, String> {
        let dialect = Arc::new(Native {
            framing: Framing { plain_lines: false, one_to_one: true },
            into: None,
        });
        let protocol = settings.protocol(dialect, hub, hub.token.as_deref())?;
        Ok(Self {
            fleet: Fleet::new(protocol, &settings.addresses())?,
            config: settings.config(),
            api: None,
        })
    }

    pub fn child(settings: &ChildSettings, hub: &General) -> Result<Self, String> {
        let servers = settings.pool();
        let addresses = servers.addresses();
        if addresses.iter().any(Address::names_a_fleet) {
            return Err("a child is polled for its jobs, so its servers cannot come and go; leave out `dns+`".into());
        }
        let mut config = servers.config();
        config.hedge = false;
        config.chunk_records = config.chunk_records.or(NonZeroUsize::new(MOST_BLOCK_LINES));
        if !servers.has_timeout() {
            config.timeout = CHILD_TIMEOUT;
        }
        let index_name = settings.index.as_deref().filter(|name| !name.is_empty());
        let index: Arc<dyn Index> = match (settings.kind, index_name, &settings.path) {
            (Kind::File, None, Some(path)) if addresses.is_empty() => {
                return Ok(Self::file(path, config));
            }
            (Kind::File, ..) => {
                return Err("a file needs a `path`, and has no `servers` or `index`".into());
            }
            (_, _, Some(_)) => return Err("`path` goes with kind = \"file\"".into()),
            (Kind::Http, None, _) => Arc::new(Http::new(&addresses, hub.polling)),
            (Kind::Http, Some(_), _) => {
                return Err("`index` goes with kind = \"meilisearch\" or \"opensearch\"".into());
            }
            (_, None, _) => return Err("a search engine needs an `index`".into()),
            (Kind::Meilisearch, Some(name), _) => Arc::new(Meilisearch::new(name, &hub.reference)?),
            (Kind::OpenSearch, Some(name), _) => Arc::new(OpenSearch::new(name, &hub.reference)?),
        };
        // The hub's own token is for the worker protocol alone.
        let shared_token = hub.token.as_deref().filter(|_| settings.kind == Kind::Http);
        let protocol = servers.protocol(index.clone(), hub, shared_token)?;
        let poller = Arc::new(Poller::new(index.clone(), &protocol, &addresses)?);
        let mut endpoints = Fleet::new(protocol, &addresses)?.endpoints;
        // Hubs and engines do their jobs in the order in which they accepted them.
        if hub.polling && settings.kind == Kind::Http && !index.habits().is_a_hub() {
            endpoints = Repeats::guard(endpoints, poller.clone(), &hub.reference);
        }
        Ok(Self {
            fleet: Fleet::fixed(endpoints),
            config,
            api: Some(Api { index, poller, poll_error: Mutex::default() }),
        })
    }

    fn file(path: &Path, mut config: PoolConfig) -> Self {
        config.concurrency = NonZeroUsize::new(1);
        Self { fleet: Fleet::fixed(vec![Arc::new(FileChild(path.into()))]), config, api: None }
    }

    pub fn start_transform(self) -> Result<Pool> {
        Ok(tracing::error_span!("transform").in_scope(|| self.fleet.start(self.config))?)
    }

    pub fn start_child(
        self,
        id: ChildId,
        ChildSettings { name, kind, .. }: &ChildSettings,
    ) -> Result<Child> {
        let pool = span_of(name).in_scope(|| self.fleet.start(self.config))?;
        let habits = match &self.api {
            Some(api) => api.index.habits(),
            None => Habits { mixes_jobs: true, ..Habits::default() },
        };
        Ok(Child { id, name: name.clone(), kind: *kind, pool, habits, api: self.api })
    }
}

/// Names the child in every line of the log that is about it.
pub(super) fn span_of(name: &str) -> tracing::Span {
    tracing::error_span!("child", name = %name)
}

impl Child {
    /// Why it can take nothing just now, if that is so.
    pub fn trouble(&self) -> Option<String> {
        trouble_in(&self.pool).or_else(|| lock(&self.api.as_ref()?.poll_error).clone())
    }
}

/// The last error of a pool whose servers are all failing.
pub(super) fn trouble_in(pool: &Pool) -> Option<String> {
    let servers = pool.status().servers;
    if servers.iter().any(|server| !server.is_failing) {
        return None;
    }
    servers.into_iter().find_map(|server| server.last_error)
}
