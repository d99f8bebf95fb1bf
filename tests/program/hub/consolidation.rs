//! Consolidation under fixed rules: what a change sends, when, and what it costs if a filter fails.

use serde_json::{Value, json};

use super::music::{MUSIC, PATIENT, album, arrivals, artist, chinook, hub_and_child, track};
use super::{assert_rejects, delete, rounds, update};
use crate::support::{
    Answer, Dial, HubProcess, MapChild, Service, child, dead_url, lines, reference_of, sleep_ms,
    wait_until,
};

#[test]
fn parts_arrive_in_any_order_and_only_what_has_changed_is_sent() {
    let (hub, child) = hub_and_child(&(PATIENT.to_owned() + MUSIC));
    hub.push([track("t2", "a1"), track("t10", "a1")]);
    hub.push([album("a1", "r1"), album("a2", "r2")]);
    hub.settle([artist("r1", "Ada")], "finished");
    assert_eq!(
        child.shelf.documents()["a1"],
        json!({"id": "a1", "title": "a1", "artist": "Ada", "tracks": ["t10", "t2"], "genres": []})
    );
    assert_eq!(child.shelf.take_log().len(), 2);
    let changes = [
        (update("r1", "born", 1950), ""),
        (album("a1", "r1"), ""),
        (update("r1", "name", "Bea"), "+a1"),
        (update("t2", "album_id", "a2"), "+a1 +a2"),
        (delete("r1"), "+a1"),
        (delete("a2"), "-a2"),
        (delete("t2"), ""),
    ];
    for (change, expected) in changes {
        hub.settle([change.clone()], "finished");
        assert_eq!(arrivals(&child), expected, "{change}");
    }
}

#[test]
fn work_goes_ahead_by_count_or_by_time_and_not_before() {
    let conditions = "[consolidate]
        commit = { documents = 2, after = '1h' }
        aggregate = { documents = 4, after = '1h' }
    ";
    let (mut hub, child) = hub_and_child(&(conditions.to_owned() + MUSIC));
    let is_stored = |hub: &HubProcess, id| {
        hub.call(&format!("GET /v1/inspect?reference={id}"), "").status == 200
    };
    let first = hub.push([album("a1", "r")]);
    sleep_ms(200);
    assert!(!is_stored(&hub, "a1"));
    hub.push([album("a2", "r")]);
    wait_until("both are stored", || is_stored(&hub, "a1"));
    hub.restart();
    sleep_ms(200);
    assert_eq!(
        (hub.statuses(&first).as_str(), arrivals(&child).as_str()),
        ("initializing initializing", "")
    );
    hub.push([album("a3", "r"), album("a4", "r")]);
    hub.ends(&first, "finished");
    hub.restart_with(&format!(
        "{}[consolidate]\ncommit.after = '20ms'\naggregate.after = '20ms'\n{MUSIC}",
        child.table("east")
    ));
    hub.ends(&hub.push([artist("r", "Ada")]), "finished");
    assert!(child.shelf.documents().values().map(|album| &album["artist"]).eq(["Ada"; 4]));
}

#[test]
fn other_connectors_and_types_go_straight_to_routing() {
    let (hub, child) = hub_and_child(&format!("{PATIENT}connectors = ['catalog']\n{MUSIC}"));
    let review = json!({"id": "v1", "type": "review"});
    hub.ends(&hub.push([track("t1", "a1")]), "finished");
    for operation in [review, update("v1", "stars", 5), delete("v1")] {
        hub.ends(&hub.accept("/v1/jobs?connector=catalog", &lines([operation])), "finished");
    }
    hub.folder.write("in", lines([track("t2", "a1"), album("a1", "r1")]));
    hub.run("push in --connector catalog --sync").exits(0);
    assert_eq!(
        (arrivals(&child).as_str(), &child.shelf.documents()["a1"]["tracks"]),
        ("+t1 +v1 +v1 -v1 +a1", &json!(["t2"]))
    );
}

