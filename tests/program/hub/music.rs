//! A catalogue of albums, tracks and artists, for the tests of consolidation.

use serde_json::{Value, json};

use crate::support::{HubProcess, MapChild, reference_of};

pub const MUSIC: &str = r#"
[consolidate.types.track]
transform = ".seconds = (.ms / 1000 | floor)"
links = { album = "album_id", genre = "genre_id" }

[consolidate.types.album]
links = { artist = "artist_id" }
gather = { artist = ["->artist"], tracks = ["<-track.album"], genres = ["<-track.album", "->genre"] }
aggregate = "{id, title, artist: .artist[0].name, tracks: [.tracks[].name], genres: [.genres[].name]}"
forward = ["east"]
"#;
pub const PATIENT: &str =
    "[consolidate]\ncommit = { after = '1h' }\naggregate = { after = '1h' }\n";

pub fn hub_and_child(rules: &str) -> (HubProcess, MapChild) {
    let child = MapChild::new();
    (HubProcess::start(&(child.table("east") + rules)), child)
}

pub fn album(id: &str, artist: &str) -> Value {
    json!({"id": id, "type": "album", "title": id, "artist_id": artist})
}

pub fn artist(id: &str, name: &str) -> Value {
    json!({"id": id, "type": "artist", "name": name})
}

pub fn track(id: &str, album: &str) -> Value {
    json!({"id": id, "type": "track", "name": id, "ms": 61_500, "album_id": album})
}

/// What has arrived since this was last called: `+` and a reference for an add, `-` for a delete.
pub fn arrivals(child: &MapChild) -> String {
    let word = |operation: &Value| {
        format!(
            "{}{}",
            if operation["_op"] == "delete" { '-' } else { '+' },
            reference_of(operation)
        )
    };
    child.shelf.take_log().iter().map(word).collect::<Vec<_>>().join(" ")
}

pub fn chinook() -> Vec<Value> {
    let text =
        std::fs::read_to_string(std::env::var("CHINOOK").expect("CHINOOK is not set")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
