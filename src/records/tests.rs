//! Any records, written in any format, are read back the same.

use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Conversion, Input, ReadOptions, read};

fn read_back(name: &str, write: impl FnOnce(&std::path::Path)) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    write(&path);
    let blocks = read(
        Input::find(&[path], None).unwrap(),
        ReadOptions { quotes: Some(true), ..ReadOptions::default() },
        Default::default(),
    );
    let values = |block: super::Block| {
        assert!(block.unreadable.is_empty(), "{:?}", block.unreadable);
        block
            .records
            .iter()
            .map(|record| serde_json::from_slice(record).unwrap())
            .collect::<Vec<_>>()
    };
    blocks.map(Result::unwrap).flat_map(values).collect()
}

fn round_trip(name: &str, records: &[Value]) -> Vec<Value> {
    let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
    read_back(name, |path| {
        let conversion =
            Conversion { csv_verbatim: true, ..Conversion::to(Some(path), None).unwrap().unwrap() };
        conversion
            .write(
                &|| Ok(Box::new(Cursor::new(lines.clone()))),
                std::fs::File::create(path).unwrap(),
            )
            .unwrap();
    })
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof!["[\",;|\t\r\n =\\\\a\u{feff}]{0,6}", any::<String>(), Just("007".to_owned())]
}

fn table() -> impl Strategy<Value = Vec<Value>> {
    prop::collection::btree_set("[,;\"\n ]?[a-c]{1,2}[,;\"\t\n ]?", 1..5).prop_flat_map(|names| {
        let row = prop::collection::vec(text(), names.len());
        let object = move |cells: Vec<String>| names.iter().cloned().zip(cells).collect::<Value>();
        prop::collection::vec(row.prop_map(object), 0..12)
    })
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let object =
            prop::collection::vec((text(), inner.clone()), 0..3).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_table_of_text_survives_every_format(records in table()) {
        let names = ["t.csv", "t.tsv", "t.CSV.gz", "t.tsv.zst", "t.jsonl.gz", "t.parquet", "t.parquet.gz"];
        for name in names.into_iter().filter(|name| cfg!(feature = "parquet") || !name.contains("parquet")) {
            prop_assert_eq!(&round_trip(name, &records), &records, "{}", name);
        }
    }

    #[test]
    fn the_items_of_an_array_survive_any_layout(records in prop::collection::vec(any_json(), 0..6), is_pretty: bool) {
        let text = if is_pretty { format!("{:#}", json!(records)) } else { json!(records).to_string() };
        prop_assert_eq!(read_back("t.json", |path| std::fs::write(path, text).unwrap()), records);
    }

    #[cfg(feature = "parquet")]
    #[test]
    fn typed_and_nested_fields_survive_parquet(rows in prop::collection::vec(any::<(Option<i64>, Option<bool>, Vec<Option<i16>>, Option<(u8, String)>)>(), 1..9)) {
        let record = |(id, flag, list, inner): &(_, _, Vec<Option<i16>>, Option<(u8, String)>)| {
            let halves: Vec<_> = list.iter().map(|item| item.map(|item| f64::from(item) + 0.5)).collect();
            json!({"id": id, "flag": flag, "halves": halves, "inner": inner.as_ref().map(|(n, text)| json!({"n": [[n]], "text": text}))})
        };
        let records: Vec<_> = rows.iter().map(record).collect();
        prop_assert_eq!(round_trip("t.parquet", &records), records);
    }
}

#[test]
fn rows_survive_the_edges_of_reads_and_a_cell_longer_than_one() {
    let mut records: Vec<_> =
        (0..40_000).map(|id| json!({"id": id.to_string(), "note": "a\r\n\"b\",\nc"})).collect();
    records[20_000]["note"] = "long\n".repeat(300_000).into();
    assert!(round_trip("t.csv", &records) == records);
    assert!(
        read_back("t.json", |path| std::fs::write(path, format!("{:#}", json!(records))).unwrap())
            == records
    );
}

#[cfg(feature = "parquet")]
#[test]
fn types_and_fields_that_come_only_in_later_batches_widen_the_table() {
    let padding = "x".repeat(1 << 20);
    let first = json!({"n": 1, "mixed": 1, "list": [{"a": 1}], "pad": padding});
    let later = json!({"n": 0.5, "mixed": "a", "list": [{"b": true}], "late": 2});
    let expected = [
        json!({"n": 1.0, "mixed": "1", "list": [{"a": 1, "b": null}], "pad": padding, "late": null}),
        json!({"n": 0.5, "mixed": "a", "list": [{"a": null, "b": true}], "pad": null, "late": 2}),
    ];
    assert!(round_trip("t.parquet", &[first, later]) == expected);
}

#[cfg(feature = "parquet")]
#[test]
fn nested_fields_count_towards_the_limit_on_columns() {
    let line = |n| format!("{{\"a\":{{\"{}\":{{\"{}\":1}}}}}}\n", n / 200, n % 200);
    let lines: String = (0..20_000).map(line).collect();
    let conversion = Conversion::to(Some("t.parquet".as_ref()), None).unwrap().unwrap();
    let ending = conversion.write(&|| Ok(Box::new(Cursor::new(lines.clone()))), Vec::new());
    assert!(ending.unwrap_err().to_string().contains("over 16384 different fields"));
}

#[test]
fn a_closed_pipe_is_known_for_one_in_every_format() {
    let mut random = fastrand::Rng::with_seed(1);
    let lines: String = (0..50_000).map(|_| format!("{{\"n\":{}}}\n", random.i64(..))).collect();
    for name in ["t.csv", "t.jsonl.gz", "t.jsonl.zst", "t.parquet"] {
        let Ok(Some(conversion)) = Conversion::to(Some(name.as_ref()), None) else { continue };
        let (_, pipe) = std::io::pipe().unwrap();
        let ending = conversion.write(&|| Ok(Box::new(Cursor::new(lines.clone()))), pipe);
        assert_eq!(ending.unwrap_err().kind(), std::io::ErrorKind::BrokenPipe, "{name}");
    }
}
