//! Which child gets what.

use serde_json::{Value, json};

use super::{assert_rejects, delete, numbered};
use crate::support::{Answer, Dial, HubProcess, MapChild, Mock, child, dead_url, reference_of};

const NAMES: [&str; 4] = ["east", "west", "north", "south"];

fn settings(distribute: &str, children: &[MapChild]) -> String {
    let tables: String =
        children.iter().zip(NAMES).map(|(child, name)| child.table(name)).collect();
    format!("[distribute]\n{distribute}\n{tables}")
}

fn children<const N: usize>() -> [MapChild; N] {
    [(); N].map(|()| MapChild::new())
}

/// For each of the references `0..count`, the first letter of each child that holds it.
fn places(children: &[MapChild], count: usize) -> Vec<String> {
    let held: Vec<_> = children.iter().map(|child| child.shelf.documents()).collect();
    let place = |id: usize| {
        held.iter()
            .zip(NAMES)
            .filter(|(held, _)| held.contains_key(&id.to_string()))
            .map(|(_, name)| &name[..1])
            .collect()
    };
    (0..count).map(place).collect()
}

#[test]
fn the_hash_of_a_thousand_references_is_pinned_and_a_new_child_takes_only_its_share() {
    let children = children::<4>();
    let distribute = "mode = 'hash'\nsalt = 'pinned'";
    let mut hub = HubProcess::start(&settings(distribute, &children[..3]));
    hub.settle(numbered(0..1000), "finished");
    let before = places(&children, 1000);
    // Made from the rule in docs/hub.md, with the reference implementation of XXH3.
    assert_eq!(before.concat(), include_str!("pinned_places.txt").replace('\n', ""));
    assert!(hub.overview()["skew"].as_f64().unwrap() < 1.1);

    hub.restart_with(&settings(distribute, &children));
    hub.settle((0..1000).map(|id| json!({"id": id, "_op": "update", "n": 1})), "finished");
    assert_eq!(places(&children, 1000), before, "updates go to the holder");
    hub.settle((0..1000).map(|id| json!({ "id": id.to_string() })), "finished");
    let moved: Vec<_> = places(&children, 1000)
        .into_iter()
        .zip(before)
        .filter(|(now, before)| now != before)
        .collect();
    assert!(
        (200..300).contains(&moved.len()) && moved.iter().all(|(now, _)| now == "s"),
        "{moved:?}"
    );
    assert_eq!(hub.overview()["children"][3]["documents"], moved.len());
}

#[test]
fn hubs_are_salted_apart_so_that_tiers_stay_balanced() {
    let salts = [(); 2].map(|()| {
        let mut hub = HubProcess::start(&settings("mode = 'hash'", &children::<1>()));
        let salt = hub.overview()["salt"].clone();
        hub.restart();
        assert_eq!(hub.overview()["salt"], salt);
        salt
    });
    assert_ne!(salts[0], salts[1]);
}

#[test]
fn round_robin_is_even_and_keeps_a_known_reference_where_it_is() {
    let children = children::<3>();
    let mut hub = HubProcess::start(&settings("mode = 'round-robin'", &children));
    hub.settle(numbered([0, 1, 1, 0]), "finished");
    hub.restart();
    hub.settle(numbered([2, 3, 0, 4, 5]).into_iter().chain([delete("4")]), "finished");
    assert_eq!(places(&children, 6), ["e", "w", "n", "e", "", "n"]);

    children.iter().for_each(|child| drop(child.shelf.take_log()));
    let job = hub.settle(
        [
            delete("unseen"),
            json!({"id": "new", "_op": "update"}),
            json!({"id": 4, "_op": "update"}),
        ],
        "failed",
    );
    assert_rejects(&job, &[("new", "has not seen"), ("4", "has been deleted")]);
    assert!(children.iter().all(|child| child.shelf.take_log() == [delete("unseen")]));
}

