//! Order, failover and backlogs on the way to the children, and the transform before that.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{assert_rejects, delete, numbered, rounds};
use crate::support::{
    Answer, Dial, Folder, HubProcess, MapChild, Mock, Shelf, WorkerProcess, child, dead_url, lines,
    sleep_ms, wait_until,
};

#[test]
fn the_last_add_wins_while_the_child_delays_or_fails_the_first_two() {
    for is_one_push in [true, false] {
        let child = MapChild::refusing(|request| {
            sleep_ms(if request.nth == 2 { 700 } else { 0 });
            [0, 1, 3]
                .contains(&request.nth)
                .then(|| Answer::new([500, 503, 0, 502][request.nth], "not now"))
        });
        let hub = HubProcess::start(&format!(
            "[[child]]\nname = 'a'\nservers = ['{0}', '{0}']",
            child.mock.url
        ));
        let operations =
            [json!({"id": 1, "version": 1}), delete("1"), json!({"id": 1, "version": 2})];
        operations
            .chunks(if is_one_push { 3 } else { 1 })
            .for_each(|some| drop(hub.push(some.to_vec())));
        hub.sync();
        let mut log = child.shelf.take_log();
        log.dedup();
        assert_eq!(log, operations);
    }
}

#[test]
fn a_child_is_never_tested_with_an_operation_that_a_later_one_has_replaced() {
    let is_failing = Dial::new(false);
    let own = is_failing.clone();
    let child = MapChild::refusing(move |_| own.get().then(|| Answer::new(500, "down")));
    let hub = HubProcess::start(&child.table("a"));
    hub.settle([json!({"id": 1, "version": 1})], "finished");
    is_failing.set(true);
    let id = hub.push([json!({"id": 1, "version": 2})]);
    wait_until("the server is being tested", || child.mock.seen().len() > 10);
    is_failing.set(false);
    hub.ends(&id, "finished");
    assert!(child.mock.seen()[1..].iter().all(|request| request.body.contains("\"version\":2")));
}

#[test]
fn one_bad_document_sinks_no_neighbour_and_a_child_that_fails_everything_gets_nothing_rejected() {
    for status in [400, 500] {
        let fails_all = Dial::new(true);
        let own = fails_all.clone();
        let child = MapChild::refusing(move |request| {
            (own.get() || request.body.contains(":13}")).then(|| Answer::new(status, "no"))
        });
        let hub = HubProcess::start(&child.table("a"));
        let id = hub.push(numbered(0..200));
        hub.process.wait_for_log("nothing succeeds");
        assert_eq!(hub.statuses(&id), "to_be_sent to_be_sent");
        fails_all.set(false);
        assert_rejects(&hub.ends(&id, "failed")["children"][0], &[("13", "no")]);
        assert_eq!(child.shelf.documents().len(), 199);
    }
}

#[test]
fn a_lone_document_that_is_plainly_refused_does_not_wait_for_ever() {
    let child = MapChild::refusing(|_| Some(Answer::new(422, "no title")));
    let hub = HubProcess::start(&child.table("a"));
    assert_rejects(&hub.settle(numbered([1]), "failed")["children"][0], &[("1", "no title")]);
}

#[test]
fn a_delivery_fails_over_between_the_ways_in_to_a_child_and_is_never_copied() {
    let slow = MapChild::refusing(|request| {
        sleep_ms(if request.body.contains("slow") { 1500 } else { 0 });
        None
    });
    let broken = Mock::new(|_| Answer::new(502, "no upstream"));
    let servers = [&dead_url(), &broken.url, &slow.mock.url, &slow.mock.url];
    let hub = HubProcess::start(&format!("[[child]]\nname = 'a'\nservers = {servers:?}"));
    (0..5).for_each(|id| drop(hub.settle(numbered([id]), "finished")));
    hub.settle([json!({"id": "slow"})], "finished");
    assert_eq!(slow.mock.seen().iter().filter(|request| request.body.contains("slow")).count(), 1);
}

#[test]
fn corrected_documents_do_not_wait_for_ever_behind_their_refused_versions() {
    for status in [400, 413] {
        let child = MapChild::refusing(move |request| {
            request.body.contains("bad").then(|| Answer::new(status, "no"))
        });
        let hub = HubProcess::start(&child.table("a"));
        let jobs = ["good", "bad", "mended"]
            .map(|state| hub.push((0..20).map(|id| json!({"id": id, "state": state}))));
        hub.ends(&jobs[2], "finished");
        assert_eq!(hub.ends(&jobs[1], "failed")["rejected"], 20);
    }
}

