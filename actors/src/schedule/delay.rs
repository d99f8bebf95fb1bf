//! Growing delays. The only file that knows the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

pub(super) const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(10);
const STEPS_TO_LONGEST: u32 = 8;

/// How long to wait after `setbacks` earlier ones in a row: 50 ms, doubling up to 10 s.
pub(super) fn after(setbacks: u32) -> Duration {
    // No jitter and no give-up time, so that the result depends on nothing but the argument.
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(FIRST)
        .with_multiplier(2.0)
        .with_max_interval(LONGEST)
        .with_randomization_factor(0.0)
        .with_max_elapsed_time(None)
        .build();
    let delays = (0..=setbacks.min(STEPS_TO_LONGEST)).filter_map(|_| backoff.next_backoff());
    // The crate adds a random fraction of a nanosecond.
    delays.last().map_or(LONGEST, |delay| Duration::from_millis(delay.as_millis() as u64))
}

#[test]
fn delays_double_up_to_ten_seconds() {
    let millis = [0, 1, 2, 7, 8, u32::MAX].map(|setbacks| after(setbacks).as_millis());
    assert_eq!(millis, [50, 100, 200, 6400, 10_000, 10_000]);
}