#[test]
fn documents_with_equal_fields_stay_together_and_an_update_cannot_part_them() {
    let children = children::<3>();
    let hub = HubProcess::start(&settings(
        "mode = 'hash'\nfields = ['maker.name', 'year']\nsalt = 's'",
        &children,
    ));
    hub.settle(
        (0..60).map(|id| json!({"id": id, "maker": {"name": "m"}, "year": id % 20})),
        "finished",
    );
    let before = places(&children, 60);
    assert!(before[..20] == before[20..40] && before.iter().any(|place| *place != before[0]));
    let other = before.iter().position(|place| *place != before[0]).unwrap();
    let update = |id, year| json!({"id": id, "_op": "update", "year": year});
    assert_rejects(
        &hub.settle([update(0, 0), update(20, other)], "failed"),
        &[("20", "send the whole document")],
    );
    hub.settle([json!({"id": 20, "maker": {"name": "m"}, "year": other})], "finished");
    assert_eq!(places(&children, 21)[20], before[other]);
}

#[test]
fn a_nested_reference_stays_nested_and_replacing_a_routing_fields_parent_is_a_move() {
    let seen = [(); 2].map(|()| Mock::echo());
    let tables = by_country(&seen[0].url, &seen[1].url, "default = true")
        .replace("'country'", "'home.country'");
    let hub = HubProcess::start(&format!("[hub]\nreference = 'key.n'\n{tables}"));
    let living = |country| json!({"key": {"n": 1}, "home": {"country": country}});
    let job = hub.settle(
        [living("de"), json!({"key": {"n": 1}, "_op": "update", "home": null}), living("fr")],
        "failed",
    );
    assert_rejects(&job, &[("1", "another child")]);
    assert_eq!(seen[0].seen()[1].body, "{\"key\":{\"n\":1},\"_op\":\"delete\"}\n");
}

fn by_country(east: &str, west: &str, west_takes: &str) -> String {
    format!(
        "[distribute]\nmode = 'value'\nfields = ['country']\n{}values = ['de', 49]\n{}{west_takes}",
        child("east", east),
        child("west", west)
    )
}

fn living_in(id: usize, country: impl Into<Value>) -> Value {
    json!({"id": id, "country": country.into()})
}

#[test]
fn a_value_that_no_child_takes_is_rejected_and_can_be_retried_under_new_settings() {
    let [east, west] = children();
    let mut hub = HubProcess::start(&by_country(&east.mock.url, &west.mock.url, "values = ['fr']"));
    let job = hub.settle(
        [
            living_in(0, "de"),
            living_in(1, "49"),
            living_in(2, "fr"),
            living_in(3, "pl"),
            living_in(4, "pl"),
        ],
        "failed",
    );
    assert_rejects(&job, &[("3", "no child takes"), ("4", "no child takes")]);
    hub.settle([living_in(4, "de")], "finished");
    hub.restart_with(&by_country(&east.mock.url, &west.mock.url, "default = true"));
    let id = reference_of(&job);
    assert_eq!(hub.act(&id, "retry")["skipped"], json!(["4"]));
    hub.ends(&id, "finished");
    assert_eq!(places(&[east, west], 5), ["e", "e", "w", "w", "e"]);
}

#[test]
fn a_child_stays_on_record_until_its_delete_has_succeeded() {
    let refuses = Dial::new(true);
    let is_refusing = refuses.clone();
    let east = MapChild::refusing(move |request| {
        (is_refusing.get() && request.body.contains("delete")).then(|| Answer::new(422, "no"))
    });
    let west = MapChild::new();
    let hub = HubProcess::start(&by_country(&east.mock.url, &west.mock.url, "default = true"));
    hub.settle([living_in(0, "de"), living_in(1, "de"), living_in(2, "de")], "finished");
    let moving = hub.settle([living_in(1, "fr"), living_in(2, "fr")], "mixed");
    refuses.set(false);
    hub.settle([delete(1), json!({"id": 2, "_op": "update", "n": 1})], "finished");
    assert_eq!(east.shelf.references(), ["0", "2"]);
    assert_eq!(hub.act(&reference_of(&moving), "retry")["resent"], 1);
    hub.sync();
    assert_eq!(places(&[east, west], 3), ["e", "", "w"]);
}

