//! Runs the schedule against imaginary servers on an imaginary clock.
//!
//! `fleet` injects the faults, `world` carries messages, and `checker` judges the result without
//! knowing which faults there were. `seeded` makes whole worlds from a number, and `scenarios`
//! builds particular ones.

mod checker;
mod fleet;
mod scenarios;
mod seeded;
mod world;

use std::time::Duration;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
