//! What a worker notes of its chunks, for its metrics and for tracking.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use bytes::Bytes;
use chunkrelay_actors::{Histogram, Records};

use super::WorkError;
use crate::metrics::{Metrics, Value};
use crate::serving::{batch_tag, header};
use crate::tracking::{Kind, References, Tracker};

#[derive(Default)]
pub(super) struct Watch {
    pub tracker: Option<Arc<Tracker>>,
    totals: Mutex<Totals>,
}

#[derive(Clone, Default)]
struct Totals {
    /// By the status of their answer.
    chunks: BTreeMap<u16, u64>,
    records: u64,
    in_flight: u64,
    times: Histogram,
}

/// Counts a chunk as in flight, until it ends or its sender leaves.
struct InFlight<'a>(&'a Watch);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.totals().in_flight -= 1;
    }
}

impl Watch {
    pub async fn over(
        &self,
        request: &HttpRequest,
        chunk: &Bytes,
        work: impl Future<Output = Result<Vec<u8>, WorkError>>,
    ) -> Result<Vec<u8>, WorkError> {
        self.totals().in_flight += 1;
        let _in_flight = InFlight(self);
        let started = Instant::now();
        let batch = batch_tag(request);
        let key = header(request, "idempotency-key");
        let references = self.references_in(chunk).await?;
        let record = |kind, detail| {
            if let Some(tracker) = &self.tracker {
                tracker.record(kind, batch.as_deref(), key.as_deref(), detail, references.clone());
            }
        };
        record(Kind::Added, None);
        let result = work.await;
        let records = memchr::memchr_iter(b'\n', chunk).count() as u64;
        match &result {
            Ok(_) => record(Kind::Processed, None),
            // A failure says something of a record only when it is alone.
            Err(error) if records == 1 && error.status != StatusCode::SERVICE_UNAVAILABLE => {
                record(Kind::Rejected, Some(error.message.clone()))
            }
            Err(_) => {}
        }
        let mut totals = self.totals();
        *totals
            .chunks
            .entry(result.as_ref().map_or_else(|error| error.status.as_u16(), |_| 200))
            .or_default() += 1;
        totals.records += if result.is_ok() { records } else { 0 };
        totals.times.record(started.elapsed());
        drop(totals);
        result
    }

    /// A record with no reference is left out, since it could not be told again in another chunk.
    async fn references_in(&self, chunk: &Bytes) -> Result<Records, WorkError> {
        let Some(tracker) = self.tracker.clone() else { return Ok(Records::default()) };
        while !tracker.has_room() {
            tokio::time::sleep(Tracker::ROOM_PAUSE).await;
        }
        let chunk = chunk.clone();
        let parse = move || {
            let mut references = References::default();
            for record in Records::from_lines(chunk).iter() {
                references.push_of(record, &tracker.reference_field, || None);
            }
            references.finish()
        };
        Ok(tokio::task::spawn_blocking(parse).await?)
    }

    pub fn metrics(&self, slots: usize) -> Metrics {
        let Totals { chunks, records, in_flight, times } = self.totals().clone();
        let mut metrics = Metrics::default();
        for (status, count) in chunks {
            metrics.add(
                "worker_chunks",
                "Chunks answered, by status",
                &[("code", &status.to_string())],
                Value::Counter(count),
            );
        }
        metrics.add("worker_records", "Records processed", &[], Value::Counter(records));
        metrics.add(
            "worker_chunks_in_flight",
            "Chunks being processed, or waiting for a slot",
            &[],
            Value::Gauge(in_flight as f64),
        );
        metrics.add(
            "worker_slots",
            "Chunks that can be processed at once",
            &[],
            Value::Gauge(slots as f64),
        );
        metrics.add(
            "worker_chunk_duration_seconds",
            "Time from having a chunk to answering it",
            &[],
            Value::Times(times),
        );
        self.tracker.iter().for_each(|tracker| tracker.shipper().measure(&mut metrics));
        metrics
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