#[test]
fn a_document_whose_move_or_delete_is_cancelled_is_still_found_where_it_was() {
    let [east, west] = children();
    let alive = by_country(&east.mock.url, &west.mock.url, "default = true");
    let mut hub = HubProcess::start(&alive);
    hub.settle([living_in(0, "de"), living_in(1, "de")], "finished");
    hub.restart_with(&by_country(&dead_url(), &dead_url(), "default = true"));
    let mistake = hub.push([delete(0), living_in(1, "fr")]);
    hub.wait_for(&mistake, "to_be_sent to_be_sent to_be_sent");
    hub.act(&mistake, "cancel");
    hub.restart_with(&alive);
    hub.settle([0, 1].map(|id| json!({"id": id, "_op": "update", "n": 1})), "finished");
    assert!(east.shelf.documents().values().all(|document| document["n"] == 1));
    assert_eq!(places(&[east, west], 2), ["e", "e"]);
}

#[test]
fn a_cancel_finishes_a_move_that_is_half_done_and_drops_the_rest() {
    let east = MapChild::new();
    let west_url = dead_url();
    let hub = HubProcess::start(&by_country(&east.mock.url, &west_url, "default = true"));
    hub.ends(&hub.push([living_in(0, "de"), living_in(1, "de")]), "finished");
    let there_and_back = [living_in(1, "fr"), living_in(1, "de")];
    let mistake =
        hub.push([living_in(0, "fr"), living_in(2, "fr")].into_iter().chain(there_and_back));
    hub.wait_for(&mistake, "to_be_sent finished to_be_sent");
    let later = hub.push([json!({"id": 0, "_op": "update", "n": 1})]);
    assert_eq!(hub.act(&mistake, "cancel")["status"], "to_be_sent");

    let west = MapChild::at(&west_url, |_| None);
    hub.wait_for(&mistake, "mixed finished cancelled");
    hub.ends(&later, "finished");
    assert_eq!(west.shelf.documents()["0"], json!({"id": 0, "country": "fr", "n": 1}));
    assert_eq!(places(&[east, west], 3), ["w", "e", ""]);
    assert_eq!(hub.overview()["children"][1]["documents"], 1);
}

#[test]
fn a_cancel_gives_up_a_move_that_cannot_finish_only_when_told_to() {
    let east = MapChild::new();
    let hub = HubProcess::start(&by_country(&east.mock.url, &dead_url(), "default = true"));
    hub.ends(&hub.push([living_in(0, "de")]), "finished");
    let stuck = hub.push([living_in(0, "fr")]);
    hub.wait_for(&stuck, "to_be_sent finished to_be_sent");
    for _repeat in 0..2 {
        hub.run(&format!("cancel {stuck}")).exits(0).says("--drop-moves");
        hub.wait_for(&stuck, "to_be_sent finished to_be_sent");
    }
    hub.run(&format!("cancel {stuck} --drop-moves")).exits(0);
    hub.wait_for(&stuck, "mixed finished cancelled");
    assert_eq!(hub.overview()["children"][1]["documents"], 0);
}

#[test]
fn a_new_mirror_is_announced_and_a_child_that_holds_documents_must_be_retired() {
    let children = children::<2>();
    let mut hub = HubProcess::start(&settings("", &children[..1]));
    hub.settle(numbered([0]), "finished");
    hub.restart_with(&settings("", &children));
    hub.process.wait_for_log("`west` is a new mirror");
    hub.settle(numbered([1, 2]).into_iter().chain([delete(2)]), "finished");
    assert_eq!(places(&children, 3), ["e", "ew", ""]);

    hub.folder.run("retire west -c hub.toml").exits(2).says("another hub is using");
    hub.folder.write("hub.toml", settings("", &children[..1]));
    hub.refuses_to_start(2).says("`west` holds 1 documents").says("chunkrelay retire west");
    hub.folder.run("retire wets -c hub.toml").exits(2).says("east, west");
    assert_eq!(hub.folder.run("retire west -c hub.toml").exits(0).stdout, "{\"id\":\"1\"}\n");
    hub.restart();
    hub.settle([delete(1)], "finished");
    assert_eq!(places(&children, 2), ["e", "w"]);
}
