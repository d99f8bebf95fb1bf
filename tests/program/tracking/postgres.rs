//! Events in a real PostgreSQL.

use std::process::{Command, Stdio};

use super::*;
use crate::support::{Dial, Ended, Service, installed};

fn psql(backend: &str, query: &str) -> Ended {
    let mut command = Command::new(installed("postgresql/bin/psql"));
    Running::start(command.args([backend, "-Atc", query]).stdout(Stdio::piped())).wait()
}

#[test]
#[ignore = "needs PostgreSQL in the folder SERVICES"]
fn an_unknown_user_is_a_mistake_to_mend_and_is_not_away() {
    let database = Service::start("postgresql");
    let backend = |user| format!("postgres://{user}@127.0.0.1:{}/postgres", database.port());
    wait_until("it answers", || psql(&backend("postgres"), "SELECT 1").code == Some(0));
    let folder = Folder::with_input(records(1));
    let ended = folder.run(&format!("run in -o out --jq . --track {}", backend("nobody")));
    let log = ended.exits(0).says("until this is mended").says("mend that").stderr;
    assert!(!log.contains("away"), "{log}");
}

#[test]
#[ignore = "needs PostgreSQL in the folder SERVICES"]
fn postgresql_is_stopped_and_restarted_in_the_middle_of_two_runs_and_has_every_event_once() {
    let mut database = Service::start("postgresql");
    let is_held = Dial::new(true);
    let folder = Folder::with_input(
        lines(odd_references().map(|id| json!({ "id": id }))) + &records(40_000),
    );
    let backend = format!("postgres://postgres@127.0.0.1:{}/postgres", database.port());
    let own = is_held.clone();
    let server = Mock::new(move |request| request.echo().after_ms(if own.get() { 150 } else { 0 }));
    let sql = |query: &str| psql(&backend, query).stdout.trim().to_owned();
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
        let mut command = folder.command(&format!("trace --json --batch one --track {backend}"));
        let printed = Running::start(command.arg(reference)).wait().exits(0).stdout;
        let trace: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(trace["events"].as_array().unwrap().len(), 3);
    }
    for block in include_str!("../../../docs/tracking.md").split("```sql\n").skip(1) {
        for query in block.split("```").next().unwrap().split_terminator(";\n") {
            psql(&backend, query).exits(0);
        }
    }
    assert_eq!(
        json_lines(&folder, &format!("events --track {backend} --prune 0s"))[0]["pruned"],
        240_036
    );
}
