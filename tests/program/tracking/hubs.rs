//! The events of hubs.

use super::*;

fn tracked_to(backend: &str) -> String {
    format!("[tracking]\nbackend = '{backend}'\nflush_after = '20ms'\n")
}

#[test]
fn a_document_is_traced_through_every_stage_of_two_hubs_under_its_batch_tag() {
    let folder = Folder::new();
    let backend = format!("sqlite:{}", folder.path("events.db").display());
    let worker = Mock::echo();
    let leaf = MapChild::refusing(|request| {
        request.body.contains("\"bad\"").then(|| Answer::new(400, "no such thing"))
    });
    let rules = "[consolidate.types.part]\n[consolidate.types.whole]\nforward = ['leaf']\n";
    let mut lower = HubProcess::start(&(tracked_to(&backend) + &leaf.table("leaf") + rules));
    let children = child("lower", &format!("{}/v1/jobs", lower.url)) + &child("dead", &dead_url());
    let mut upper = HubProcess::start(&format!(
        "{}[transform]\nservers = ['{}']\n{children}",
        tracked_to(&backend),
        worker.url
    ));
    let job = upper.accept(
        "/v1/jobs?batch=b",
        &lines([
            json!({"id": "w", "type": "whole"}),
            json!({"id": "bad"}),
            json!({"id": "gone", "_op": "delete"}),
        ]),
    );
    upper.wait_for(&job, "to_be_sent failed to_be_sent");
    stop(&mut upper.process);
    stop(&mut lower.process);

    let at = |hub: &HubProcess, reference| {
        let source = source_at("hub", &hub.url);
        path(&folder, &format!("{backend} --batch b --source {source}"), reference)
            .replace("hub:", "")
    };
    assert_eq!(at(&upper, "w"), "added sent processed queued queued sent indexed committed");
    assert_eq!(at(&lower, "w"), "added stored aggregated queued sent indexed committed");
    assert!(at(&upper, "gone").starts_with("deleted queued"));
    let words = upper.folder.run("trace bad -c hub.toml").exits(0).stdout;
    assert!(
        words.contains("no further than queued (dead)")
            && words.contains("it was rejected (leaf, HTTP 400: no such thing)"),
        "{words}"
    );
}

#[test]
fn a_part_that_is_only_stored_is_not_missing_and_its_delete_is_told_as_one() {
    let leaf = MapChild::new();
    let rules = "[consolidate.types.part]\n[consolidate.types.whole]\nforward = ['leaf']\n";
    let mut hub =
        HubProcess::start(&(tracked_to("sqlite:events.db") + &leaf.table("leaf") + rules));
    hub.settle(
        [json!({"id": "p", "type": "part"}), json!({"id": "w", "type": "whole"})],
        "finished",
    );
    hub.settle([json!({"id": "p", "_op": "delete"})], "finished");
    stop(&mut hub.process);
    assert_eq!(hub.folder.run("events -c hub.toml --missing committed").exits(0).stdout, "");
    let words = hub.folder.run("trace p -c hub.toml").exits(0).stdout;
    assert!(words.ends_with("its delete was stored (not forwarded)\n"), "{words}");
}

#[test]
fn a_hub_that_is_killed_again_and_again_loses_and_doubles_no_event() {
    for backend in LOCAL_BACKENDS {
        let child = MapChild::new();
        let mut random = fastrand::Rng::with_seed(1);
        let mut hub = HubProcess::start(&(tracked_to(backend) + &child.table("a")));
        for round in 0..20 {
            hub.push((0..300).map(|id| json!({"id": format!("{round}-{id}")})));
            sleep_ms(random.u64(..60));
            hub.restart();
        }
        hub.sync();
        stop(&mut hub.process);
        let counts = counts(&hub.folder, backend);
        assert!(
            counts.starts_with("6000 added, 6000 committed, 6000 indexed, 6000 queued, "),
            "{counts}"
        );
        assert_eq!(std::fs::read_dir(hub.folder.path("hub-data/payloads")).unwrap().count(), 0);
    }
}

#[test]
fn a_hub_with_a_full_spool_refuses_pushes_until_the_spool_is_cleared() {
    let child = MapChild::new();
    let mut hub = HubProcess::start(&format!(
        "{}spool_limit = '1kB'\n{}",
        tracked_to("file:later/events"),
        child.table("a")
    ));
    hub.settle((0..500).map(|id| json!({ "id": id })), "finished");
    wait_until("pushes are refused", || {
        hub.call("POST /v1/jobs", "{\"id\":1}").text.contains("spool is full")
    });
    // A segment takes up room a moment before the hub lets go of its own notes of those events.
    wait_until("only the spool has the first job's adds", || {
        let database = rusqlite::Connection::open(hub.folder.path("hub-data/hub.db")).unwrap();
        let mut notes =
            database.prepare("SELECT 1 FROM trail WHERE job = 1 AND event = 'added'").unwrap();
        !notes.exists([]).unwrap()
    });
    hub.kill();
    std::fs::remove_dir_all(hub.folder.path("hub-data/spool")).unwrap();
    std::fs::create_dir(hub.folder.path("later")).unwrap();
    hub.restart();
    wait_until("pushes are taken", || hub.call("POST /v1/jobs", "{\"id\":\"new\"}").status == 202);
    hub.sync();
    stop(&mut hub.process);
    assert_eq!(
        path(&hub.folder, "file:later/events", "new"),
        "hub:added hub:queued hub:sent hub:indexed hub:committed"
    );
    assert!(json_lines(&hub.folder, "events -c hub.toml --event added").len() < 500);
}
