//! Servers that die, freeze and fail, and output that does not show it.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{
    Answer, Folder, Mock, Request, Running, WorkerProcess, dead_url, records, wait_until,
};

const RECORDS: usize = 600;

/// Three worker processes, each of which notes in `busy-N` that it has been given a chunk.
fn workers(folder: &Folder) -> [WorkerProcess; 3] {
    [1, 2, 3].map(|number| {
        WorkerProcess::start(folder, &format!("--exec 'echo >> busy-{number}; sleep 0.05; cat'"))
    })
}

fn start_run(folder: &Folder, urls: [&String; 3]) -> Running {
    let servers = urls.map(String::as_str).join(" ");
    folder.start(&format!(
        "run in -o out --report report --chunk-records 5 --concurrency 1 --server {servers}"
    ))
}

fn finish(folder: &Folder, run: Running) -> serde_json::Value {
    run.wait().exits(0);
    assert_eq!(folder.read("out"), records(RECORDS));
    folder.json("report")
}

#[test]
fn a_worker_that_is_killed_or_frozen_mid_run_changes_nothing() {
    for signal in [Signal::KILL, Signal::STOP] {
        let folder = Folder::with_input(records(RECORDS));
        let workers = workers(&folder);
        let run = start_run(&folder, workers.each_ref().map(|worker| &worker.url));
        wait_until("server 2 is at work", || folder.has("busy-2"));
        workers[1].process.signal(signal);
        assert!(finish(&folder, run)["servers"][1]["failovers"].as_u64() >= Some(1));
    }
}

#[test]
fn a_run_starts_with_server_1_down() {
    let folder = Folder::with_input(records(RECORDS));
    let [_, second, third] = workers(&folder);
    let report = finish(&folder, start_run(&folder, [&dead_url(), &second.url, &third.url]));
    assert_eq!((&report["servers"][0]["state"], &report["failovers"]), (&"down".into(), &0.into()));
}

#[test]
fn after_an_outage_the_one_worker_that_returns_finishes_the_run() {
    let folder = Folder::with_input(records(RECORDS));
    let mut workers = workers(&folder);
    let run = start_run(&folder, workers.each_ref().map(|worker| &worker.url));
    wait_until("most of the work is done", || {
        folder.has("busy-3") && folder.read("busy-3").len() > 25
    });
    workers.iter().for_each(|worker| worker.process.signal(Signal::KILL));
    run.wait_for_log("no server can work; waiting");
    workers[2].restart(&folder);
    run.wait_for_log("server 3 is back");
    finish(&folder, run);
}

#[test]
fn an_outage_beyond_the_wait_exits_1_and_leaves_nothing() {
    let folder = Folder::with_input(records(5));
    folder
        .run(&format!("run in -o out --wait 200ms --server {}", dead_url()))
        .exits(1)
        .says("refused")
        .says("--wait");
    assert_eq!(folder.names(), ["in"]);
}

#[test]
fn a_chunk_that_fails_on_one_of_five_servers_is_next_seen_on_the_following_one() {
    let failures: [fn(&Request) -> Answer; 3] = [
        |request| request.echo().cut_short(),
        |_| Answer::new(500, "it broke"),
        |_| Answer::new(500, "java.lang.OutOfMemoryError: Java heap space"),
    ];
    let mut gaps = Vec::new();
    for (failing, fail) in (0..5).zip(failures.into_iter().cycle()) {
        let script = |index| {
            move |request: &Request| {
                if index == failing && request.nth == 3 {
                    fail(request)
                } else {
                    request.echo().after_ms(100)
                }
            }
        };
        let servers = [0, 1, 2, 3, 4].map(|index| Mock::new(script(index)));
        let urls = servers.each_ref().map(|server| server.url.as_str()).join(" ");
        let folder = Folder::with_input(records(400));
        let ended = folder
            .run(&format!("run in --chunk-records 10 --log-format json --server {urls}"))
            .exits(0);
        assert_eq!(ended.stdout, records(400));

        let failed = servers[failing].seen().remove(3);
        let next = (failing + 1) % 5;
        let again =
            servers[next].seen().into_iter().find(|request| request.body == failed.body).unwrap();
        assert_eq!(again.headers["idempotency-key"], failed.headers["idempotency-key"]);
        gaps.push(again.at - failed.at);
        let mut log = ended
            .stderr
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let story = log.find(|line| line["event"] == "failover").unwrap();
        assert_eq!(
            (&story["server"], &story["next_server"]),
            (&(failing + 1).into(), &(next + 1).into())
        );
        assert_eq!(story["cause"], ["connection", "fault", "memory"][failing % 3]);
        assert!(story["chunk"].is_u64());
    }
    // The simulation shows that there is no wait at all; a loaded machine can delay any one of these.
    assert!(gaps.iter().min() < Some(&Duration::from_millis(50)), "{gaps:?}");
}

#[test]
fn a_server_that_drips_its_reply_holds_nothing_up() {
    let dripping = Mock::new(|request| request.echo().dripped());
    let healthy = Mock::new(|request| request.echo().after_ms(20));
    let folder = Folder::with_input(records(500));
    let ended =
        folder.run(&format!("run in --chunk-records 20 --server {} {}", dripping.url, healthy.url));
    assert_eq!(ended.exits(0).says("is overdue on server 1").stdout, records(500));
}

#[test]
fn no_byte_of_a_large_reply_that_was_cut_short_reaches_the_output() {
    let resetting = Mock::with_limit(1 << 20, 200, Request::echo);
    let cutting =
        Mock::new(|request| Answer::new(200, &request.body.replace('x', "B")).cut_short());
    let healthy = Mock::echo();
    let text = format!("\"{}\"\n", "x".repeat(20 << 20)).repeat(3);
    let folder = Folder::with_input(&text);
    let servers = [&resetting, &cutting, &healthy].map(|server| server.url.as_str()).join(" ");
    folder
        .run(&format!("run in -o out --chunk-records 1 --memory 400MiB --server {servers}"))
        .exits(0);
    assert!(folder.read("out") == text);
    assert!(cutting.seen().iter().any(|request| request.body.len() > 20 << 20));
}

#[test]
fn credentials_that_every_server_refuses_stop_the_run_with_nothing_rejected() {
    let server = Mock::new(|request| {
        if request.nth < 3 { request.echo() } else { Answer::new(401, "the key has expired") }
    });
    let folder = Folder::with_input(records(100));
    let line = |url: &str| {
        format!("run in -o out --report report --chunk-records 10 --concurrency 1 --server {url}")
    };
    folder
        .run(&line(&server.url))
        .exits(1)
        .says("HTTP 401: the key has expired")
        .says("same command");
    let report = folder.json("report");
    let counts = ["records_read", "records_done", "records_rejected", "records_pending"];
    assert_eq!(counts.map(|key| report[key].as_u64().unwrap()), [100, 30, 0, 70]);
    folder.run(&line(&Mock::echo().url)).exits(0);
    assert_eq!(folder.read("out"), records(100));
}
