//! Telling bad records from bad servers, from bad luck and from a wrong set-up.

use super::*;

#[test]
fn a_bad_record_is_rejected_alone_in_logarithmically_many_requests() {
    let natures = [Nature::Refused, Nature::Faulting, Nature::Exhausting, Nature::Lethal];
    for (nature, servers, place) in natures.into_iter().flat_map(|nature| {
        [(1, 0), (1, 4095), (3, 0), (3, 1234), (3, 4095)]
            .map(|(servers, place)| (nature, servers, place))
    }) {
        let mut setup = Setup::new(vec![healthy(); servers], 4096);
        setup.config.chunk_records = 4096.try_into().ok();
        setup.block_records = 4096;
        setup.unusual.insert(place, nature);
        let outcome = finish(&setup);
        assert_eq!(outcome.seen.rejected, [place as u64]);
        let requests = outcome.seen.sent.len();
        assert!(requests <= 6 * 12, "{nature:?} at {place} on {servers}: {requests}");
    }
}

#[test]
fn a_record_that_hangs_every_server_is_rejected() {
    let mut setup = Setup::new(vec![healthy(); 2], 100);
    setup.config.timeout = secs(1);
    setup.unusual.insert(50, Nature::Hanging);
    assert_eq!(finish(&setup).seen.rejected, [50]);
}

#[test]
fn faults_by_chance_or_by_turns_reject_nothing() {
    for seed in 0..200 {
        let flaky = Model { fault_odds: 0.5, ..healthy() };
        let by_turns = Model { fails_every_other: true, ..healthy() };
        let servers = vec![if seed < 8 { by_turns } else { flaky }; 1 + seed as usize % 2];
        let mut setup = Setup { seed, ..Setup::new(servers, 20) };
        setup.config.chunk_records = 1.try_into().ok();
        setup.config.concurrency = (1 + seed as usize / 2 % 4).try_into().ok();
        assert!(finish(&setup).seen.rejected.is_empty());
    }
}

#[test]
fn servers_that_turn_flaky_after_a_long_calm_reject_nothing() {
    for seed in 0..30 {
        let server = Model::taking(ms(10)).with(secs(2)..Moment::MAX, Trouble::Flaky(60));
        let servers = 1 + seed as usize % 3;
        let mut setup = Setup { seed, ..Setup::new(vec![server; servers], 450 * servers) };
        setup.config.chunk_records = 1.try_into().ok();
        assert!(finish(&setup).seen.rejected.is_empty());
    }
}

#[test]
fn no_length_of_calm_lets_a_few_faults_reject_a_record() {
    let mut setup = Setup::new(vec![healthy(); 3], 10_000);
    setup.unusual.insert(9999, Nature::Faulting);
    let outcome = finish(&setup);
    let tries_alone = outcome.seen.sent.iter().filter(|sent| sent.range == Some(9999..10_000));
    assert!(tries_alone.count() >= 10);
}

#[test]
fn a_flaky_server_is_not_judged_by_the_calm_of_one_that_has_died() {
    for seed in 0..300 {
        let calm = Model::taking(ms(1)).with(secs(3)..Moment::MAX, Trouble::Dead);
        let mut setup = Setup {
            seed,
            block_records: 1,
            block_interval: ms(20),
            ..Setup::new([calm, Model { fault_odds: 0.8, ..healthy() }], 155)
        };
        setup.config.chunk_records = 1.try_into().ok();
        assert!(finish(&setup).seen.rejected.is_empty());
    }
}

#[test]
fn a_bad_record_does_not_keep_its_server_benched_after_an_outage() {
    for outage in [ms(500), secs(2), secs(7), secs(15), secs(60)] {
        for start in (0..60).step_by(5).map(ms) {
            let server = Model::taking(ms(2)).with(start..outage, Trouble::Failing(Fault));
            let mut setup = Setup::new([server], 300);
            setup.unusual.insert(299, Nature::Faulting);
            let Outcome { ending, took, .. } = setup.run().unwrap();
            assert!(ending.is_ok() || start.is_zero());
            assert!(took < outage * 4 + secs(1), "{took:?} after {start:?}..{outage:?}");
        }
    }
}

