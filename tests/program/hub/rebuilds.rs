//! Consolidation's rules: how they are checked, and what is rebuilt when they change or on request.

use serde_json::json;

use super::music::{MUSIC, album, arrivals, hub_and_child, track};
use super::{delete, update};
use crate::support::{Answer, Dial, Folder, HubProcess, MapChild, child, dead_url, reference_of};

#[test]
fn rules_are_checked_at_the_start() {
    let mistakes = [
        (
            "<-track.album\"]",
            "<-song.album\"]",
            "no type `song`; choose from album, artist, genre, track",
        ),
        ("<-track.album\"]", "<-track.record\"]", "`track` has no link `record`"),
        ("\"->genre\"", "\"->artist\"", "`track` has no link `artist`"),
        ("\"->artist\"", "\"artist\"", "write ->LINK or <-TYPE.LINK"),
        ("[\"east\"]", "[\"west\"]", "`west`, which is no child"),
        ("| floor", "| flor", "[consolidate.types.track]: `transform`"),
        ("gather =", "gathers =", "gathers"),
    ];
    for (right, wrong, words) in mistakes {
        let folder = Folder::with_input(child("east", &dead_url()) + &MUSIC.replace(right, wrong));
        folder.run("serve -c in --listen 127.0.0.1:0").exits(2).says(words);
    }
}

#[test]
fn changed_rules_rebuild_what_they_affect_and_rebuild_can_be_asked_for() {
    let (mut hub, child) = hub_and_child(MUSIC);
    hub.settle([album("a1", "r"), album("a2", "r"), track("t1", "a1")], "finished");
    child.shelf.take_log();
    let mut after = |rules: &str| {
        hub.restart_with(&(child.table("east") + rules));
        hub.sync();
        arrivals(&child)
    };
    assert_eq!(after(MUSIC), "");
    assert_eq!(after(&MUSIC.replace(".seconds = ", ".name = ")), "+a1");
    assert_eq!(child.shelf.documents()["a1"]["tracks"], json!([61]));
    assert_eq!(after(&MUSIC.replace("forward = [\"east\"]", "")), "-a1 -a2");
    assert_eq!(after(MUSIC), "+a1 +a2");
    hub.run("rebuild album --sync").exits(0);
    assert_eq!(arrivals(&child), "");
    hub.run("rebuild --resend --sync").exits(0);
    assert_eq!(arrivals(&child), "+a1 +a2");
    hub.run("rebuild track").exits(2).says("those are album");
    hub.folder.write("hub.toml", child.table("east"));
    hub.refuses_to_start(2).says("are stored, and it has no rules");
}

#[test]
fn faulty_new_rules_take_nothing_from_the_children_and_a_rejected_add_outlives_a_rejected_update() {
    let (mut hub, child) = hub_and_child(MUSIC);
    hub.settle([album("a1", "r"), track("t1", "a1")], "finished");
    child.shelf.take_log();
    for (right, wrong) in
        [(".ms / 1000", ".name / 1000"), ("{id, title,", "{id, title: (.title + 1),")]
    {
        hub.restart_with(&(child.table("east") + &MUSIC.replace(right, wrong)));
        hub.sync();
        assert_eq!(arrivals(&child), "");
    }
    hub.restart_with(&(child.table("east") + &MUSIC.replace(".ms / 1000", ".name / 1000")));
    let jobs = [track("t2", "a1"), update("t2", "name", "two")]
        .map(|operation| reference_of(&hub.settle([operation], "failed")));
    hub.restart_with(&(child.table("east") + MUSIC));
    jobs.iter().for_each(|id| assert_eq!(hub.act(id, "retry")["resent"], 1));
    hub.sync();
    assert_eq!(child.shelf.documents()["a1"]["tracks"], json!(["t1", "two"]));
}

#[test]
fn a_failed_withdrawal_survives_cancel_and_is_repeated_by_rebuild() {
    let status = Dial::new(200);
    let own = status.clone();
    let child = MapChild::refusing(move |request| {
        (own.get() != 200 && request.body.contains("delete")).then(|| Answer::new(own.get(), "no"))
    });
    let hub = HubProcess::start(&(child.table("east") + MUSIC));
    hub.settle(["a0", "a1", "a2"].map(|id| album(id, "r")), "finished");
    status.set(422);
    let [retried, _] = ["a1", "a2"].map(|id| reference_of(&hub.settle([delete(id)], "failed")));
    status.set(503);
    hub.act(&retried, "retry");
    assert_eq!(hub.act(&retried, "cancel")["status"], "to_be_sent");
    status.set(200);
    hub.run("rebuild --sync").exits(0);
    assert_eq!(child.shelf.references(), ["a0"]);
}

#[test]
fn aggregates_move_when_their_routing_changes() {
    let [east, west] = [MapChild::new(), MapChild::new()];
    let settings = |distribute: &str, [first, second]: [&str; 2]| {
        let rules = "[consolidate.types.album]\nforward = ['east', 'west']";
        format!(
            "[distribute]\n{distribute}\n{}{first}\n{}{second}\n{rules}",
            east.table("east"),
            west.table("west")
        )
    };
    let by_artist = "mode = 'value'\nfields = ['artist_id']";
    let takes = ["values = ['r']", "default = true"];
    let mut hub = HubProcess::start(&settings(by_artist, takes));
    hub.settle([album("a1", "r")], "finished");
    for (settings, expected) in
        [(settings(by_artist, [takes[1], takes[0]]), [0, 1]), (settings("", ["", ""]), [1, 1])]
    {
        hub.restart_with(&settings);
        hub.sync();
        assert_eq!([&east, &west].map(|child| child.shelf.references().len()), expected);
    }
}
