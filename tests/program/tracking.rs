//! Events from runs, workers and hubs, in each back end, and the commands that read them.

mod hubs;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Answer, Dial, Folder, HubProcess, MapChild, Mock, Running, Service, WorkerProcess, child,
    dead_url, installed, lines, records, sleep_ms, wait_until,
};

const LOCAL_BACKENDS: [&str; 2] = ["file:events.jsonl", "sqlite:events.db"];

fn json_lines(folder: &Folder, line: &str) -> Vec<Value> {
    folder
        .run(&format!("{line} --json"))
        .exits(0)
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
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
        format!(
            "{}:{}",
            event["source"].as_str().unwrap().split('_').next().unwrap(),
            event["event"].as_str().unwrap()
        )
    };
    json_lines(folder, &format!("trace '{reference}' --track {backend}"))[0]["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(step)
        .collect::<Vec<_>>()
        .join(" ")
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

        let source =
            format!("worker_{}", worker.url.trim_start_matches("http://").replace(':', "_"));
        assert!(
            !json_lines(
                &folder,
                &format!(
                    "events --track {backend} --batch monday --source {source} --event processed"
                )
            )
            .is_empty()
        );
        assert!(
            json_lines(&folder, &format!("events --track {backend} --batch tuesday")).is_empty()
        );
        let missing = json_lines(
            &folder,
            &format!("events --track {backend} --batch monday --missing processed"),
        );
        assert!(
            missing
                .iter()
                .map(|event| [&event["reference"], &event["event"]])
                .eq([["7", "rejected"]]),
            "{missing:?}"
        );
        let summary =
            &json_lines(&folder, &format!("events --track {backend} --batch monday --summary"))[0]
                ["sources"][0];
        assert_eq!(
            summary["documents"],
            json!({"added": 3, "sent": 3, "retried": 1, "processed": 2, "rejected": 1})
        );
        assert!(summary["documents_per_second"].as_f64() > Some(0.0));
        assert!(
            folder
                .run(&format!("events --track {backend} --summary"))
                .exits(0)
                .stdout
                .contains("documents/s")
        );
        assert!(
            !folder.names().iter().any(|name| name.ends_with(".spool")),
            "{:?}",
            folder.names()
        );
    }
}

#[test]
fn odd_references_stay_as_they_are_and_old_events_are_pruned() {
    for backend in LOCAL_BACKENDS {
        let (folder, server) = (
            Folder::with_input(lines(odd_references().map(|id| json!({ "id": id })))),
            Mock::echo(),
        );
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
        let (folder, server) = (Folder::with_input(records(500)), Mock::echo());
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
        let (lock, last) = (folder.read("out.spool/lock"), &segments[segments.len() - 2]);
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
    let (folder, server) = (Folder::with_input(records(150_000)), Mock::echo());
    let line = |name: &str| {
        format!(
            "run in -o {name}.out --track sqlite:{name}/events --spool-dir spool --spool-limit 100kB --memory 1MiB --server {}",
            server.url
        )
    };
    let documents = |name: &str| {
        json_lines(&folder, &format!("events --track sqlite:{name}/events --summary"))[0]["sources"]
            [0]["documents"]
            .clone()
    };
    let waiting = folder.start(&line("wait"));
    waiting.wait_for_log("new work waits");
    folder.run(&line("other")).exits(2).says("in use by another component");
    sleep_ms(300);
    assert!(server.records_seen() < 150_000);
    std::fs::create_dir(folder.path("wait")).unwrap();
    waiting.wait().exits(0);
    assert_eq!(documents("wait"), json!({"added": 150_000, "sent": 150_000, "processed": 150_000}));

    folder.run(&(line("drop") + " --when-full discard")).exits(0).says("events are discarded");
    std::fs::create_dir(folder.path("drop")).unwrap();
    folder.run("events --deliver spool --track sqlite:drop/events").exits(0).says("were discarded");
    let all =
        json_lines(&folder, "events --track sqlite:drop/events --summary")[0]["sources"].clone();
    let counted = all
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|source| source["documents"].as_object().unwrap().values());
    assert_eq!(counted.map(|count| count.as_u64().unwrap()).sum::<u64>(), 450_000, "{all}");
}

