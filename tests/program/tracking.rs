//! Events from runs, workers and hubs, in each back end, and the commands that read them.

mod hubs;
mod postgres;

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Answer, Folder, HubProcess, MapChild, Mock, Running, WorkerProcess, child, dead_url, lines,
    records, sleep_ms, wait_until,
};

const LOCAL_BACKENDS: [&str; 2] = ["file:events.jsonl", "sqlite:events.db"];

fn json_lines(folder: &Folder, line: &str) -> Vec<Value> {
    let printed = folder.run(&format!("{line} --json")).exits(0).stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The rows of `events --summary`.
fn sources(folder: &Folder, flags: &str) -> Vec<Value> {
    json_lines(folder, &format!("events --summary {flags}"))[0]["sources"]
        .as_array()
        .unwrap()
        .clone()
}

/// What the component at `url` calls itself.
fn source_at(component: &str, url: &str) -> String {
    format!("{component}_{}", url.trim_start_matches("http://").replace(':', "_"))
}

/// Each kind of event that the back end has, and how many of it.
fn counts(folder: &Folder, backend: &str) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for event in json_lines(folder, &format!("events --track {backend}")) {
        *counts.entry(event["event"].as_str().unwrap().to_owned()).or_default() += 1;
    }
    counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", ")
}

/// A document's events, each after the kind of its component.
fn path(folder: &Folder, backend: &str, reference: &str) -> String {
    let step = |event: &Value| {
        let (component, _) = event["source"].as_str().unwrap().split_once('_').unwrap();
        format!("{component}:{}", event["event"].as_str().unwrap())
    };
    let trace = &json_lines(folder, &format!("trace '{reference}' --track {backend}"))[0];
    trace["events"].as_array().unwrap().iter().map(step).collect::<Vec<_>>().join(" ")
}

fn odd_references() -> [String; 6] {
    [
        "it's \"quoted\"; DROP TABLE events --",
        "tab\tand\\back\nslash",
        "чайник 电池 🔋",
        "nul\0inside",
        "\\.",
        &"long ".repeat(700),
    ]
    .map(String::from)
}

fn stop(process: &mut Running) {
    process.signal(Signal::TERM);
    assert!(process.child.wait().unwrap().success());
}

#[test]
fn a_record_is_traced_through_a_run_and_its_worker_to_where_it_stopped() {
    for backend in LOCAL_BACKENDS {
        let folder = Folder::with_input(
            "{\"sku\":\"a\"}\n\n{\"sku\":7,\"bad\":true}\n{\"name\":\"none\"}\n",
        );
        let tracking = format!("--track {backend} --reference sku");
        let mut worker = WorkerProcess::start(
            &folder,
            &format!("{tracking} --jq 'if .bad then error(\"too bad\") end'"),
        );
        folder
            .run(&format!(
                "run in -o out --batch monday --chunk-records 1 {tracking} --server {}",
                worker.url
            ))
            .exits(3);
        stop(&mut worker.process);
        assert_eq!(
            path(&folder, backend, "a").split(' ').take(4).collect::<Vec<_>>(),
            ["run:added", "run:sent", "worker:added", "worker:processed"]
        );
        assert_eq!(path(&folder, backend, "in:4"), "run:added run:sent run:processed");
        let words = folder.run(&format!("trace 7 --track {backend}")).exits(0).stdout;
        assert!(
            words.contains("it was rejected (server 1, HTTP 422")
                && words.contains("too bad")
                && words.contains("retried"),
            "{words}"
        );
        folder.run(&format!("trace b --track {backend}")).exits(1).says("has no event of `b`");

        let events =
            |flags: &str| json_lines(&folder, &format!("events --track {backend} {flags}"));
        let source = source_at("worker", &worker.url);
        assert!(!events(&format!("--batch monday --source {source} --event processed")).is_empty());
        assert!(events("--batch tuesday").is_empty());
        let missing = events("--batch monday --missing processed");
        let told: Vec<_> =
            missing.iter().map(|event| [&event["reference"], &event["event"]]).collect();
        assert_eq!(told, [["7", "rejected"]]);
        let summary = &sources(&folder, &format!("--track {backend} --batch monday"))[0];
        assert_eq!(
            summary["documents"],
            json!({"added": 3, "sent": 3, "retried": 1, "processed": 2, "rejected": 1})
        );
        assert!(summary["documents_per_second"].as_f64() > Some(0.0));
        let table = folder.run(&format!("events --track {backend} --summary")).exits(0).stdout;
        assert!(table.contains("documents/s"), "{table}");
        let names = folder.names();
        assert!(!names.iter().any(|name| name.ends_with(".spool")), "{names:?}");
    }
}

