//! Feeds damaged files to the readers.

use std::path::Path;

use fastrand::Rng;

use super::{Document, Fields, Input, ReadOptions, Shard, read};
use crate::damage::{damaged, seeds};

const SAMPLES: [(&str, &str); 6] = [
    (
        "t.jsonl",
        "\u{feff}{\"id\":1,\"a\":{\"b\":\"\\u00e9\\n\"}}\r\n\n{\"id\":\"x\",\"_action\":\"delete\"}",
    ),
    ("t.json", "[\n {\"id\": 1, \"s\": \"a\\\"]\"},\n {\"id\": [2, {}]}, 3, null\n]\n{\"id\":4}"),
    ("t.csv", "id,name,note\r\n1,\"a,\"\"b\"\"\",\"x\ny\"\r\n2,,\n\n3,\u{e9},z\n"),
    ("t.csv", "sep=;\nid;id;\n1;2;3\r4;5;6"),
    ("t.tsv", "id\tname\n1\t5\" nail\n2\t\"b\"\n"),
    ("t.txt", "one\r\n\ntwo\nthree"),
];

/// Each record, readable or not, with its line. `None` if the file is refused.
fn contents(path: &Path, shards: u64) -> Option<Vec<(u64, Vec<u8>)>> {
    let mut found = Vec::new();
    for index in 0..shards {
        let shard: Shard = format!("{index}/{shards}").parse().unwrap();
        let inputs = shard.of(Input::find(&[path.into()], None).unwrap()).unwrap();
        for block in read(inputs, ReadOptions::default(), Default::default()) {
            let block = block.ok()?;
            assert_eq!(block.iter().count(), block.records.len(), "a record has no origin");
            found.extend(block.iter().map(|(origin, record)| (origin.line(), record.to_vec())));
            found.extend(block.unreadable.iter().map(|bad| (bad.origin.line(), bad.text.clone())));
            for record in block.records.iter() {
                let is_object = Fields::parse(record).is_ok();
                let _ = Document::parse(record, "a.b");
                let is_table = path.extension().is_some_and(|kind| kind == "csv" || kind == "tsv");
                assert!(is_object || !is_table, "a row is no JSON object");
            }
        }
    }
    found.sort();
    Some(found)
}

#[test]
fn no_damage_crashes_a_reader_or_makes_shards_differ_from_the_whole() {
    let folder = tempfile::tempdir().unwrap();
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let (name, text) = SAMPLES[random.usize(..SAMPLES.len())];
        let path = folder.path().join(name);
        let bytes = damaged(text, random);
        std::fs::write(&path, &bytes).unwrap();
        let shards = random.u64(2..5);
        let readings = std::panic::catch_unwind(|| [contents(&path, 1), contents(&path, shards)]);
        let agree = readings.as_ref().is_ok_and(|[whole, joined]| whole == joined);
        assert!(agree, "seed {seed}, {name}: {}\n{readings:?}", bytes.escape_ascii());
    }
}
