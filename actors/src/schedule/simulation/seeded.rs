//! One seed makes a fleet, an input and their faults.
//!
//! `SIMULATION_SEEDS=17..18` replays one, and prints its story if the test runs with `--nocapture`.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::fleet::{Model, Nature, Trouble};
use super::world::{Outcome, Setup};
use super::{ms, secs};
use crate::schedule::Moment;
use crate::{FailureKind, PoolConfig, PoolError};

const USUAL_SEEDS: Range<u64> = 0..2000;

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

/// Times of every order of size, so that faults land both in short runs and in long ones.
fn some_time(random: &mut Rng) -> Duration {
    let most = pick(random, &[50, 1000, 20_000]);
    ms(random.u64(1..most))
}

fn spell(random: &mut Rng) -> Range<Moment> {
    let start = if one_in(random, 8) { Moment::ZERO } else { some_time(random) };
    start..start + some_time(random)
}

fn trouble(random: &mut Rng) -> Trouble {
    use FailureKind::{BadData, Broken, Busy, Fault, Memory, Misconfigured};
    let retry_after = one_in(random, 2).then(|| ms(random.u64(1..3000)));
    let kind =
        pick(random, &[Fault, Fault, Broken, Memory, BadData, Misconfigured, Busy { retry_after }]);
    let slow = Trouble::Slow(random.u32(2..30));
    let crowded = Trouble::Crowded(random.usize(1..4));
    let failing = Trouble::Failing(kind);
    pick(
        random,
        &[
            Trouble::Dead,
            Trouble::Dead,
            Trouble::Frozen,
            Trouble::Swallowing,
            failing,
            failing,
            Trouble::Flaky(30),
            slow,
            crowded,
        ],
    )
}

fn model(random: &mut Rng) -> Model {
    use FailureKind::{BadData, Busy, Fault, Memory};
    let too_large = pick(random, &[Memory, BadData, Fault, Busy { retry_after: None }]);
    Model {
        slots: pick(random, &[1, 2, 8]),
        per_record: Duration::from_micros(pick(random, &[0, 100, 5000])),
        pings_wait_for_a_slot: one_in(random, 4),
        reverses_arrivals: one_in(random, 4),
        size_limit: one_in(random, 6).then(|| (random.usize(1..20), too_large)),
        fault_odds: if one_in(random, 5) { pick(random, &[0.01, 0.1, 0.3]) } else { 0.0 },
        restart_time: ms(random.u64(1..2000)),
        troubles: (0..random.usize(..3)).map(|_| (spell(random), trouble(random))).collect(),
        ..Model::taking(ms(pick(random, &[0, 5, 50, 300])))
    }
}

fn config(random: &mut Rng) -> PoolConfig {
    PoolConfig {
        chunk_records: pick(random, &[0, 0, 1, 7, 32]).try_into().ok(),
        concurrency: pick(random, &[0, 0, 1, 4]).try_into().ok(),
        timeout: secs(pick(random, &[20, 600])),
        wait: secs(3600),
        memory_bytes: pick(random, &[3 << 10, 24 << 10, 96 << 20]),
        hedge: !one_in(random, 8),
        request_interval: if one_in(random, 10) { ms(20) } else { Duration::ZERO },
        guard_setup: true,
        ..PoolConfig::default()
    }
}

fn setup(seed: u64) -> Setup {
    let random = &mut Rng::with_seed(seed);
    let mut servers: Vec<_> = (0..random.usize(1..=5)).map(|_| model(random)).collect();
    if one_in(random, 3) {
        let outage = (spell(random), trouble(random));
        servers.iter_mut().for_each(|server| server.troubles.push(outage.clone()));
    }
    if servers.len() > 1 && one_in(random, 6) {
        servers[0].troubles.push((some_time(random)..Moment::MAX, trouble(random)));
    }
    let records = random.usize(0..300);
    let natures = [
        Nature::Heavy,
        Nature::Refused,
        Nature::Faulting,
        Nature::Exhausting,
        Nature::Lethal,
        Nature::Hanging,
    ];
    let unusual = 0..pick(random, &[0, 0, 1, 4]);
    let panics = 0..pick(random, &[0, 0, 0, 2]);
    Setup {
        config: config(random),
        unusual: unusual.map(|_| (random.usize(..=records), pick(random, &natures))).collect(),
        expansion: pick(random, &[1, 1, 12]),
        block_records: pick(random, &[1, 13, 100]),
        block_interval: ms(pick(random, &[0, 0, 3, 100])),
        reader_stalls: spell(random),
        worker_panics: panics.map(|_| (some_time(random), random.usize(..servers.len()))).collect(),
        seed,
        ..Setup::new(servers, records)
    }
}

/// Faults stop, so the run must finish, unless they looked just like a wrong set-up.
fn judge_ending(setup: &Setup, outcome: &Outcome) -> Result<(), String> {
    let was_misconfigured = |server: &Model| {
        server
            .troubles
            .iter()
            .any(|(_, what)| *what == Trouble::Failing(FailureKind::Misconfigured))
    };
    let is_unsound =
        |index| setup.unusual.get(&index).is_some_and(|&nature| nature != Nature::Heavy);
    let nothing_can_succeed = (0..setup.records).all(is_unsound);
    match &outcome.ending {
        Ok(()) => Ok(()),
        Err(PoolError::NothingSucceeds { .. }) if outcome.seen.successes == 0 => Ok(()),
        Err(PoolError::Misconfigured { .. }) if setup.servers.iter().all(was_misconfigured) => {
            Ok(())
        }
        Err(PoolError::Outage { .. }) if nothing_can_succeed => Ok(()),
        Err(error) => Err(format!("it stopped: {error}")),
    }
}

fn seeds() -> Range<u64> {
    std::env::var("SIMULATION_SEEDS").map_or(USUAL_SEEDS, |text| {
        let (from, to) = text.split_once("..").expect("a range, as in 0..1000");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

#[test]
fn every_record_settles_once_whatever_the_faults() {
    let seeds = seeds();
    let mut finished = 0;
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let setup = Setup { prints_story: seeds.end - seeds.start == 1, ..setup(seed) };
        match setup.run().and_then(|outcome| judge_ending(&setup, &outcome).map(|()| outcome)) {
            Ok(outcome) => finished += u64::from(outcome.ending.is_ok()),
            Err(why) => failures.push(format!("seed {seed}: {why}")),
        }
        assert!(failures.len() < 10, "{failures:#?}");
    }
    assert!(failures.is_empty(), "{failures:#?}");
    println!(
        "{finished} of {} runs finished; the rest stopped as a wrong set-up",
        seeds.clone().count()
    );
    assert!(finished >= (seeds.end - seeds.start) * 95 / 100);
}
