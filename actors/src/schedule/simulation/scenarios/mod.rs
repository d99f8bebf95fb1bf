//! Particular faults that users of other tools have met, each with its right result.

mod rejects;

use std::time::Duration;

use super::checker::Sent;
use super::fleet::{Model, Nature, Trouble};
use super::world::{Outcome, Setup};
use super::{ms, secs};
use crate::FailureKind::{BadData, Broken, Busy, Fault, Memory, Misconfigured};
use crate::event::Event;
use crate::schedule::Moment;
use crate::{PoolError, ServerState};

const ALWAYS: std::ops::Range<Moment> = Moment::ZERO..Moment::MAX;

fn healthy() -> Model {
    Model::taking(ms(200))
}

/// The checker has seen to it that every record came out once, in order, and that only the
/// unsound ones were rejected.
fn finish(setup: &Setup) -> Outcome {
    let outcome = setup.run().unwrap();
    outcome.ending.clone().unwrap();
    outcome
}

impl Outcome {
    fn sent_to(&self, server: usize) -> impl Iterator<Item = &Sent> {
        self.seen.sent.iter().filter(move |sent| sent.server == server)
    }

    fn records_sent(&self) -> u64 {
        self.seen.sent.iter().map(Sent::records).sum()
    }

    fn first(&self, wanted: impl Fn(&Event) -> bool) -> Option<Moment> {
        self.events.iter().find(|(_, event)| wanted(event)).map(|(at, _)| *at)
    }

    fn became(&self, state: ServerState) -> Option<Moment> {
        self.first(|event| matches!(event, Event::ServerChanged { to, .. } if *to == state))
    }
}

#[test]
fn a_failed_chunk_goes_at_once_to_the_next_server_wrapping_round_and_skipping_the_dead() {
    for kind in [Broken, Fault, Memory] {
        for (failing, next) in [(1, 2), (2, 4), (4, 5), (5, 1)] {
            let mut servers = vec![healthy(); 5];
            servers[2] = healthy().with(ALWAYS, Trouble::Dead);
            servers[failing - 1] = healthy().with(secs(1)..ms(1250), Trouble::Failing(kind));
            let outcome = finish(&Setup::new(servers, 2000));
            let failed = outcome.sent_to(failing).find(|sent| sent.at >= secs(1)).unwrap();
            let mut later = outcome.seen.sent.iter().filter(|sent| sent.at > failed.at);
            let again = later.find(|sent| sent.range == failed.range).unwrap();
            assert_eq!(again.server, next, "{kind:?} on {failing}");
            assert!(again.at - failed.at < ms(1), "{kind:?} on {failing}");
        }
    }
}

#[test]
fn a_server_that_passes_pings_and_answers_no_chunk_costs_seconds() {
    let servers = [healthy().with(ALWAYS, Trouble::Swallowing), healthy(), healthy()];
    assert!(finish(&Setup::new(servers, 400)).took < secs(3));
}

#[test]
fn a_copy_that_is_stuck_too_moves_on() {
    let frozen = healthy().with(secs(1)..Moment::MAX, Trouble::Frozen);
    let idle_when_frozen = [frozen.clone(), frozen, healthy()];
    let setup =
        Setup { block_records: 10, block_interval: secs(2), ..Setup::new(idle_when_frozen, 40) };
    assert!(finish(&setup).took < secs(10));
}

#[test]
fn a_server_that_fails_at_once_does_not_drain_the_queue() {
    let servers = [healthy().with(ALWAYS, Trouble::Failing(Fault)), healthy(), healthy()];
    let outcome = finish(&Setup::new(servers, 10_000));
    assert!(outcome.sent_to(1).count() < 20, "{}", outcome.sent_to(1).count());
    assert!(outcome.became(ServerState::Benched).is_some());
}

#[test]
fn servers_too_busy_to_answer_pings_are_not_down() {
    for concurrency in [0, 8] {
        let single_threaded =
            Model { slots: 1, pings_wait_for_a_slot: true, ..Model::taking(secs(3)) };
        let mut setup = Setup::new(vec![single_threaded; 3], 600);
        setup.config.concurrency = concurrency.try_into().ok();
        let outcome = finish(&setup);
        assert_eq!(outcome.became(ServerState::Down), None);
        assert_eq!(outcome.records_sent(), 600);
        assert!(outcome.took < secs(61), "{:?}", outcome.took);
    }
}

