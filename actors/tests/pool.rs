//! The actors and the handle, with endpoints that need no network.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use chunkrelay_actors::{
    Endpoint, Failure, LaneOptions, Pool, PoolConfig, PoolError, Records, Reply, Request, Results,
    ServerState, ServerStatus,
};
use futures_executor::block_on;
use futures_util::future::LocalBoxFuture;

/// Echoes each chunk after a moment, but panics on the requests that it is told to.
struct Echo {
    requests: AtomicUsize,
    panics_on: &'static [usize],
}

impl Endpoint for Echo {
    fn name(&self) -> String {
        "echo".into()
    }

    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async { Ok(()) })
    }

    fn process(
        &self,
        Request { records, .. }: Request,
    ) -> LocalBoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            let nth = self.requests.fetch_add(1, SeqCst);
            assert!(!self.panics_on.contains(&nth), "a planted panic");
            tokio::time::sleep(Duration::from_millis(2)).await;
            let text = records.segments().collect::<Vec<_>>().concat().into();
            Ok(Reply { text, records: records.len() })
        })
    }
}

fn pool(panics_on: &'static [usize]) -> Pool {
    let mut config = PoolConfig::default();
    config.chunk_records = 5.try_into().ok();
    config.concurrency = 4.try_into().ok();
    Pool::start(vec![Arc::new(Echo { requests: 0.into(), panics_on })], config).unwrap()
}

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

fn start(pool: &Pool, text: &str) -> Results {
    let (mut feed, results) = pool.open(LaneOptions::default());
    block_on(feed.send(Records::from_lines(text.to_owned()))).unwrap();
    results
}

fn collect(mut results: Results) -> (String, Result<(), PoolError>) {
    let mut text = String::new();
    loop {
        match block_on(results.next()) {
            Ok(Some(parts)) => parts.into_iter().for_each(|part| {
                text += str::from_utf8(&part.result.unwrap().text).unwrap();
            }),
            ending => return (text, ending.map(drop)),
        }
    }
}

#[test]
fn a_worker_actor_that_panics_is_respawned_and_its_chunks_are_resubmitted() {
    let pool = pool(&[3, 20]);
    let (text, ending) = collect(start(&pool, &numbers(200)));
    assert_eq!((text, ending.ok()), (numbers(200), Some(())));
    assert!(pool.status().servers[0].failures > 2, "the chunks beside it were lost too");
}

#[test]
fn a_lane_that_nobody_reads_holds_up_no_other() {
    let pool = pool(&[]);
    let unread = start(&pool, &numbers(50));
    drop(start(&pool, &numbers(5000)));
    assert_eq!(collect(start(&pool, &numbers(70))).0, numbers(70));
    assert_eq!(collect(unread).0, numbers(50));
}

#[test]
fn draining_or_shutting_down_gives_a_true_start_and_then_an_error() {
    for stop in [Pool::drain, Pool::shut_down] {
        let pool = pool(&[]);
        let results = start(&pool, &numbers(100_000));
        stop(&pool);
        let (text, ending) = collect(results);
        assert!(numbers(100_000).starts_with(&text));
        assert!(matches!(ending, Err(PoolError::ShutDown)));
    }
}

#[test]
fn servers_keep_their_numbers_as_they_leave_and_join_and_a_leaver_finishes_its_chunks() {
    let echoes = [(); 3].map(|()| Arc::new(Echo { requests: 0.into(), panics_on: &[] }));
    let roster =
        |members: &[usize]| members.iter().map(|&index| echoes[index].clone() as _).collect();
    let mut config = PoolConfig::default();
    config.chunk_records = 5.try_into().ok();
    config.hedge = false;
    let pool = Pool::start(roster(&[0, 1]), config).unwrap();
    let (mut feed, results) = pool.open(LaneOptions::default());
    let mut sent = String::new();
    let mut work_until = |holds: &dyn Fn(&[ServerStatus]) -> bool| {
        while !holds(&pool.status().servers) {
            assert!(sent.len() < 1_000_000, "it never came about");
            sent += &numbers(20);
            block_on(feed.send(Records::from_lines(numbers(20)))).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    work_until(&|servers| servers[0].in_flight > 0);
    pool.roster().set(roster(&[2, 1]));
    work_until(&|servers| servers[0].state == ServerState::Left && servers[0].in_flight == 0);
    let when_it_left = pool.status().servers[0].chunks;
    work_until(&|servers| servers[2].chunks > 20);
    assert_eq!(echoes[0].requests.load(SeqCst) as u64, when_it_left);
    pool.roster().set(roster(&[0]));
    work_until(&|servers| servers[0].chunks > when_it_left + 5);

    drop(feed);
    assert_eq!(collect(results).0, sent);
    assert_eq!((pool.status().servers.len(), pool.status().failovers()), (3, 0));
}
