//! A hub or a run at one moment, as metrics.

use chunkrelay_actors::{ServerState, ServerStatus};

use super::subject::{NamedPool, Subject};
use crate::batch::Counts;
use crate::hub::{HubError, Overview};
use crate::metrics::Metrics;
use crate::metrics::Value::{Counter, Gauge, Times};

impl Subject {
    pub(super) fn metrics(&self) -> Result<Metrics, HubError> {
        let mut metrics = Metrics::default();
        match self {
            Self::Hub(hub) => measure_hub(&mut metrics, &hub.overview()?),
            Self::Run { tally, .. } => measure_run(&mut metrics, tally.counts()),
        }
        for named in self.pools() {
            for server in named.pool.status().servers {
                measure_server(&mut metrics, &named, server);
            }
        }
        if let Some(shipper) = self.shipper() {
            shipper.measure(&mut metrics);
        }
        Ok(metrics)
    }
}

fn measure_hub(metrics: &mut Metrics, hub: &Overview) {
    let mut add = |name, help, level: u64| metrics.add(name, help, &[], Gauge(level as f64));
    add("hub_queue_bytes", "Text that is stored and not yet delivered", hub.queue_bytes);
    add("hub_unrouted_operations", "Operations that are stored and not yet routed", hub.unrouted);
    add("hub_rejects", "Rejects that wait for a retry", hub.rejected);
    for child in &hub.children {
        let labels = [("child", child.name.as_str())];
        let mut add =
            |name, help, level: u64| metrics.add(name, help, &labels, Gauge(level as f64));
        add("hub_child_documents", "References on record at a child", child.documents);
        add(
            "hub_child_queued_operations",
            "Operations for a child that have not settled",
            child.queued,
        );
    }
}

fn measure_run(metrics: &mut Metrics, counts: Counts) {
    let mut add = |name, help, count| metrics.add(name, help, &[], Counter(count));
    add("records_read", "Records read", counts.read);
    add("records_done", "Records whose results are written", counts.done);
    add("records_rejected", "Records rejected", counts.rejected);
    add("records_written", "Lines in the output", counts.written);
}

fn measure_server(metrics: &mut Metrics, pool: &NamedPool<'_>, server: ServerStatus) {
    let number = server.number.to_string();
    let mut labels = vec![
        ("pool", pool.role),
        ("child", pool.child),
        ("server", &number),
        ("url", &server.name),
    ];
    labels.retain(|(_, value)| !value.is_empty());
    let mut add = |name, help, value| metrics.add(name, help, &labels, value);
    let is_up = matches!(server.state, ServerState::Up | ServerState::Checking);
    add("server_up", "Whether a server gets work", Gauge(u8::from(is_up).into()));
    add(
        "server_requests_in_flight",
        "Requests that a server has not yet answered",
        Gauge(server.in_flight as f64),
    );
    add("server_records", "Records that a server has processed", Counter(server.records_in));
    add("server_failures", "Requests that failed", Counter(server.failures));
    add("server_failovers", "Chunks that left a server for another", Counter(server.failovers));
    add(
        "server_chunk_duration_seconds",
        "Time taken by the chunks that a server finished",
        Times(server.times),
    );
}
