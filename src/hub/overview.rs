//! The state of a hub as a whole.

use chunkrelay_actors::Pool;
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Core;
use super::children::Child;
use super::error::Result;
use super::settings::Mode;
use crate::sql::{Sql, name_of};

/// A hub, its queue and its children.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// Made up when its data folder was.
    pub id: String,
    /// What its hash is salted with: its id, unless the settings pin another.
    pub salt: String,
    /// How it distributes documents.
    pub mode: String,
    /// The field that holds a document's reference.
    pub reference: String,
    /// The size of the text that it still has to deliver.
    pub queue_bytes: u64,
    /// Operations that are stored and not yet routed.
    pub unrouted: u64,
    /// Rejects, over all jobs in its history.
    pub rejected: u64,
    /// The fullest child's documents over the mean. There is none for mirrors, or with no documents.
    pub skew: Option<f64>,
    /// In the order of the settings.
    pub children: Vec<ChildOverview>,
    /// The servers of its transform.
    pub transform: Vec<ServerOverview>,
}

/// One child of a hub.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChildOverview {
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: String,
    /// How many references the hub has on record there.
    pub documents: u64,
    /// Operations for it that have not settled.
    pub queued: u64,
    /// Why it can take nothing just now, if that is so.
    pub error: Option<String>,
    /// The ways in to it.
    pub servers: Vec<ServerOverview>,
}

/// One numbered server, since the hub started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServerOverview {
    /// Its place in its list, from 1.
    pub number: usize,
    /// Its URL, without any secret.
    pub url: String,
    /// Whether it gets work.
    pub state: String,
    /// Requests that it has not yet answered.
    pub in_flight: usize,
    /// Records that it has taken.
    pub records: u64,
    /// Requests that failed.
    pub failures: u64,
    /// The latest failure, of a request or of a ping.
    pub last_error: Option<String>,
}

fn servers_of(pool: &Pool) -> Vec<ServerOverview> {
    let overview = |server: chunkrelay_actors::ServerStatus| ServerOverview {
        number: server.number.get(),
        url: server.name,
        state: server.state.name().into(),
        in_flight: server.in_flight,
        records: server.records_in,
        failures: server.failures,
        last_error: server.last_error,
    };
    pool.status().servers.into_iter().map(overview).collect()
}

fn overview_of(db: &Connection, child: &Child) -> Result<ChildOverview> {
    Ok(ChildOverview {
        name: child.name.clone(),
        kind: name_of(&child.kind),
        documents: count(db, "SELECT documents FROM children WHERE id = ?", [child.id])?,
        queued: count(db, "SELECT sum(operations) FROM parcels WHERE child = ?", [child.id])?,
        error: child.trouble(),
        servers: servers_of(&child.pool),
    })
}

fn skew_of(children: &[ChildOverview]) -> Option<f64> {
    let held = children.iter().map(|child| child.documents);
    let mean = held.clone().sum::<u64>() as f64 / children.len() as f64;
    held.max().filter(|&most| most > 0).map(|most| most as f64 / mean)
}

fn count(db: &Connection, sql: &str, params: impl Params) -> Result<u64> {
    Ok(db.value::<i64>(sql, params)?.unwrap_or(0) as u64)
}

impl Core {
    pub(super) fn overview(&self) -> Result<Overview> {
        let routing = &self.plan.routing;
        let unrouted = "SELECT sum(lines) FROM inbox JOIN blocks ON blocks.id = block";
        self.store.read(|db| {
            let children: Vec<_> =
                self.children.iter().map(|child| overview_of(db, child)).collect::<Result<_>>()?;
            Ok(Overview {
                id: self.plan.id.clone(),
                salt: routing.salt.clone(),
                mode: name_of(&routing.mode),
                reference: self.plan.reference_field.clone(),
                queue_bytes: self.store.payloads.bytes(),
                unrouted: count(db, unrouted, [])?,
                rejected: count(db, "SELECT count(*) FROM rejects WHERE is_skipped = 0", [])?,
                skew: if routing.mode == Mode::Mirror { None } else { skew_of(&children) },
                transform: self.transform.as_ref().map(servers_of).unwrap_or_default(),
                children,
            })
        })
    }
}