#[test]
fn a_job_that_only_tested_the_child_ends_before_a_later_operation_goes() {
    let shelf = Shelf::default();
    let tests_end = Dial::new(false);
    let tests = Mutex::new(Vec::new());
    let own = shelf.clone();
    let may_end = tests_end.clone();
    let mock = Mock::new(move |request| match request.headers.get("idempotency-key") {
        _ if request.body.contains("bad") => Answer::new(400, "no"),
        Some(key) if key.contains("check") => {
            tests.lock().unwrap().push(request.body.clone());
            Answer::new(202, "").header("location", "/job")
        }
        None if !may_end.get() => Answer::new(200, r#"{"status": "processing"}"#),
        _ => {
            let late = if may_end.get() {
                tests.lock().unwrap().drain(..).collect()
            } else {
                String::new()
            };
            own.apply(&(request.body.clone() + &late));
            Answer::new(200, r#"{"status": "finished"}"#)
        }
    });
    let hub = HubProcess::start(&child("a", &mock.url));
    hub.settle(numbered([1]), "finished");
    hub.settle([json!({"id": "bad"})], "failed");
    let requests = mock.requests_seen();
    let id = hub.push([delete(1)]);
    wait_until("the tests' jobs are polled", || mock.requests_seen() > requests + 3);
    assert_eq!(hub.statuses(&id), "to_be_sent to_be_sent");
    tests_end.set(true);
    hub.ends(&id, "finished");
    assert!(shelf.references().is_empty());
}

#[test]
fn a_request_that_is_cancelled_in_flight_is_not_overtaken() {
    let child = MapChild::refusing(|request| {
        sleep_ms(if request.nth == 0 { 400 } else { 0 });
        None
    });
    let hub = HubProcess::start(&(child.table("a") + "concurrency = 4"));
    let id = hub.push(numbered([1]));
    wait_until("it is on its way", || child.mock.requests_seen() > 0);
    hub.act(&id, "cancel");
    hub.settle([delete(1)], "finished");
    assert_eq!(child.shelf.take_log(), [json!({"id": 1}), delete(1)]);
}

fn bytes_in(folder: &std::path::Path) -> u64 {
    let size = |entry: std::fs::DirEntry| {
        entry
            .metadata()
            .map_or(0, |it| if it.is_dir() { bytes_in(&entry.path()) } else { it.len() })
    };
    std::fs::read_dir(folder).unwrap().flatten().map(size).sum()
}

fn peak_mb(hub: &HubProcess) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", hub.process.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

/// `HUB_BACKLOG_MB=2000` gives it the full size.
#[test]
fn a_mirror_that_is_down_delays_no_other_and_catches_up_after_a_restart_in_bounded_memory() {
    let megabytes = rounds("HUB_BACKLOG_MB", 300);
    let late = dead_url();
    let mut hub = HubProcess::start(&format!(
        "{}[[child]]\nname = 'live'\nkind = 'file'\npath = '/dev/null'",
        child("late", &late)
    ));
    let text = "x".repeat(100_000);
    let mut last = String::new();
    for push in 0..megabytes / 50 {
        let body: String = (0..500)
            .map(|id| format!("{{\"id\":\"{push}-{id}\",\"text\":\"{text}\"}}\n"))
            .collect();
        last = hub.accept("/v1/jobs", &body);
    }
    hub.wait_for(&last, "to_be_sent to_be_sent finished");
    assert!(peak_mb(&hub) < 250, "{} MB", peak_mb(&hub));
    hub.restart();
    assert!(bytes_in(&hub.folder.path("hub-data")) > megabytes * 1_000_000);
    let arrived = Arc::new(Mutex::new(HashSet::new()));
    let own = arrived.clone();
    let _late = Mock::forgetful_at(&late, move |request| {
        own.lock().unwrap().extend(request.body.lines().map(|line| line[..20].to_owned()));
        Answer::new(200, "")
    });
    hub.sync();
    assert_eq!(arrived.lock().unwrap().len() as u64, megabytes * 10);
    assert!(peak_mb(&hub) < 250, "{} MB", peak_mb(&hub));
    wait_until("the disk is freed", || bytes_in(&hub.folder.path("hub-data")) < 2 << 20);
}

#[test]
fn adds_pass_through_the_transform_in_order_with_failover_and_deletes_skip_it() {
    let folder = Folder::new();
    let child = MapChild::new();
    let filter = r#"--jq 'if .id == 7 then error("seven") elif .id == 8 then .id = 9 else .seen = true end'"#;
    let workers = [(); 2].map(|()| WorkerProcess::start(&folder, filter));
    let hub = HubProcess::start(&format!(
        "[transform]\nservers = {:?}\n{}",
        [&workers[0].url, &workers[1].url],
        child.table("a")
    ));
    hub.settle(numbered([0]), "finished");
    workers[0].process.signal(rustix::process::Signal::KILL);
    let operations = numbered(1..3000).into_iter().chain([
        delete(1),
        json!({"id": 2, "_op": "update"}),
        delete(3),
        json!({"id": 3}),
    ]);
    assert_rejects(
        &hub.settle(operations, "failed"),
        &[("7", "seven"), ("8", "must not change `id`"), ("2", "whole document")],
    );
    let expected: Vec<Value> = (0..3000)
        .filter(|id| ![1, 7, 8].contains(id))
        .map(|id| json!({"id": id, "seen": true}))
        .collect();
    assert_eq!(
        child.shelf.documents(),
        expected.into_iter().map(|it| (it["id"].to_string(), it)).collect()
    );
}

#[test]
fn a_file_child_mends_a_line_that_a_crash_cut_short() {
    let mut hub = HubProcess::start("[[child]]\nname = 'a'\nkind = 'file'\npath = 'out/a.jsonl'");
    hub.settle(numbered([1]), "finished");
    hub.kill();
    hub.folder.write("out/a.jsonl", "{\"id\":1}\n{\"id\":2,\"te");
    hub.restart();
    hub.settle(numbered([2]), "finished");
    assert_eq!(hub.folder.read("out/a.jsonl"), lines(numbered([1, 2])));
}
