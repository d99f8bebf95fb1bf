//! A hub or a run at one moment, as the dashboard and the metrics give it.

use std::sync::Arc;
use std::time::Duration;

use chunkrelay_actors::{Move, Pool, ServerState, ServerStatus, Span};
use serde_json::{Value, json};

use crate::batch::Tally;
use crate::hub::{Hub, HubError, JobFilter};
use crate::metrics::Metrics;
use crate::metrics::Value::{Counter, Gauge, Times};
use crate::tracking::{Shipper, Tracker};

const JOBS_SHOWN: usize = 15;

pub enum Subject {
    Hub(Hub),
    Run { title: String, tally: Arc<Tally>, pool: Pool, tracker: Option<Arc<Tracker>> },
}

impl Subject {
    pub(super) fn shipper(&self) -> Option<&Shipper> {
        match self {
            Self::Hub(hub) => hub.shipper(),
            Self::Run { tracker, .. } => tracker.as_deref().map(Tracker::shipper),
        }
    }

    /// Each with its role and, for a child, its name.
    fn pools(&self) -> Vec<(&'static str, &str, &Pool)> {
        match self {
            Self::Hub(hub) => hub
                .pools()
                .map(|(child, pool)| {
                    child.map_or(("transform", "", pool), |name| ("child", name, pool))
                })
                .collect(),
            Self::Run { pool, .. } => vec![("run", "", pool)],
        }
    }

    /// Its shape is the page's `Snapshot`.
    pub(super) fn snapshot(&self) -> Result<Value, HubError> {
        let pools: Vec<_> = self
            .pools()
            .into_iter()
            .map(|(role, name, pool)| pool_snapshot(role, name, pool))
            .collect();
        let mut snapshot = json!({"pools": pools, "is_tracked": self.shipper().is_some()});
        match self {
            Self::Hub(hub) => {
                let jobs = hub
                    .jobs(&JobFilter {
                        limit: Some(JOBS_SHOWN),
                        children: true,
                        ..JobFilter::default()
                    })?
                    .jobs;
                snapshot["hub"] = json!({"overview": hub.overview()?, "jobs": jobs});
            }
            Self::Run { title, tally, .. } => {
                let counts = tally.counts();
                snapshot["run"] = json!({
                    "title": title,
                    "done": counts.done,
                    "rejected": counts.rejected,
                    "pending": counts.pending(),
                    "expected": tally.expected_records(),
                    "rejects": tally.latest_rejects(),
                });
            }
        }
        Ok(snapshot)
    }

    pub(super) fn metrics(&self) -> Result<Metrics, HubError> {
        let mut metrics = Metrics::default();
        match self {
            Self::Hub(hub) => {
                let overview = hub.overview()?;
                metrics.add(
                    "hub_queue_bytes",
                    "Text that is stored and not yet delivered",
                    &[],
                    Gauge(overview.queue_bytes as f64),
                );
                metrics.add(
                    "hub_unrouted_operations",
                    "Operations that are stored and not yet routed",
                    &[],
                    Gauge(overview.unrouted as f64),
                );
                metrics.add(
                    "hub_rejects",
                    "Rejects that wait for a retry",
                    &[],
                    Gauge(overview.rejected as f64),
                );
                for child in &overview.children {
                    let labels = [("child", child.name.as_str())];
                    metrics.add(
                        "hub_child_documents",
                        "References on record at a child",
                        &labels,
                        Gauge(child.documents as f64),
                    );
                    metrics.add(
                        "hub_child_queued_operations",
                        "Operations for a child that have not settled",
                        &labels,
                        Gauge(child.queued as f64),
                    );
                }
            }
            Self::Run { tally, .. } => {
                let counts = tally.counts();
                metrics.add("records_read", "Records read", &[], Counter(counts.read));
                metrics.add(
                    "records_done",
                    "Records whose results are written",
                    &[],
                    Counter(counts.done),
                );
                metrics.add("records_rejected", "Records rejected", &[], Counter(counts.rejected));
                metrics.add("records_written", "Lines in the output", &[], Counter(counts.written));
            }
        }
        for (role, child, pool) in self.pools() {
            pool.status()
                .servers
                .into_iter()
                .for_each(|server| measure_server(&mut metrics, role, child, server));
        }
        self.shipper().inspect(|shipper| shipper.measure(&mut metrics));
        Ok(metrics)
    }
}

fn measure_server(metrics: &mut Metrics, role: &str, child: &str, server: ServerStatus) {
    let number = server.number.to_string();
    let labels = [("pool", role), ("child", child), ("server", &number), ("url", &server.name)];
    let labels: Vec<_> = labels.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let is_up = matches!(server.state, ServerState::Up | ServerState::Checking);
    metrics.add("server_up", "Whether a server gets work", &labels, Gauge(u8::from(is_up).into()));
    metrics.add(
        "server_requests_in_flight",
        "Requests that a server has not yet answered",
        &labels,
        Gauge(server.in_flight as f64),
    );
    metrics.add(
        "server_records",
        "Records that a server has processed",
        &labels,
        Counter(server.records_in),
    );
    metrics.add("server_failures", "Requests that failed", &labels, Counter(server.failures));
    metrics.add(
        "server_failovers",
        "Chunks that left a server for another",
        &labels,
        Counter(server.failovers),
    );
    metrics.add(
        "server_chunk_duration_seconds",
        "Time taken by the chunks that a server finished",
        &labels,
        Times(server.times),
    );
}

/// Times are given as seconds ago.
fn pool_snapshot(role: &str, name: &str, pool: &Pool) -> Value {
    let timeline = pool.timeline();
    let ago = |moment: Duration| timeline.now.saturating_sub(moment).as_millis() as f64 / 1000.0;
    let server = |server: &ServerStatus| {
        json!({
            "number": server.number.get(),
            "url": server.name,
            "state": server.state.name(),
            "in_flight": server.in_flight,
            "records": server.records_in,
            "failovers": server.failovers,
            "last_error": server.last_error,
            "is_failing": server.is_failing,
        })
    };
    let span = |Span { server, start, end, requests, records, busy, error, .. }: &Span| {
        let (start, end, seconds) = (ago(*start), end.map(ago), busy.as_secs_f64());
        json!({"server": server.get(), "start": start, "end": end, "requests": requests, "records": records, "seconds": seconds, "error": error})
    };
    let moved = |Move { at, from, to, chunk, cause, .. }: &Move| json!({"at": ago(*at), "from": from.get(), "to": to.get(), "chunk": chunk, "cause": cause});
    json!({
        "role": role,
        "name": name,
        "age": ago(Duration::ZERO),
        "servers": pool.status().servers.iter().map(server).collect::<Value>(),
        "spans": timeline.spans.iter().map(span).collect::<Value>(),
        "moves": timeline.moves.iter().map(moved).collect::<Value>(),
    })
}