fn tracked_to(backend: &str) -> String {
    format!("[tracking]\nbackend = '{backend}'\nflush_after = '20ms'\n")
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
        .says("postgres://user@127.0.0.1");
    assert!(!ended.stderr.contains("hunter2") && !folder.has("none.db"));
}

#[test]
#[ignore = "needs PostgreSQL in the folder SERVICES"]
fn postgresql_is_stopped_and_restarted_in_the_middle_of_two_runs_and_has_every_event_once() {
    let (mut database, is_held) = (Service::start("postgresql"), Dial::new(true));
    let folder = Folder::with_input(
        lines(odd_references().map(|id| json!({ "id": id }))) + &records(40_000),
    );
    let (backend, own) =
        (format!("postgres://postgres@127.0.0.1:{}/postgres", database.port()), is_held.clone());
    let server = Mock::new(move |request| request.echo().after_ms(if own.get() { 150 } else { 0 }));
    let sql = |query: &str| {
        let ended = Running::start(
            Command::new(installed("postgresql/bin/psql"))
                .args([&backend, "-Atc", query])
                .stdout(Stdio::piped()),
        )
        .wait();
        ended.stdout.trim().to_owned()
    };
    let flags = format!(
        "--track {backend} --flush-after 50ms --chunk-records 100 --concurrency 1 --no-hedge --server {}",
        server.url
    );
    let runs = ["one", "two"]
        .map(|name| folder.start(&format!("run in -o {name} --batch {name} {flags}")));
    wait_until("both have stored events", || {
        sql("SELECT count(DISTINCT batch) FROM events WHERE event = 'processed'") == "2"
    });
    database.crash();
    runs.iter().for_each(|run| run.wait_for_log("is away"));
    database.revive();
    is_held.set(false);
    runs.into_iter().for_each(|run| drop(run.wait().exits(0).says("is back")));

    let per_stage =
        sql("SELECT count(*), count(DISTINCT reference) FROM events GROUP BY batch, event");
    assert_eq!(per_stage, ["40006|40006"; 6].join("\n"));
    assert_eq!(
        sql(
            "SELECT count(*) FROM events WHERE reference IN ('nul\u{2400}inside', 'чайник 电池 🔋', '\\.')"
        ),
        "18"
    );
    for reference in odd_references().iter().filter(|reference| !reference.contains('\0')) {
        let trace = Running::start(
            folder.command(&format!("trace --json --batch one --track {backend}")).arg(reference),
        )
        .wait()
        .exits(0);
        assert_eq!(
            serde_json::from_str::<Value>(&trace.stdout).unwrap()["events"]
                .as_array()
                .unwrap()
                .len(),
            3
        );
    }
    let page = include_str!("../../docs/tracking.md");
    for query in page
        .split("```sql\n")
        .skip(1)
        .flat_map(|block| block.split("```").next().unwrap().split_terminator(";\n"))
    {
        Running::start(
            Command::new(installed("postgresql/bin/psql"))
                .args([&backend, "-c", query])
                .stdout(Stdio::piped()),
        )
        .wait()
        .exits(0);
    }
    assert_eq!(
        json_lines(&folder, &format!("events --track {backend} --prune 0s"))[0]["pruned"],
        240_036
    );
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
    let summary = &json_lines(&folder, "events --track file:events --summary")[0]["sources"][2];
    assert_eq!(
        (&summary["source"], &summary["documents"]),
        (&json!("hub_a_1 > west"), &json!({"queued": 1}))
    );
    folder
        .run("events --track file:events --batch typo --missing committed")
        .exits(2)
        .says("none matches");
    let full =
        Running::start(&mut folder.script("chunkrelay events --track file:events >/dev/full"));
    full.wait().exits(1).says("cannot write");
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
