//! The library, from plain threads and from both kinds of tokio runtime.

use std::sync::mpsc;

use chunkrelay::{Error, PoolError, Relay, WorkError, Worker};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::support::{dead_url, sleep_ms, wait_until};

fn doubler() -> Worker {
    let double = |record: &[u8]| {
        let number: u64 = str::from_utf8(record)?.parse().map_err(WorkError::bad_data)?;
        assert_ne!(number, 666_666, "a planted panic");
        Ok((number * 2).to_string())
    };
    Worker::builder().serve(double).unwrap()
}

fn relay(worker: &Worker) -> Relay {
    Relay::builder().servers([dead_url(), worker.url()]).memory(1 << 20).start().unwrap()
}

fn numbers(count: u64, times: u64) -> impl Iterator<Item = String> + Send {
    (0..count).map(move |number| (number * times).to_string())
}

async fn exercise() {
    let worker = doubler();
    let relay = relay(&worker);
    let task = tokio::spawn(relay.stream(stream::iter(numbers(50_000, 1))).try_collect::<Vec<_>>());
    let shared = relay.clone();
    assert_eq!(
        tokio::spawn(async move { shared.submit(["21"]).await }).await.unwrap().unwrap().records,
        ["42"]
    );
    assert_eq!(relay.submit_blocking(numbers(500, 1)).unwrap().records.len(), 500);
    assert!(task.await.unwrap().unwrap().into_iter().eq(numbers(50_000, 2)));
}

#[tokio::test(flavor = "current_thread")]
async fn it_works_in_a_single_threaded_runtime() {
    exercise().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_in_a_multi_threaded_runtime() {
    exercise().await;
}

#[test]
fn it_works_from_plain_threads_and_as_two_stages_of_one_pipeline() {
    let worker = doubler();
    let relay = relay(&worker);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let twice = relay.iter(relay.iter(numbers(40_000, 1)).map(Result::unwrap));
                assert!(twice.map(Result::unwrap).eq(numbers(40_000, 4)));
            });
        }
    });
}

#[test]
fn results_come_while_the_input_is_blocked() {
    let worker = doubler();
    let (sender, receiver) = mpsc::channel();
    let mut results = relay(&worker).iter(receiver);
    sender.send("4").unwrap();
    assert_eq!(results.next().unwrap().unwrap(), "8");
    drop(sender);
    assert!(results.next().is_none());
}

#[test]
fn dropped_results_let_go_of_an_input_that_was_held_back() {
    let relay = Relay::builder().server(dead_url()).memory(1 << 16).start().unwrap();
    let (sender, receiver) = mpsc::sync_channel(0);
    let results = relay.iter(receiver);
    for length in [100_000, 100_000, 1] {
        sender.send("1".repeat(length)).unwrap();
        sleep_ms(50);
    }
    drop(results);
    wait_until("the input is dropped", || sender.send("1".into()).is_err());
}

#[test]
fn a_rejection_stands_in_its_place_and_a_line_break_ends_the_results() {
    let worker = doubler();
    let results: Vec<_> = relay(&worker).iter(["1", "x", "666666", "2\n", "3\n4", "5"]).collect();
    let describe = |result: &Result<_, _>| match result {
        Ok(line) => format!("{line:?}"),
        Err(Error::Rejected(rejected)) => {
            format!("rejected {} {:?}", rejected.index, rejected.record)
        }
        Err(Error::LineBreak { index }) => format!("break {index}"),
        Err(other) => panic!("{other}"),
    };
    let expected = ["b\"2\"", "rejected 1 b\"x\"", "rejected 2 b\"666666\"", "b\"4\"", "break 4"];
    assert_eq!(results.iter().map(describe).collect::<Vec<_>>(), expected);
}

#[test]
#[should_panic = "the source broke"]
fn a_panic_in_the_input_is_not_taken_for_its_end() {
    let worker = doubler();
    relay(&worker)
        .iter(numbers(10, 1).inspect(|number| assert_ne!(number, "5", "the source broke")))
        .for_each(drop);
}

#[tokio::test]
async fn shutting_down_ends_open_streams_and_frees_the_port() {
    let worker = doubler();
    let relay = relay(&worker);
    let address = worker.address();
    let mut results = Box::pin(relay.stream(stream::iter(["1"]).chain(stream::pending())));
    assert_eq!(results.next().await.unwrap().unwrap(), "2");
    relay.shut_down();
    assert!(matches!(results.next().await, Some(Err(Error::Stopped(PoolError::ShutDown)))));
    assert!(results.next().await.is_none());
    assert!(matches!(relay.submit(["1"]).await, Err(Error::Stopped(_))));
    drop(worker);
    assert!(std::net::TcpStream::connect(address).is_err());
}

#[test]
fn a_mistake_in_the_settings_is_an_error() {
    for builder in [
        Relay::builder(),
        Relay::builder().server("ftp://x"),
        Relay::builder().server("x").concurrency(0),
    ] {
        assert!(matches!(builder.start(), Err(Error::Setup(_))));
    }
}