#[test]
fn a_record_that_hangs_is_not_the_only_trial_that_a_benched_server_gets() {
    let mut setup = Setup::new([healthy().with(secs(1)..secs(30), Trouble::Failing(Fault))], 100);
    setup.config.timeout = secs(20);
    setup.unusual = (90..100).map(|index| (index, Nature::Hanging)).collect();
    assert_eq!(finish(&setup).seen.rejected.len(), 10);
}

#[test]
fn a_bad_record_among_flaky_servers_is_rejected_in_good_time() {
    for (fault_odds, usual_limit) in [(0.3, secs(5)), (0.5, secs(30))] {
        let time_taken = |seed| {
            let server = Model { fault_odds, ..Model::taking(ms(2)) };
            let mut setup = Setup { seed, ..Setup::new(vec![server; 1 + seed as usize % 3], 300) };
            setup.unusual.insert(299, Nature::Faulting);
            finish(&setup).took
        };
        let mean = (0..30).map(time_taken).sum::<Duration>() / 30;
        assert!(mean < usual_limit, "{mean:?} at {fault_odds}");
    }
}

#[test]
fn a_sound_record_among_bad_ones_survives_a_few_faults_with_the_guard_off() {
    for seed in 0..100 {
        let server = Model { fault_odds: 0.4, ..Model::taking(ms(2)) };
        let mut setup = Setup { seed, ..Setup::new(vec![server; 2], 200) };
        setup.unusual = (0..199).map(|index| (index, Nature::Faulting)).collect();
        setup.config.guard_setup = false;
        assert_eq!(finish(&setup).seen.rejected.len(), 199);
    }
}

#[test]
fn when_nothing_succeeds_nothing_is_rejected_unless_the_guard_is_off() {
    for nature in [Nature::Refused, Nature::Faulting, Nature::Lethal] {
        let mut setup = Setup::new(vec![healthy(); 3], 500);
        setup.unusual = (0..500).map(|index| (index, nature)).collect();
        let outcome = setup.run().unwrap();
        assert!(matches!(outcome.ending, Err(PoolError::NothingSucceeds { .. })), "{nature:?}");
        assert!(outcome.took < secs(10) && outcome.seen.rejected.is_empty(), "{nature:?}");
        setup.config.guard_setup = false;
        assert_eq!(finish(&setup).seen.rejected.len(), 500, "{nature:?}");
    }
}

#[test]
fn a_cache_cannot_vouch_for_a_server_whose_source_is_down() {
    for concurrency in [0, 1] {
        let mut setup = Setup::new([healthy().with(secs(2)..secs(600), Trouble::Cached)], 1000);
        setup.config.concurrency = concurrency.try_into().ok();
        assert!(matches!(setup.run().unwrap().ending, Err(PoolError::NothingSucceeds { .. })));
    }
}

#[test]
fn a_slow_input_whose_first_record_is_bad_is_not_taken_for_a_wrong_set_up() {
    let mut setup =
        Setup { block_records: 1, block_interval: secs(10), ..Setup::new([healthy()], 3) };
    setup.unusual.insert(0, Nature::Refused);
    assert_eq!(finish(&setup).seen.rejected, [0]);
}

#[test]
fn an_input_that_starts_with_bad_records_is_not_taken_for_a_wrong_set_up() {
    let mut setup = Setup::new(vec![Model::taking(ms(1)); 2], 1000);
    setup.unusual = (0..900).map(|index| (index, Nature::Refused)).collect();
    assert_eq!(finish(&setup).seen.rejected.len(), 900);
}

#[test]
#[ignore = "a measurement, of about fifteen seconds"]
fn a_sudden_spell_of_faults_seldom_rejects_a_sound_record() {
    const RUNS: u64 = 20_000;
    for percent in [30, 50, 70] {
        let server = healthy().with(secs(90)..Moment::MAX, Trouble::Flaky(percent));
        // A slow input is the worst case, since little other work shows that faults have begun.
        let setup =
            Setup { block_records: 1, block_interval: secs(1), ..Setup::new(vec![server; 3], 100) };
        let wrong =
            (0..RUNS).filter(|&seed| Setup { seed, ..setup.clone() }.run().is_err()).count();
        println!("{percent}% of requests begin to fail: {wrong} of {RUNS} runs go wrong");
        assert!(wrong < 40);
    }
}
