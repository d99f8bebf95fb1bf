//! Metrics and the dashboard.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{
    Folder, HubProcess, MapChild, PROGRAM, Running, WorkerProcess, child, dead_url, installed,
    records, request, wait_until,
};

/// The value of the one sample that starts with `start`.
#[track_caller]
fn sample(url: &str, start: &str) -> f64 {
    let text = request(url, "GET /metrics", &[], "").unwrap().text;
    let found: Vec<_> =
        text.lines().filter(|line| line.starts_with(&format!("chunkrelay_{start}"))).collect();
    assert_eq!(found.len(), 1, "{start} in {text}");
    found[0].rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_run_and_its_worker_give_metrics_that_agree() {
    let folder = Folder::new();
    let url = dead_url();
    let worker = WorkerProcess::start(&folder, "--jq .");
    let line = format!(
        "run --dashboard {} --server {} {}",
        url.trim_start_matches("http://"),
        dead_url(),
        worker.url
    );
    let mut run = Running::start(folder.command(&line).stdin(Stdio::piped()));
    std::io::Write::write_all(run.child.stdin.as_mut().unwrap(), records(300).as_bytes()).unwrap();
    run.wait_for_log("the dashboard is at");
    wait_until("all are done", || sample(&url, "records_done_total ") == 300.0);
    let of_server = |name: &str, number| {
        sample(&url, &format!("server_{name}{{pool=\"run\",server=\"{number}\""))
    };
    assert_eq!(
        [of_server("up", 1), of_server("up", 2), of_server("records_total", 2)],
        [0.0, 1.0, 300.0]
    );
    assert_eq!(sample(&worker.url, "worker_records_total "), 300.0);
    assert_eq!(
        sample(&worker.url, "worker_chunk_duration_seconds_bucket{le=\"+Inf\""),
        of_server("chunk_duration_seconds_count", 2)
    );
    drop(run.child.stdin.take());
    run.wait().exits(0);
    folder.run("run --jq . --dashboard 0.0.0.0:0").exits(2).says("CHUNKRELAY_TOKEN");
}

#[test]
fn a_hub_gives_metrics_for_each_child_and_guards_them_like_the_rest() {
    let live = MapChild::new();
    let settings = live.table("a \"b\"") + &child("dead", &dead_url());
    let mut hub = HubProcess::start(&settings);
    hub.wait_for(&hub.push([json!({"id": 1}), json!({"id": 2})]), "to_be_sent finished to_be_sent");
    let of_child =
        |name| sample(&hub.url, &format!("hub_child_queued_operations{{child=\"{name}\"}}"));
    assert_eq!([of_child("a \\\"b\\\""), of_child("dead")], [0.0, 2.0]);
    assert!(hub.call("GET /", "").head.contains("default-src 'none'"));
    assert_eq!(request(&hub.url, "GET /", &["host: elsewhere.example"], "").unwrap().status, 403);

    hub.restart_with(&format!("[hub]\ntoken = 'secret'\n{settings}"));
    for path in ["/", "/metrics", "/v1/dashboard", "/v1/trace?reference=1"] {
        let reply = hub.call(&format!("GET {path}"), "");
        assert!(reply.status == 401 && !reply.text.contains("127.0.0.1"), "{path}");
    }
}

#[test]
#[ignore = "needs chromium, and Playwright in the folder SERVICES"]
fn the_dashboard_works_in_a_browser() {
    let folder = Folder::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboard.py");
    let mut command = Command::new(installed("python/bin/python"));
    Running::start(command.args([script, PROGRAM]).arg(folder.path("")).stdout(Stdio::piped()))
        .wait()
        .exits(0);
}