#[test]
fn an_add_and_then_a_delete_go_out_as_both_through_two_tiers() {
    let pass_on = |target| {
        format!(
            "{PATIENT}[consolidate.types.album]\naggregate = '.tiers += 1'\nforward = ['{target}']"
        )
    };
    let (lower, leaf) = hub_and_child(&pass_on("east"));
    let upper =
        HubProcess::start(&(child("lower", &format!("{}/v1/jobs", lower.url)) + &pass_on("lower")));
    upper.settle([album("a1", "r"), delete("a1")], "finished");
    let log = leaf.shelf.take_log();
    assert_eq!((log.len(), &log[0]["tiers"], &log[1]), (2, &json!(2), &delete("a1")));
    upper.settle([album("a1", "r"), delete("a1"), album("a1", "s")], "finished");
    assert_eq!(
        (arrivals(&leaf).as_str(), &leaf.shelf.documents()["a1"]["artist_id"]),
        ("+a1 -a1 +a1", &json!("s"))
    );
}

#[test]
fn a_leaf_that_moves_three_levels_down_changes_both_roots() {
    let (hub, child) = hub_and_child(
        "[consolidate.types.part]
        links.parent = 'in'
        [consolidate.types.root]
        forward = ['east']
        gather.leaves = ['<-part.parent', '<-part.parent', '<-part.parent']
        aggregate = '{leaves: [.leaves[].id]}'",
    );
    let part = |id: &str, parent: &str| json!({"id": id, "type": "part", "in": parent});
    let tree = |root: &str| {
        [
            json!({"id": root, "type": "root"}),
            part(&root.repeat(2), root),
            part(&root.repeat(3), &root.repeat(2)),
        ]
    };
    hub.settle(["x", "y", "z"].into_iter().flat_map(tree).chain([part("leaf", "xxx")]), "finished");
    child.shelf.take_log();
    hub.settle([update("leaf", "in", "yyy")], "finished");
    assert_eq!(
        child.shelf.take_log(),
        [json!({"id": "x", "leaves": []}), json!({"id": "y", "leaves": ["leaf"]})]
    );
}

#[test]
fn a_change_to_a_neighbour_of_very_many_is_paged_and_starves_no_other() {
    let count = rounds("HUB_FAN_OUT", 30_000) as usize;
    let is_slow = Dial::new(false);
    let own = is_slow.clone();
    let child = MapChild::refusing(move |_| {
        sleep_ms(if own.get() { 20 } else { 0 });
        None
    });
    let rules = "concurrency = 1
        [consolidate]
        commit.after = 0
        aggregate.after = 0
        [consolidate.types.artist]
        [consolidate.types.album]
        links.artist = 'artist_id'
        gather.artist = ['->artist']
        aggregate = '{id, by: .artist[0].name}'
        forward = ['east']";
    let hub = HubProcess::start(&(child.table("east") + rules));
    hub.settle(
        (0..count).map(|id| album(&id.to_string(), "all")).chain([artist("all", "Various")]),
        "finished",
    );
    assert_eq!(child.shelf.take_log().len(), count);
    hub.settle([update("all", "unused", true)], "finished");
    assert_eq!(arrivals(&child), "");

    is_slow.set(true);
    let requests = child.mock.seen().len();
    let large = hub.push([update("all", "name", "Many")]);
    wait_until("it is under way", || child.mock.requests_seen() > requests);
    hub.ends(&hub.push([album("small", "nobody")]), "finished");
    is_slow.set(false);
    hub.ends(&large, "finished");
    let log = child.shelf.take_log();
    assert!(
        log.len() == count + 1
            && log.iter().position(|album| album["id"] == "small").unwrap() < count / 2
    );
    assert!(child.mock.seen().iter().all(|request| request.records() <= 1000));
}

