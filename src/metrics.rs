//! Words numbers for Prometheus. It keeps none itself: each scrape is made from the totals that the
//! progress display and the dashboard read too.

use std::fmt;

use actix_web::HttpResponse;
use chunkrelay_actors::Histogram;
use indexmap::IndexMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub enum Value {
    /// Its name gets `_total`.
    Counter(u64),
    Gauge(f64),
    Times(Histogram),
}

/// By name, with its help.
#[derive(Debug, Default)]
pub struct Metrics(IndexMap<(&'static str, &'static str), Vec<(Labels, Value)>>);

impl Metrics {
    /// `name` gets the program's prefix.
    pub fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: Value,
    ) {
        let labels = labels.iter().map(|&(label, value)| (label, value.to_owned())).collect();
        self.0.entry((name, help)).or_default().push((labels, value));
    }

    pub fn into_response(self) -> HttpResponse {
        let mut registry = Registry::with_prefix("chunkrelay");
        registry.register_collector(Box::new(self));
        let mut body = String::new();
        // Writing to memory cannot fail.
        let _ = text::encode(&mut body, &registry);
        HttpResponse::Ok()
            .content_type("application/openmetrics-text; version=1.0.0; charset=utf-8")
            .body(body)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for ((name, help), samples) in &self.0 {
            let kind = match samples.first() {
                Some((_, Value::Counter(_))) => MetricType::Counter,
                Some((_, Value::Times(_))) => MetricType::Histogram,
                _ => MetricType::Gauge,
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in samples {
                if labels.is_empty() {
                    value.encode(&mut family)?
                } else {
                    value.encode(&mut family.encode_family(labels)?)?
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, sample: &mut MetricEncoder<'_>) -> fmt::Result {
        match self {
            Self::Counter(count) => sample.encode_counter::<NoLabelSet, _, u64>(count, None),
            Self::Gauge(level) => sample.encode_gauge(level),
            Self::Times(times) => {
                let buckets: Vec<_> = times.buckets().collect();
                let count = buckets.iter().map(|(_, count)| count).sum();
                sample.encode_histogram::<NoLabelSet>(
                    times.sum().as_secs_f64(),
                    count,
                    &buckets,
                    None,
                )
            }
        }
    }
}
