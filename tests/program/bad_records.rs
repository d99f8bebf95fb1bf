//! Rejects, their file, and running them again.

use serde_json::json;

use crate::support::{Answer, Folder, Mock, records};

fn refusing(status: u16, text: &'static str) -> Mock {
    Mock::new(move |request| {
        if request.body.contains(text) {
            Answer::new(status, "not that one")
        } else {
            request.echo()
        }
    })
}

#[test]
fn a_record_that_every_server_refuses_is_rejected_alone() {
    for status in [400, 500, 507] {
        let servers = [refusing(status, ":700}"), refusing(status, ":700}")];
        let folder = Folder::with_input(format!("\n\n{}", records(1024)));
        let line = format!(
            "run in -o out --chunk-records 1024 --server {} {}",
            servers[0].url, servers[1].url
        );
        folder.run(&line).exits(3).says("out.rejects.jsonl");
        assert_eq!(folder.read("out"), records(1024).replace("{\"id\":700}\n", ""));
        let rejects = folder.json_lines("out.rejects.jsonl");
        let error = format!("HTTP {status}: not that one");
        let server = &rejects[0]["server"];
        assert_eq!(
            rejects,
            [
                json!({"input": "in", "line": 703, "error": error, "server": server, "record": "{\"id\":700}"})
            ]
        );
        assert!(servers.iter().map(|server| server.seen().len()).sum::<usize>() <= 70, "{status}");
    }
}

#[test]
fn rejects_are_replayed_to_a_new_output_and_a_clean_run_removes_them() {
    let folder = Folder::with_input(b"1\n\"two\"\n3\n\"caf\xe9\"\n");
    folder.run("run in -o out --jq '. + 1'").exits(3);
    folder.run("run --replay out.rejects.jsonl -o out --jq .").exits(2);
    folder.run("run --replay out.rejects.jsonl -o in --jq .").exits(2).says("name a new output");
    folder.run("run --replay out.rejects.jsonl -o again --exec cat").exits(0);
    assert_eq!(std::fs::read(folder.path("again")).unwrap(), b"\"two\"\n\"caf\xe9\"\n");
    folder.run("run --replay out.rejects.jsonl -o third --jq .").exits(3);
    assert_eq!(folder.json("third.rejects.jsonl")["line"], 4);
    folder.run("run in -o out --exec cat").exits(0);
    assert!(!folder.has("out.rejects.jsonl"));
}

#[test]
fn the_rejects_of_an_output_are_kept_until_that_output_is_replaced() {
    let folder = Folder::with_input("1\n\"a\"\n\"b\"\n");
    folder.run("run in -o out --jq '. + 1'").exits(3);
    let rejects = folder.read("out.rejects.jsonl");
    folder.run("run in -o out --jq '. + 2' --max-rejects 1").exits(1).says("higher limit");
    assert_eq!(folder.read("out.rejects.jsonl.older"), rejects);
    folder.run("run in -o out --jq '. + 2'").exits(3);
    assert_eq!(folder.names(), ["in", "out", "out.rejects.jsonl"]);
    folder.run("run --replay out.rejects.jsonl -o again --jq '. + 2'").exits(3);
}

#[test]
fn a_server_that_remembers_a_failure_under_its_key_gets_no_record_rejected() {
    let server = Mock::new(|request| {
        let key = &request.headers["idempotency-key"];
        if key.ends_with("-7-7") { Answer::new(500, "once, long ago") } else { request.echo() }
    });
    let ended = Folder::with_input(records(20))
        .run(&format!("run in --chunk-records 1 --server {}", server.url));
    assert_eq!(ended.exits(0).stdout, records(20));
}

#[test]
fn with_no_output_file_rejects_go_to_standard_error_or_where_they_are_told() {
    let folder = Folder::with_input("1\n{oops\n3\n");
    let ended = folder.run("run in --jq . -q").exits(3);
    assert_eq!(ended.stdout, "1\n3\n");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&ended.stderr).unwrap()["record"],
        "{oops"
    );
    assert_eq!(folder.run("run in --jq . -q --rejects bad").exits(3).stderr, "");
    assert_eq!(folder.json("bad")["line"], 2);
}

#[test]
fn a_wrong_set_up_rejects_nothing_and_max_rejects_replaces_that_guard() {
    let folder = Folder::with_input(records(20));
    let line = format!("run in -o out --server {}", refusing(500, "id").url);
    folder.run(&line).exits(1).says("not that one").says("--max-rejects");
    assert_eq!(folder.names(), ["in"]);
    folder.run(&format!("{line} --max-rejects 5")).exits(1).says("line 6 of in");
    assert_eq!((folder.has("out"), folder.json_lines("out.rejects.jsonl").len()), (false, 5));
    folder.run(&format!("{line} --max-rejects 20")).exits(3);
    assert_eq!(
        (folder.read("out"), folder.json_lines("out.rejects.jsonl").len()),
        (String::new(), 20)
    );
}

#[test]
fn a_record_that_kills_its_worker_is_caught_and_its_neighbours_are_not() {
    let folder = Folder::with_input(records(200));
    let filter = r#"chunk=$(cat); case $chunk in *:77\}*) kill -9 $PPID;; esac; echo "$chunk""#;
    folder
        .run(&format!("run in -o out --workers 2 --chunk-records 8 --exec '{filter}'"))
        .exits(3)
        .says("starting another");
    assert_eq!(folder.read("out"), records(200).replace("{\"id\":77}\n", ""));
    assert_eq!(folder.json("out.rejects.jsonl")["line"], 78);
}