#[test]
fn a_filter_that_fails_on_one_document_rejects_that_one_and_nothing_else() {
    let (hub, child) =
        hub_and_child(&MUSIC.replace("{id, title,", "{id, title: (.title | ascii_upcase),"));
    let innocent = hub.push([album("a1", "r"), track("t1", "a1")]);
    let flawed = [
        json!({"id": "t1", "type": "track", "ms": "long"}),
        json!({"id": "t3", "type": "track", "ms": 1, "album_id": {"id": 1}}),
        artist("a1", "Ada"),
        json!({"id": "a1", "type": "unlisted"}),
        update("a1", "type", "artist"),
        update("t9", "name", "x"),
        json!({"id": "a2", "type": "album", "title": 7}),
        album("a3", "r"),
    ];
    let expected = [
        ("t1", "transform of `track` fails"),
        ("t3", "`album_id`"),
        ("a1", "prefix"),
        ("a1", "prefix"),
        ("a1", "prefix"),
        ("t9", "does not have"),
        ("a2", "aggregate of `album`"),
    ];
    assert_rejects(&hub.settle(flawed, "failed"), &expected);
    hub.ends(&innocent, "finished");
    assert_eq!(
        (child.shelf.references(), &child.shelf.documents()["a1"]["tracks"]),
        (vec!["a1".into(), "a3".into()], &json!(["t1"]))
    );
}

#[test]
fn an_update_is_merged_into_the_raw_document_and_an_empty_aggregate_withdraws() {
    let (hub, child) = hub_and_child(
        "[consolidate.types.item]
        transform = '.n *= 2 | .action = $action'
        aggregate = 'select(.hidden | not)'
        forward = ['east']",
    );
    let after = |operation| {
        hub.settle([operation], "finished");
        child.shelf.take_log()
    };
    assert_eq!(
        after(json!({"id": 1, "type": "item", "n": 2})),
        [json!({"id": 1, "type": "item", "n": 4, "action": "add"})]
    );
    assert_eq!(
        after(update("1", "m", 0)),
        [json!({"id": 1, "type": "item", "n": 4, "m": 0, "action": "update"})]
    );
    assert_eq!(after(update("1", "hidden", true)), [delete(1)]);
    assert!(after(delete(1)).is_empty());
}

#[test]
fn a_job_waits_for_its_effects_which_cancel_does_not_drop_and_one_that_failed_is_sent_again() {
    let url = dead_url();
    let hub = HubProcess::start(&format!(
        "{}[consolidate]\ncommit.after = 0\naggregate.after = 0\n{MUSIC}",
        child("east", &url)
    ));
    let [first, unchanged] = [2, 1].map(|count| {
        let id = hub.push([album("a1", "r"), album("a2", "r")].into_iter().take(count));
        hub.wait_for(&id, "to_be_sent to_be_sent");
        id
    });
    assert_eq!(hub.act(&first, "cancel")["status"], "to_be_sent");
    let refuses = Dial::new(true);
    let own = refuses.clone();
    let child = MapChild::at(&url, move |request| {
        (own.get() && request.body.contains("a2")).then(|| Answer::new(400, "no"))
    });
    assert_rejects(&hub.ends(&first, "failed")["children"][0], &[("a2", "no")]);
    hub.ends(&unchanged, "finished");
    refuses.set(false);
    child.shelf.take_log();
    hub.settle([album("a1", "r"), album("a2", "r")], "finished");
    assert_eq!(arrivals(&child), "+a2");
}

#[test]
fn a_filter_that_never_ends_or_recurses_too_deeply_costs_only_its_document() {
    let rules = "[consolidate.types.item]
        forward = ['east']
        aggregate = 'def deep: if . <= 0 then 0 else 1 + (. - 1 | deep) end; \
            {deep: (.deep // 0 | deep), long: (try last(range(.long // 1)) catch 1)}'";
    let (hub, child) = hub_and_child(rules);
    let item = |id: &str, field: &str, size: i64| json!({"id": id, "type": "item", field: size});
    let job = hub.settle(
        [item("a", "deep", 10_000_000), item("b", "deep", 100), item("c", "long", i64::MAX)],
        "failed",
    );
    assert_rejects(&job, &[("a", "recurses too deeply"), ("c", "does not end")]);
    assert_eq!(arrivals(&child), "+b");
    assert!(hub.run("inspect a").exits(0).stdout.contains("recurses too deeply"));
}

