//! Counts of how long things took.

use std::time::Duration;

const BOUNDS: [f64; 13] =
    [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 25.0, 100.0, 600.0, f64::INFINITY];

/// Times, in buckets from a millisecond to ten minutes.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BOUNDS.len()],
    sum: Duration,
}

impl Histogram {
    /// Counts one more.
    pub fn record(&mut self, took: Duration) {
        self.counts[BOUNDS.partition_point(|&bound| bound < took.as_secs_f64())] += 1;
        self.sum += took;
    }

    /// All the times, added up.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bucket's upper bound in seconds, and how many fell in it and in no lower one.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(self.counts)
    }
}
