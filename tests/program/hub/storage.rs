//! Stored state that is torn, damaged, too new or out of room.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use serde_json::json;

use super::{numbered, rejects_in};
use crate::support::{HubProcess, MapChild, Running, child, dead_url, lines};

fn overwrite(hub: &HubProcess, name: &str, place: impl Fn(u64) -> u64, bytes: &[u8]) {
    let file = fs::File::options().write(true).open(hub.folder.path(name)).unwrap();
    file.write_all_at(bytes, place(file.metadata().unwrap().len())).unwrap();
}

fn waiting_hub() -> (HubProcess, String) {
    let url = dead_url();
    (HubProcess::start(&child("late", &url)), url)
}

#[test]
fn a_torn_tail_heals_and_a_payload_that_no_job_owns_is_removed() {
    let (mut hub, url) = waiting_hub();
    let id = hub.push(numbered(0..10_000));
    hub.kill();
    overwrite(&hub, "hub-data/hub.db-wal", |length| length, &[0x5a; 3000]);
    hub.folder.write("hub-data/payloads/77.jsonl", "{\"id\": \"never acknowledged\"");
    let child = MapChild::at(&url, |_| None);
    hub.restart();
    hub.ends(&id, "finished");
    assert_eq!(
        (child.shelf.documents().len(), hub.folder.has("hub-data/payloads/77.jsonl")),
        (10_000, false)
    );
    for private in ["hub-data", "hub-data/hub.db", "hub-data/hub.db-wal", "hub-data/payloads"] {
        assert_eq!(
            fs::metadata(hub.folder.path(private)).unwrap().permissions().mode() & 0o077,
            0,
            "{private}"
        );
    }
}

#[test]
fn a_zeroed_block_in_a_payload_is_named_and_holds_up_nothing_else() {
    let (mut hub, url) = waiting_hub();
    let damaged = hub.push(numbered(0..10_000));
    let sound = hub.push(numbered([1]));
    hub.wait_for(&sound, "to_be_sent to_be_sent");
    hub.kill();
    overwrite(&hub, "hub-data/payloads/1.jsonl", |length| length / 2, &[0; 4096]);
    let child = MapChild::at(&url, |_| None);
    hub.restart();
    assert!(
        rejects_in(&hub.ends(&damaged, "failed")["children"][0])[0].contains("1.jsonl is damaged")
    );
    hub.ends(&sound, "finished");
    assert_eq!(hub.act(&damaged, "retry")["status"], "failed");
    assert_eq!(child.shelf.references(), ["1"]);
}

#[test]
fn a_zeroed_block_in_the_log_names_the_jobs_that_it_has_lost() {
    let (mut hub, _) = waiting_hub();
    let mut last = String::new();
    // An idle hub empties its log, which a stalled machine could bring about here.
    while fs::metadata(hub.folder.path("hub-data/hub.db-wal")).unwrap().len() < 2 << 20 {
        last = hub.push(numbered([1]));
    }
    hub.kill();
    overwrite(&hub, "hub-data/hub.db-wal", |length| length / 2, &[0; 8192]);
    hub.restart();
    hub.process.wait_for_log(&format!("to {} are lost", last.split('-').nth(1).unwrap()));
    (0..3).for_each(|id| drop(hub.push(numbered([id]))));
    hub.call(&format!("GET /v1/jobs/{last}"), "").json(404);
}

#[test]
fn a_damaged_or_newer_database_is_named_and_left_as_it_is() {
    let (mut hub, _) = waiting_hub();
    hub.push(numbered(0..5000));
    hub.kill();
    let path = hub.folder.path("hub-data/hub.db");
    let set_version = |version| {
        rusqlite::Connection::open(&path)
            .unwrap()
            .pragma_update(None, "user_version", version)
            .unwrap()
    };
    set_version(99);
    hub.refuses_to_start(2).says("has version 99");
    set_version(1);
    overwrite(&hub, "hub-data/hub.db", |_| 5 * 4096, &[0; 4096]);
    let before = fs::read(&path).unwrap();
    hub.refuses_to_start(1).says("hub.db in the data folder is damaged");
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn a_full_disk_answers_503_and_loses_nothing() {
    let (mut hub, url) = waiting_hub();
    hub.kill();
    let script = format!(
        "ulimit -f 2000; exec chunkrelay serve -c hub.toml --listen {}",
        hub.url.trim_start_matches("http://")
    );
    hub.process = Running::start(&mut hub.folder.script(&script));
    hub.process.wait_for_log("listening");
    let push = |id: usize, bytes: usize| {
        hub.call("POST /v1/jobs", lines([json!({"id": id, "text": "x".repeat(bytes)})]))
    };
    assert!(push(0, 3 << 20).json(503)["error"].as_str().unwrap().contains("disk is full"));
    let answers: Vec<_> = (1..100).map(|id| (id, push(id, 50_000).status)).collect();
    assert!(
        answers.iter().all(|(_, status)| [202, 503].contains(status)) && answers[98].1 == 503,
        "{answers:?}"
    );
    let child = MapChild::at(&url, |_| None);
    hub.restart();
    hub.sync();
    let mut accepted: Vec<_> =
        answers.iter().filter(|(_, status)| *status == 202).map(|(id, _)| id.to_string()).collect();
    accepted.sort();
    assert!(!accepted.is_empty());
    assert_eq!(child.shelf.references(), accepted);
}