#[test]
fn a_chunk_that_jumps_a_queue_does_not_make_its_server_seem_quick() {
    for reversing in 0..3 {
        let mut servers = vec![Model { slots: 1, ..Model::taking(secs(2)) }; 3];
        servers[reversing].reverses_arrivals = true;
        let took = finish(&Setup::new(servers, 120)).took;
        assert!(took < ms(8100), "{took:?} with server {reversing} reversing");
    }
}

#[test]
fn the_only_server_may_die_again_and_again() {
    let deaths = (0..5).map(|nth| ms(500 + nth * 3700)).map(|at| (at..at + secs(2), Trouble::Dead));
    let outcome = finish(&Setup::new([Model { troubles: deaths.collect(), ..healthy() }], 2000));
    assert!(outcome.seen.sent.iter().any(|sent| sent.at > secs(20) && sent.in_flight_there >= 2));
}

#[test]
fn a_rolling_restart_rejects_nothing() {
    let server = |turn: u64| {
        let deaths = (0..10).map(|round| ms(100 + turn * 150 + round * 450));
        Model {
            troubles: deaths.map(|at| (at..at + ms(100), Trouble::Dead)).collect(),
            ..healthy()
        }
    };
    assert!(finish(&Setup::new([0, 1, 2].map(server), 1000)).seen.rejected.is_empty());
}

#[test]
fn an_outage_is_announced_at_once_and_waited_out() {
    let gone = healthy().with(secs(1)..Moment::MAX, Trouble::Dead);
    let servers = [gone.clone(), gone, healthy().with(secs(1)..secs(21), Trouble::Dead)];
    let outcome = finish(&Setup::new(servers, 1000));
    assert!(outcome.first(|event| matches!(event, Event::OutageBegan { .. })).unwrap() < ms(1010));
    assert!(outcome.first(|event| matches!(event, Event::OutageEnded { .. })).unwrap() < secs(32));
}

#[test]
fn an_outage_of_any_kind_ends_the_run_after_the_wait_and_rejects_nothing() {
    let kinds = [Fault, BadData, Memory, Broken, Busy { retry_after: None }].map(Trouble::Failing);
    for trouble in kinds.into_iter().chain([Trouble::Dead]) {
        let mut setup = Setup::new(vec![healthy().with(secs(1)..Moment::MAX, trouble); 2], 1000);
        setup.config.wait = secs(60);
        let outcome = setup.run().unwrap();
        assert!(matches!(outcome.ending, Err(PoolError::Outage { .. })), "{trouble:?}");
        assert!((secs(61)..secs(65)).contains(&outcome.took), "{trouble:?}: {:?}", outcome.took);
        assert!(outcome.seen.sent.len() < 100, "{trouble:?}: {}", outcome.seen.sent.len());
    }
}

#[test]
fn a_returning_server_earns_one_chunk_and_then_its_full_load() {
    let mut setup = Setup::new([healthy().with(secs(1)..secs(2), Trouble::Dead), healthy()], 2000);
    setup.config.concurrency = 2.try_into().ok();
    let outcome = finish(&setup);
    let later: Vec<_> = outcome.sent_to(1).filter(|sent| sent.at > secs(2)).take(3).collect();
    assert!(later[1].at - later[0].at >= ms(200));
    assert_eq!(later[1].at, later[2].at);
}

#[test]
fn a_chunk_that_needs_three_timeouts_finishes_whole() {
    let mut setup = Setup::new(vec![Model { heavy_time: secs(30), slots: 8, ..healthy() }; 3], 500);
    setup.config.timeout = secs(10);
    setup.unusual.insert(255, Nature::Heavy);
    let outcome = finish(&setup);
    assert_eq!(outcome.first(|event| matches!(event, Event::ChunkHalved { .. })), None);
    assert!(outcome.took < secs(75), "{:?}", outcome.took);
}

