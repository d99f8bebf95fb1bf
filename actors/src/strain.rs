//! Whether the pool's own thread is what limits the work.

use std::time::Duration;

use crate::schedule::Moment;

const MEASURED_OVER: Duration = Duration::from_millis(20);
/// The share of its time that a strained thread is awake.
const STRAINED_FROM: f64 = 0.8;

#[derive(Default)]
pub(crate) struct StrainGauge {
    read_at: Moment,
    busy_until_then: Duration,
}

impl StrainGauge {
    /// Whether the calling thread is strained, or `None` if the last reading is still fresh.
    pub fn read(&mut self, now: Moment) -> Option<bool> {
        let elapsed = now - self.read_at;
        if elapsed < MEASURED_OVER {
            return None;
        }
        let busy = tokio::runtime::Handle::current().metrics().worker_total_busy_duration(0);
        let share = busy.saturating_sub(self.busy_until_then).div_duration_f64(elapsed);
        *self = Self { read_at: now, busy_until_then: busy };
        Some(share >= STRAINED_FROM)
    }
}