#[test]
fn odd_references_stay_as_they_are_and_old_events_are_pruned() {
    for backend in LOCAL_BACKENDS {
        let folder = Folder::with_input(lines(odd_references().map(|id| json!({ "id": id }))));
        let server = Mock::echo();
        let run =
            || folder.run(&format!("run in --track {backend} --server {}", server.url)).exits(0);
        run();
        let added = json_lines(&folder, &format!("events --track {backend} --event added"));
        assert!(
            added.iter().map(|event| &event["reference"]).take(5).eq(&odd_references()[..5]),
            "{added:?}"
        );
        assert_eq!(
            path(&folder, backend, &odd_references()[5]),
            "run:added run:sent run:processed"
        );
        assert_eq!(folder.run(&format!("events --track {backend}")).stdout.lines().count(), 18);
        let prune = |age: &str| {
            json_lines(&folder, &format!("events --track {backend} --prune {age}"))[0]["pruned"]
                .clone()
        };
        assert_eq!((prune("1h"), prune("0s")), (json!(0), json!(18)));
        run();
        assert_eq!(counts(&folder, backend), "6 added, 6 processed, 6 sent");
    }
}

#[test]
fn a_run_says_what_is_left_in_its_spool_and_delivering_it_twice_doubles_nothing() {
    for backend in ["file:later/events", "sqlite:later/events"] {
        let folder = Folder::with_input(records(500));
        let server = Mock::echo();
        let deliver = format!("events --deliver out.spool --track {backend}");
        folder
            .run(&format!(
                "run in -o out --track {backend} --flush-events 400 --server {}",
                server.url
            ))
            .exits(0)
            .says(&deliver);
        let mut segments: Vec<_> = std::fs::read_dir(folder.path("out.spool"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        segments.sort();
        let lock = folder.read("out.spool/lock");
        let last = &segments[segments.len() - 2];
        let last_text = std::fs::read(last).unwrap();
        std::fs::create_dir(folder.path("later")).unwrap();
        folder.run(&deliver).exits(0);

        // As a crash would leave it, between the back end's commit and the segment's removal.
        std::fs::create_dir(folder.path("out.spool")).unwrap();
        folder.write("out.spool/lock", lock);
        std::fs::write(last, last_text).unwrap();
        if backend.starts_with("file") {
            let whole = folder.read("later/events");
            folder.write("later/events", &whole[..whole.len() - 30]);
        }
        folder.run(&deliver).exits(0);
        assert_eq!(counts(&folder, backend), "500 added, 500 processed, 500 sent");
    }
}

#[test]
fn a_full_spool_makes_a_run_wait_or_discard_and_is_locked() {
    let folder = Folder::with_input(records(150_000));
    let server = Mock::echo();
    let line = |name: &str| {
        format!(
            "run in -o {name}.out --track sqlite:{name}/events --spool-dir spool --spool-limit 100kB --memory 1MiB --server {}",
            server.url
        )
    };
    let waiting = folder.start(&line("wait"));
    waiting.wait_for_log("new work waits");
    folder.run(&line("other")).exits(2).says("in use by another component");
    sleep_ms(300);
    assert!(server.records_seen() < 150_000);
    std::fs::create_dir(folder.path("wait")).unwrap();
    waiting.wait().exits(0);
    assert_eq!(
        sources(&folder, "--track sqlite:wait/events")[0]["documents"],
        json!({"added": 150_000, "sent": 150_000, "processed": 150_000})
    );

    folder.run(&(line("drop") + " --when-full discard")).exits(0).says("events are discarded");
    std::fs::create_dir(folder.path("drop")).unwrap();
    folder.run("events --deliver spool --track sqlite:drop/events").exits(0).says("were discarded");
    let all = sources(&folder, "--track sqlite:drop/events");
    let counted = all.iter().flat_map(|source| source["documents"].as_object().unwrap().values());
    assert_eq!(counted.map(|count| count.as_u64().unwrap()).sum::<u64>(), 450_000, "{all:?}");
}

#[test]
fn a_wrong_back_end_is_named_without_its_password() {
    let folder = Folder::with_input(records(1));
    folder.run("run in --jq . --track events.db").exits(2).says("sqlite:events.db");
    folder.run("events --track sqlite:none.db").exits(2).says("sqlite:none.db");
    let url = dead_url().replace("http://", "postgres://user:hunter2@");
    let ended = folder
        .run(&format!("run in -o out --jq . --track {url}/db"))
        .exits(0)
        .says("postgres://user@127.0.0.1")
        .says("is away");
    assert!(!ended.stderr.contains("hunter2") && !folder.has("none.db"));
}

#[test]
fn a_document_is_missing_while_any_child_lacks_it_or_its_latest_operation_is_rejected() {
    let folder = Folder::new();
    let story = [
        "whole queued east",
        "whole committed east",
        "half queued east",
        "half queued west",
        "half committed east",
        "half sent west",
        "stale queued east",
        "stale committed east",
        "stale updated -",
        "stale rejected transform",
    ];
    let event = |(line, second): (&str, u8)| {
        let words: Vec<_> = line.split(' ').collect();
        let time = format!("2030-01-01T00:00:{second}.000000Z");
        json!({"time": time, "reference": words[0], "event": words[1], "source": "hub_a_1", "detail": words[2]})
    };
    folder.write("events", lines(story.into_iter().zip(10..).map(event)));
    let missing = json_lines(&folder, "events --track file:events --missing committed");
    let told: Vec<_> = missing.iter().map(|event| [&event["reference"], &event["event"]]).collect();
    assert_eq!(told, [["half", "sent"], ["stale", "rejected"]]);
    let summary = &sources(&folder, "--track file:events")[2];
    assert_eq!(
        (&summary["source"], &summary["documents"]),
        (&json!("hub_a_1 > west"), &json!({"queued": 1}))
    );
    folder
        .run("events --track file:events --batch typo --missing committed")
        .exits(2)
        .says("none matches");
}

#[test]
fn an_answer_that_cannot_be_written_is_an_error() {
    let folder = Folder::with_input(records(1));
    let server = Mock::echo();
    let hub = HubProcess::start(&child("a", &server.url));
    folder.run("run in --jq . --reference none --track file:events").exits(0);
    for line in [
        "events --track file:events",
        "trace in:1 --track file:events",
        &format!("ping --json --server {}", server.url),
        &format!("status --hub {}", hub.url),
        "completions bash",
    ] {
        let full = Running::start(&mut folder.script(&format!("chunkrelay {line} >/dev/full")));
        full.wait().exits(1).says("cannot write standard output");
    }
}

#[test]
fn a_file_that_is_no_database_is_a_mistake_to_mend_and_is_not_away() {
    let folder = Folder::with_input(records(1));
    folder.write("notes", "not a database\n".repeat(100));
    let ended = folder.run("run in -o out --jq . --track sqlite:notes").exits(0);
    let log = ended.says("until this is mended: file is not a database").says("mend that").stderr;
    assert!(!log.contains("away"), "{log}");
    folder.run("events --deliver out.spool --track sqlite:db").exits(0);
    assert_eq!(counts(&folder, "sqlite:db"), "1 added, 1 processed, 1 sent");
}

#[test]
fn tracking_and_pruning_touch_nothing_that_is_not_theirs() {
    let own = "{\"time\":\"2020-01-01T00:00:00Z\",\"message\":\"mine\"}\n";
    let folder = Folder::with_input(own);
    folder.run("run in --jq . --track file:in").exits(2).says("also an input");
    folder.run("run in -o out --jq . --track file:out").exits(2).says("written twice");
    folder.run("events --track file:in --prune 30").exits(2).says("give it a unit");
    folder.run("events --track file:in --prune 30d").exits(0);
    assert_eq!(folder.read("in"), own);

    let db = rusqlite::Connection::open(folder.path("db")).unwrap();
    db.execute_batch(
        "CREATE TABLE events (time, reference); INSERT INTO events VALUES ('2020', 1)",
    )
    .unwrap();
    folder.run("run in --jq . --track sqlite:db").says("no such column");
    folder.run("events --track sqlite:db --prune 30d").exits(1);
    assert_eq!(db.query_row("SELECT count(*) FROM events", [], |row| row.get::<_, i64>(0)), Ok(1));
}

#[test]
fn no_part_of_an_unescaped_password_is_printed() {
    let place = dead_url().replace("http://", "");
    for password in ["123#secret", "12/secret", "123?secret", "a@secret"] {
        let ended =
            Folder::new().run(&format!("trace 1 --track 'postgres://ann:{password}@{place}/d'"));
        assert!(ended.code != Some(0) && !ended.stderr.contains("secret"), "{}", ended.stderr);
    }
}

#[test]
fn a_finished_run_leaves_all_its_events_in_the_one_sqlite_file() {
    let folder = Folder::with_input(records(100));
    folder.run("run in --jq . --track sqlite:db").exits(0);
    assert_eq!(folder.names(), ["db", "in"]);
}