#[test]
fn nobody_is_asked_again_before_its_retry_after() {
    let resting = Trouble::Failing(Busy { retry_after: Some(secs(7)) });
    let outcome = finish(&Setup::new(vec![healthy().with(ms(0)..secs(5), resting); 3], 100));
    assert!(!outcome.seen.sent.iter().any(|sent| (ms(10)..secs(7)).contains(&sent.at)));
}

#[test]
fn the_load_settles_near_what_a_server_allows_and_climbs_when_it_allows_more() {
    let server = Model { slots: 32, ..healthy() }.with(ms(0)..secs(60), Trouble::Crowded(4));
    let outcome =
        finish(&Setup::new([server.with(secs(60)..Moment::MAX, Trouble::Crowded(32))], 100_000));
    let mean_load = |during: std::ops::Range<Moment>| {
        let sent: Vec<_> = outcome.sent_to(1).filter(|sent| during.contains(&sent.at)).collect();
        sent.iter().map(|sent| sent.in_flight_there).sum::<usize>() as f64 / sent.len() as f64
    };
    let crowded = mean_load(secs(10)..secs(60));
    assert!((3.5..4.5).contains(&crowded), "{crowded}");
    let roomy = mean_load(secs(100)..secs(110));
    assert!(roomy > 24.0, "{roomy}");
}

#[test]
fn a_failover_while_the_load_is_being_tuned_does_not_hold_it_down() {
    let ideal = secs(6);
    for death in (0..1000).step_by(50) {
        let dying = healthy().with(ms(death)..Moment::MAX, Trouble::Dead);
        let took = finish(&Setup::new([dying, healthy()], 600)).took;
        assert!(took < ideal.mul_f64(1.1), "{took:?} after a death at {death} ms");
    }
}

#[test]
fn the_search_for_bad_records_costs_under_a_tenth_of_the_time() {
    let (records, ideal) = (20_000, ms(2500));
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let server = Model { per_record: ms(1), ..Model::taking(ms(0)) };
        let mut setup = Setup::new(vec![server; 4], records);
        setup.config.chunk_records = 100.try_into().ok();
        setup.unusual.extend((0..30).map(|_| (random.usize(..records), Nature::Faulting)));
        let took = finish(&setup).took;
        assert!(took < ideal.mul_f64(1.1), "{took:?} with seed {seed}");
    }
}

#[test]
fn a_server_with_a_size_limit_gets_small_chunks_and_the_others_keep_theirs() {
    for kind in [Memory, BadData, Fault] {
        let servers = [Model { size_limit: Some((8, kind)), ..healthy() }, healthy(), healthy()];
        let mut setup = Setup::new(servers, 100_000);
        setup.config.chunk_records = 100.try_into().ok();
        let outcome = finish(&setup);
        let share = |server, is_right: fn(u64) -> bool| {
            let later: Vec<_> = outcome.sent_to(server).filter(|sent| sent.at > secs(5)).collect();
            later.iter().filter(|sent| is_right(sent.records())).count() as f64 / later.len() as f64
        };
        assert!(share(1, |records| (4..=8).contains(&records)) > 0.9, "{kind:?}");
        assert!(share(2, |records| records == 100) > 0.9, "{kind:?}");
        assert!(share(3, |records| records == 100) > 0.9, "{kind:?}");
    }
}

#[test]
fn a_size_limit_that_has_passed_is_found_out() {
    let outcome =
        finish(&Setup::new([healthy().with(secs(1)..ms(1500), Trouble::Failing(Memory))], 2000));
    assert!(outcome.sent_to(1).any(|sent| sent.records() < 10));
    assert!(outcome.sent_to(1).filter(|sent| sent.at > secs(10)).any(|sent| sent.records() == 10));
}

#[test]
fn a_chunk_that_an_idle_server_keeps_calling_busy_is_halved() {
    let server = Model { size_limit: Some((3, Busy { retry_after: None })), ..healthy() };
    assert!(finish(&Setup::new([server], 100)).took < secs(20));
}

#[test]
fn a_server_that_always_asks_for_a_moment_is_not_hammered() {
    let resting = Trouble::Failing(Busy { retry_after: Some(ms(1)) });
    let outcome = finish(&Setup::new([healthy().with(ms(0)..secs(60), resting)], 100));
    assert!(outcome.seen.sent.len() < 100, "{}", outcome.seen.sent.len());
}

