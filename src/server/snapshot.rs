//! A hub or a run at one moment, as the `Snapshot` of `dashboard/types.d.ts`.

use std::time::Duration;

use chunkrelay_actors::{Move, ServerStatus, Span};
use serde_json::{Value, json};

use super::subject::{NamedPool, Subject};
use crate::hub::{HubError, JobFilter};

const JOBS_SHOWN: usize = 15;

impl Subject {
    pub(super) fn snapshot(&self) -> Result<Value, HubError> {
        let pools: Value = self.pools().iter().map(pool_snapshot).collect();
        let mut snapshot = json!({"pools": pools, "is_tracked": self.shipper().is_some()});
        match self {
            Self::Hub(hub) => {
                let latest =
                    JobFilter { limit: Some(JOBS_SHOWN), children: true, ..JobFilter::default() };
                let jobs = hub.jobs(&latest)?.jobs;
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
}

fn pool_snapshot(&NamedPool { role, child, pool }: &NamedPool<'_>) -> Value {
    let timeline = pool.timeline();
    let now = timeline.now;
    json!({
        "role": role,
        "name": child,
        "age": seconds_ago(Duration::ZERO, now),
        "servers": pool.status().servers.iter().map(server_snapshot).collect::<Value>(),
        "spans": timeline.spans.iter().map(|span| span_snapshot(span, now)).collect::<Value>(),
        "moves": timeline.moves.iter().map(|moved| move_snapshot(moved, now)).collect::<Value>(),
    })
}

fn server_snapshot(server: &ServerStatus) -> Value {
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
}

fn span_snapshot(span: &Span, now: Duration) -> Value {
    json!({
        "server": span.server.get(),
        "start": seconds_ago(span.start, now),
        "end": span.end.map(|end| seconds_ago(end, now)),
        "requests": span.requests,
        "records": span.records,
        "seconds": span.busy.as_secs_f64(),
        "error": span.error,
    })
}

fn move_snapshot(moved: &Move, now: Duration) -> Value {
    json!({
        "at": seconds_ago(moved.at, now),
        "from": moved.from.get(),
        "to": moved.to.get(),
        "chunk": moved.chunk,
        "cause": moved.cause,
    })
}

/// To the millisecond, which keeps the JSON short.
fn seconds_ago(moment: Duration, now: Duration) -> f64 {
    now.saturating_sub(moment).as_millis() as f64 / 1000.0
}
