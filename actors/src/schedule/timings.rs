//! How long recent chunks took, and what that predicts.

use std::collections::VecDeque;
use std::time::Duration;

/// What a server had on its hands when a chunk was sent, that chunk included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// Records in the chunk itself.
    pub records: usize,
    pub chunks_in_flight: usize,
    pub records_in_flight: usize,
}

impl Load {
    /// How many chunks of this one's size the records in flight make, if that is fewer than there were.
    pub fn fewer_chunks_by_size(self) -> Option<usize> {
        let chunks = ratio(self.records_in_flight, self.records).round() as usize;
        (chunks < self.chunks_in_flight).then_some(chunks)
    }
}

#[derive(Debug)]
pub(super) struct Timings {
    recent: VecDeque<(Load, Duration)>,
    kept: usize,
    /// Which of the predictions to believe, as a share of the way from the quickest to the slowest.
    quantile: f64,
}

impl Timings {
    /// For a whole pool: a time that nine chunks in ten beat.
    pub fn of_pool() -> Self {
        Self { recent: VecDeque::new(), kept: 32, quantile: 0.9 }
    }

    /// For one server: the better of its last two, so that one hiccup does not mark it as slow.
    pub fn of_server() -> Self {
        Self { recent: VecDeque::new(), kept: 2, quantile: 0.0 }
    }

    pub fn record(&mut self, load: Load, took: Duration) {
        self.recent.truncate(self.kept - 1);
        self.recent.push_front((load, took.max(Duration::from_micros(1))));
    }

    pub fn forget(&mut self) {
        self.recent.clear();
    }

    pub fn latest(&self) -> Option<Duration> {
        self.recent.front().map(|&(_, took)| took)
    }

    /// An upper estimate: more work takes longer in proportion, and less work no less time.
    pub fn at_most(&self, load: Load) -> Option<Duration> {
        self.predict(|seen| {
            let size = ratio(load.records, seen.records);
            size.max(ratio(load.records_in_flight, seen.records_in_flight)).max(1.0)
        })
    }

    /// A lower estimate: a smaller chunk is quicker in proportion, and a larger one no slower.
    pub fn at_least(&self, load: Load) -> Option<Duration> {
        self.predict(|seen| {
            let queue = ratio(load.chunks_in_flight, seen.chunks_in_flight);
            ratio(load.records, seen.records).min(1.0) * queue.max(1.0)
        })
    }

    pub fn records_per_second(&self) -> Option<f64> {
        let rate =
            |(load, took): &(Load, Duration)| load.records_in_flight as f64 / took.as_secs_f64();
        self.recent.iter().map(rate).reduce(f64::max)
    }

    fn predict(&self, scale: impl Fn(Load) -> f64) -> Option<Duration> {
        let mut times: Vec<_> =
            self.recent.iter().map(|&(seen, took)| took.mul_f64(scale(seen))).collect();
        let rank = (times.len().checked_sub(1)? as f64 * self.quantile).round() as usize;
        Some(*times.select_nth_unstable(rank).1)
    }
}

fn ratio(of: usize, to: usize) -> f64 {
    of as f64 / to as f64
}