#[test]
fn jobs_that_change_one_busy_neighbour_all_wait_for_one_round_of_aggregates() {
    let (hub, child) = hub_and_child(&(PATIENT.to_owned() + MUSIC));
    hub.settle(
        (0..2500).map(|id| album(&id.to_string(), "r")).chain([artist("r", "0")]),
        "finished",
    );
    child.shelf.take_log();
    let jobs = ["1", "2", "3"].map(|name| hub.push([update("r", "name", name)]));
    hub.accept("/v1/sync", "");
    assert_eq!(hub.ends(&jobs[0], "finished")["children"][0]["documents"], 2500);
    assert!(child.shelf.take_log().iter().map(|album| &album["artist"]).eq(["3"; 2500]));
}

#[test]
fn inspect_shows_a_document_its_links_its_aggregate_and_what_it_touches() {
    let (hub, _child) = hub_and_child(MUSIC);
    hub.settle(
        [album("a/1", "r"), album("a2", "gone"), artist("r", "Ada"), track("t1", "a/1")],
        "finished",
    );
    let inspect = |reference| {
        serde_json::from_str::<Value>(
            &hub.run(&format!("inspect {reference} --json")).exits(0).stdout,
        )
        .unwrap()
    };
    let album = inspect("a/1");
    let track = inspect("t1");
    assert_eq!(
        album["links"],
        json!([{"link": "album.artist", "reference": "r", "dangling": false}])
    );
    assert_eq!(
        (&album["linked_from"][0]["reference"], &album["aggregate"]["artist"]),
        (&json!("t1"), &json!("Ada"))
    );
    assert_eq!(
        (&track["document"]["seconds"], &track["raw"]["seconds"], &track["touches"]),
        (&json!(61), &Value::Null, &json!(["a/1"]))
    );
    assert!(
        hub.run("inspect a2").exits(0).stdout.contains("gone (album.artist), which is not stored")
    );
    hub.run("inspect gone").exits(2).says("no document `gone`");
}

#[test]
#[ignore = "needs Meilisearch in the folder SERVICES, and the data in CHINOOK"]
fn chinook_in_any_order_ends_as_347_albums_and_renaming_an_artist_resends_only_theirs() {
    let meili = Service::start("meilisearch");
    let mut documents = chinook();
    fastrand::Rng::with_seed(1).shuffle(&mut documents);
    let hub = HubProcess::start(&format!(
        "{}kind = 'meilisearch'\nindex = 'albums'\n{MUSIC}",
        child("east", &meili.url)
    ));
    documents.chunks(500).for_each(|part| drop(hub.push(part.to_vec())));
    hub.sync();
    let albums = || {
        meili.ask("GET /indexes/albums/documents?limit=1000", &Value::Null)["results"]
            .as_array()
            .unwrap()
            .clone()
    };
    let tracks = albums().into_iter().map(|album| album["tracks"].as_array().unwrap().len());
    assert_eq!((albums().len(), tracks.sum::<usize>()), (347, 3503));

    let band = reference_of(
        documents.iter().find(|it| it["type"] == "artist" && it["name"] == "Led Zeppelin").unwrap(),
    );
    let theirs = documents.iter().filter(|it| it["artist_id"] == band).count();
    let received = || {
        let tasks = meili.ask("GET /tasks?limit=1000", &Value::Null);
        tasks["results"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|task| task["details"]["receivedDocuments"].as_u64())
            .sum::<u64>() as usize
    };
    let before = received();
    hub.settle([update(&band, "name", "Lead Balloon")], "finished");
    assert_eq!((theirs, received() - before), (14, 14));
    assert_eq!(albums().iter().filter(|album| album["artist"] == "Lead Balloon").count(), 14);
}