#[test]
fn one_misconfigured_server_is_benched_and_all_of_them_stop_the_run() {
    let wrong = Trouble::Failing(Misconfigured);
    let outcome = finish(&Setup::new([healthy().with(ms(0)..secs(5), wrong), healthy()], 3000));
    assert!(outcome.sent_to(1).filter(|sent| sent.at > secs(5)).count() > 20);

    let outcome =
        Setup::new(vec![healthy().with(secs(2)..Moment::MAX, wrong); 3], 3000).run().unwrap();
    assert!(matches!(outcome.ending, Err(PoolError::Misconfigured { .. })));
    assert!(outcome.took < secs(6));
}

#[test]
fn replies_stay_in_bounds_while_the_first_chunk_is_held_or_the_reader_stalls() {
    let mut setup = Setup {
        expansion: 30,
        block_records: 100,
        ..Setup::new(vec![Model::taking(ms(1)); 2], 20_000)
    };
    setup.config.memory_bytes = 300 << 10;
    finish(&Setup { reader_stalls: ms(10)..secs(60), ..setup.clone() });
    setup.unusual.insert(0, Nature::Heavy);
    finish(&setup);
}

#[test]
fn a_slow_input_flushes_a_part_filled_chunk() {
    let setup = Setup { block_records: 3, block_interval: secs(5), ..Setup::new([healthy()], 6) };
    let first = finish(&setup).seen.sent.remove(0);
    assert!(first.at < ms(300) && first.records() == 3);
}

#[test]
fn a_server_far_slower_than_the_rest_does_not_hold_up_the_end() {
    let setup = Setup::new([healthy(), healthy(), Model::taking(secs(4))], 4000);
    let outcome = finish(&setup);
    assert!(outcome.took < secs(21), "{:?}", outcome.took);
    assert!(outcome.records_sent() < 4200);
}

#[test]
fn tuning_comes_close_to_the_best_that_each_kind_of_server_allows() {
    let kinds = [
        (1, ms(0), 200),
        (1, ms(100), 20),
        (32, ms(20), 2000),
        (3, ms(5), 500),
        (8, secs(1), 100_000),
    ];
    for (slots, per_chunk, micros) in kinds {
        let per_record = Duration::from_micros(micros);
        let ideal = secs(if per_chunk >= secs(1) { 2000 } else { 20 });
        let records = ideal.div_duration_f64(per_record) as usize * slots;
        let mut setup =
            Setup::new([Model { slots, per_record, ..Model::taking(per_chunk) }], records);
        setup.config.chunk_records = None;
        setup.block_records = 20_000;
        let ratio = finish(&setup).took.div_duration_f64(ideal);
        assert!(ratio < 1.15, "{slots} slots, {per_chunk:?} + {per_record:?}: {ratio}");
    }
}

#[test]
fn a_thousand_servers_are_all_kept_busy_while_some_die_and_some_crawl() {
    let server = |index: usize| match index % 50 {
        0 => Model::taking(ms(100)).with(ms(250)..Moment::MAX, Trouble::Dead),
        1 => Model::taking(ms(100)).with(Moment::ZERO..Moment::MAX, Trouble::Slow(3)),
        _ => Model::taking(ms(100)),
    };
    let mut setup = Setup::new((0..1000).map(server).collect::<Vec<_>>(), 40_000);
    setup.config.chunk_records = 1.try_into().ok();
    setup.config.concurrency = 2.try_into().ok();
    let outcome = setup.run().unwrap();
    assert!(outcome.ending.is_ok() && outcome.took < ms(2400), "{:?}", outcome.took);
}

#[test]
fn a_large_pool_whose_own_thread_is_strained_opens_no_more_slots() {
    let time_taken = |is_strained| {
        let servers = vec![Model { slots: 8, ..Model::taking(ms(50)) }; 100];
        Setup { is_strained, ..Setup::new(servers, 60_000) }.run().unwrap().took
    };
    // With one slot each, it takes 60 rounds of chunks.
    assert!(time_taken(false) < ms(50 * 30) && time_taken(true) >= ms(50 * 60));
}
