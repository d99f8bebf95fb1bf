//! `--jq` prints what jq prints.

use std::process::Command;

use crate::support::Folder;

#[test]
fn filters_give_what_jq_gives() {
    let record =
        r#"{"z":1.10,"id":12345678901234567890123,"name":"Zoë \"Z\"","tags":["a","b"],"n":6}"#;
    let folder = Folder::with_input(record);
    for (filter, expected) in [
        (".", record),
        (r#"env | has("PATH"), has("CHUNKRELAY_TOKEN")"#, "true\nfalse"),
        (
            "del(.z, .name, .no.such, .tags[0, -1]) | .meta.by[1] = 1",
            r#"{"id":12345678901234567890123,"tags":[],"n":6,"meta":{"by":[null,1]}}"#,
        ),
        (
            r#""\(.n / 3)", .tags[.n / 6], .none[1:], ([1, null, "a"] | join("-")), (try (.n / 0) catch 0)"#,
            "\"2\"\n\"b\"\nnull\n\"1--a\"\n0",
        ),
        (
            r#".name | gsub("\\W"; ""), test("ZOË"; "i"), match("(x)?Z\"").offset, [scan("(x)?(o)")]"#,
            "\"ZoëZ\"\ntrue\n5\n[[null,\"o\"]]",
        ),
        (".n / 2, .n / 4, nan, -infinite", "3\n1.5\nnull\n-1.7976931348623157e+308"),
        (".tags[] | ascii_upcase", "\"A\"\n\"B\""),
        ("{id: .n, first: .missing.field, last: .tags[-1]}", r#"{"id":6,"first":null,"last":"b"}"#),
        (
            "[.name, .n, null] | @csv, @tsv",
            "\"\\\"Zoë \\\"\\\"Z\\\"\\\"\\\",6,\"\n\"Zoë \\\"Z\\\"\\t6\\t\"",
        ),
        ("(.n | IN(5, 6)), (.tags | INDEX(.))", "true\n{\"a\":\"a\",\"b\":\"b\"}"),
    ] {
        assert_eq!(
            folder.run(&format!("run in --jq '{filter}'")).exits(0).stdout,
            format!("{expected}\n"),
            "{filter}"
        );
    }
}

#[test]
fn a_record_that_is_too_deep_or_stops_the_filter_is_rejected_alone() {
    let folder = Folder::with_input(format!("1\n{}\n\"halt\"\n4\n", "[".repeat(100_000)));
    let ended = folder.run("run in --jq 'if . == \"halt\" then halt else . end'").exits(3);
    assert_eq!(ended.says("nests deeper").says("halted").stdout, "1\n4\n");
}

#[test]
#[ignore = "needs jq, and the Chinook database as JSON Lines at the path in CHINOOK"]
fn filters_agree_with_jq_itself_on_chinook() {
    let chinook = std::env::var("CHINOOK").expect("CHINOOK is not set");
    for filter in [
        ".",
        r#"select(.type == "track") | {id, name, seconds: (.ms / 1000 | floor), minutes: (.ms / 60000)}"#,
        r#".label = "\(.type): \(.name // .title)" | del(.type)"#,
        "to_entries | map(select(.value | type == \"string\") | .value |= ascii_downcase) | from_entries",
        r#"(.name // .title) | [length, test("^the "; "i"), split(" ")[0], gsub("[aeiou]"; "_"), .[1:4], @base64]"#,
        "[.[]] | @csv, @tsv",
        "keys, [paths], tojson",
        ".meta.source.id = .id | .seen += [.type] | .count += 1",
        r#"select(.ms) | "\(.ms / 1000) s, \(.ms / .ms)""#,
    ] {
        let theirs = Command::new("jq")
            .args(["-c", filter, &chinook])
            .output()
            .expect("jq is not installed");
        assert!(theirs.status.success() && theirs.stdout.len() > 10_000, "{filter}");
        let ours = Folder::new().run(&format!("run '{chinook}' --jq '{filter}'")).exits(0).stdout;
        let theirs = String::from_utf8(theirs.stdout).unwrap();
        assert_eq!(
            ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs),
            None,
            "{filter}"
        );
        assert_eq!(ours.len(), theirs.len(), "{filter}");
    }
}
