//! Files as people really save them, and outputs that other programs can trust.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Ended, Folder, Mock, Running, records, wait_until};

const CLEAN: &str = "{\"id\":\"007\",\"name\":\"Zoë, \\\"Z\\\"\"}\n{\"id\":\"8\",\"name\":\"\"}\n";

fn read(name: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Ended {
    let folder = Folder::new();
    folder.write(name, bytes);
    folder.run(&format!("run {name} -q --exec cat --workers 1 {flags}"))
}

fn written(name: &str, lines: &str, flags: &str) -> (Folder, Ended) {
    let folder = Folder::with_input(lines);
    let ended = folder.run(&format!("run in -o {name} --exec cat {flags}")).exits(0);
    (folder, ended)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn a_table_gives_the_same_records_however_it_was_saved() {
    let csv = "id,name\n007,\"Zoë, \"\"Z\"\"\"\n8,\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let saved: [(&str, Vec<u8>, &str); 15] = [
        ("t.csv", format!("Title\n{csv}").replace('\n', "\r").into(), "--skip-lines 1"),
        ("t.csv", "id; name\n007; Zoë, \"Z\"\n8; \n".into(), ""),
        ("t.csv", csv.into(), ""),
        ("T.CSV", format!("\u{feff}{}", csv.replace('\n', "\r\n")).into(), ""),
        ("t.csv", csv.trim_end().replace('\n', "\r").into(), ""),
        ("t.csv", utf16(&format!("\u{feff}{csv}")), ""),
        ("t.csv", utf16(csv), "--encoding utf-16"),
        ("t.csv", csv.chars().map(|c| c as u8).collect(), "--encoding latin-1"),
        ("t.csv", "id;name\n007;Zoë, \"Z\"\n8;\n".into(), ""),
        ("t.csv", "sep=|\nid|name\n007|Zoë, \"Z\"\n8|\n".into(), ""),
        ("t.csv", "\n,,\nid,name,\n007,\"Zoë, \"\"Z\"\"\",\n,,\n\n8,,\n".into(), ""),
        ("t.csv", format!("Our \"products\n\n{csv}").into(), "--skip-lines 1"),
        ("t.tsv", "id\tname\n007\tZoë, \"Z\"\n8\t\n".into(), ""),
        ("t.dat", [gzip(&csv[..12]), gzip(&csv[12..])].concat(), "--format csv"),
        ("t.csv.zst", zstd::encode_all(csv.as_bytes(), 1).unwrap(), ""),
    ];
    for (index, (name, bytes, flags)) in saved.into_iter().enumerate() {
        assert_eq!(read(name, bytes, flags).exits(0).stdout, CLEAN, "case {index}");
    }
}

#[test]
fn an_ambiguous_file_names_the_flag_to_use() {
    let unclear: [(&str, &[u8], &str); 9] = [
        ("t.csv", b"Products\nid,name\n1,a\n2,b\n", "--skip-lines"),
        ("t.csv", b"Products,,\nid,name,size\n1,a,\n2,b,\n", "--skip-lines"),
        ("t.csv", b"id;name,size\n1;a,2\n", "--delimiter"),
        ("t.csv", b"i\0d\0\n\0", "--encoding"),
        ("t.csv", b"id\ncaf\xe9\n", "--encoding"),
        ("t.jsonl", b"[\n  {\"a\": 1}\n]\n", "--format json"),
        ("t.jsonl", b"{\"a\":1}\r{\"a\":2}\r", "carriage returns alone; pass --format json"),
        ("t.tsv", b"id,name\n1,a\n", "--delimiter"),
        ("t", b"PAR1\x15\x04", "--format parquet"),
    ];
    for (name, bytes, flag) in unclear {
        assert_eq!(read(name, bytes, "").exits(2).says(flag).stdout, "");
    }
    let inches = "id\ttext\n3\t\"open\n4\tsize 5\"\n";
    read("t.tsv", inches, "").exits(2).says("--quotes false");
    assert_eq!(read("t.tsv", inches, "--quotes false").exits(0).stdout.lines().count(), 2);
    read("t.json", "[1]\n[2]\n", "").exits(1).says("--format jsonl");
}

#[test]
fn a_row_that_cannot_be_read_is_rejected_with_its_line_and_swallows_no_other() {
    let folder = Folder::new();
    folder.write("t.csv", b"id,note\r\n1,\"two\r\nlines\"\r\n2,too,many\r\n3,\"open\r\n4,fine\r\n5,caf\xe9\r\n6,\"ok\"\r\n7\r\n");
    let filter = r#"if .id == "6" then error else .id end"#;
    folder.run(&format!("run t.csv -o out --jq '{filter}'")).exits(3);
    assert_eq!(folder.read("out"), "\"1\"\n\"4\"\n");
    let rejects = folder.json_lines("out.rejects.jsonl");
    assert_eq!(
        rejects.iter().map(|reject| reject["line"].as_u64().unwrap()).collect::<Vec<_>>(),
        [4, 5, 7, 8, 9]
    );
    assert_eq!(
        (&rejects[0]["record"], &rejects[0]["server"]),
        (&"2,too,many".into(), &serde_json::Value::Null)
    );
}

#[test]
fn every_row_comes_out_once_with_quoted_newlines_at_the_edges_of_chunks() {
    for (count, end) in [0, 1, 4, 5, 6].into_iter().flat_map(|count| [(count, ""), (count, "\n")]) {
        let csv = format!(
            "id,note{}{end}",
            (0..count).map(|id| format!("\n{id},\"a\nb\"")).collect::<String>()
        );
        let expected: String =
            (0..count).map(|id| format!("{{\"id\":\"{id}\",\"note\":\"a\\nb\"}}\n")).collect();
        assert_eq!(read("t.csv", csv, "--chunk-records 5").exits(0).stdout, expected);
    }
}

#[test]
fn a_json_file_keeps_its_numbers_and_the_order_of_its_keys() {
    let lines = "{\"z\":1.10,\"a\":[123456789012345678901234567890,\"x ]\"]}\n7\n";
    let pretty = "{ \"z\": 1.10,\n \"a\": [ 123456789012345678901234567890, \"x ]\" ] }";
    for text in [format!("[\n{pretty},\n7\n]\n"), format!("{pretty}\n7"), lines.into()] {
        assert_eq!(read("t.json", text, "").exits(0).stdout, lines);
    }
    assert_eq!(read("t.json", "[1,\n2 3,\n4]", "").exits(3).says("\"line\":2").stdout, "1\n4\n");
}

#[test]
fn a_file_that_is_cut_off_is_an_error_and_never_a_short_run() {
    let text = records(20_000);
    let (parquet, _) = written("t.parquet", &text, "");
    let whole = [
        ("t.jsonl.gz", gzip(&text)),
        ("t.jsonl.zst", zstd::encode_all(text.as_bytes(), 1).unwrap()),
        ("t.json", format!("[{}0]", text.replace('\n', ",")).into()),
        ("t.parquet", std::fs::read(parquet.path("t.parquet")).unwrap()),
    ];
    for ((name, bytes), missing) in
        whole.iter().flat_map(|file| [(file, 1), (file, file.1.len() / 2)])
    {
        let folder = Folder::new();
        folder.write(name, &bytes[..bytes.len() - missing]);
        folder
            .run(&format!("run {name} -o out --exec cat"))
            .exits(1)
            .says(&format!("cannot read {name}"));
        assert!(!folder.has("out"));
    }
}

#[test]
fn a_folder_is_read_in_order_of_name_without_its_markers() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("data/b")).unwrap();
    for (name, text) in [
        ("c.csv", "n\n3\n"),
        ("b/part-0", "2\n"),
        ("a.json", "[1]"),
        ("_SUCCESS", "x"),
        (".crc", "x"),
        ("notes.md", "x"),
    ] {
        folder.write(&format!("data/{name}"), text);
    }
    assert_eq!(
        folder.run("run data --exec cat").exits(0).says("notes.md is left out").stdout,
        "1\n2\n{\"n\":\"3\"}\n"
    );
    assert_eq!(folder.run("run data --exec cat --limit 2").exits(0).stdout, "1\n2\n");
    folder.run("run data --exec cat -o data/out.jsonl").exits(2).says("write it elsewhere");
}

#[test]
fn the_columns_in_the_names_of_partition_folders_are_kept() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("data/city=K%C3%B6ln/n=9")).unwrap();
    folder.write("data/city=K%C3%B6ln/n=9/part.csv", "n\n1\n");
    assert_eq!(
        folder.run("run data --exec cat").exits(0).stdout,
        "{\"n\":\"1\",\"city\":\"Köln\"}\n"
    );
}

#[test]
fn the_last_day_of_9999_survives_as_spark_stores_it() {
    use parquet::data_type::{Int96, Int96Type};
    let folder = Folder::new();
    let schema =
        parquet::schema::parser::parse_message_type("message row { required int96 until; }")
            .unwrap();
    let file = std::fs::File::create(folder.path("t.parquet")).unwrap();
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(file, schema.into(), Default::default())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_day = 5_373_484;
    column
        .typed::<Int96Type>()
        .write_batch(&[Int96::from(vec![0, 0, julian_day])], None, None)
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    assert_eq!(
        folder.run("run t.parquet --exec cat").exits(0).stdout,
        "{\"until\":\"9999-12-31T00:00:00\"}\n"
    );
}

#[test]
fn a_row_that_was_never_read_is_replayed_only_once_it_is_mended() {
    let folder = Folder::new();
    folder.write("t.csv", "id,name\n1,a\n42\n43\n");
    folder.run("run t.csv -o out --exec cat").exits(3);
    folder.write("mended", folder.read("out.rejects.jsonl").replace(r#""43""#, r#""{\"id\":43}""#));
    let ended = folder.run("run --replay mended --exec cat").exits(3).says("rewrite `record`");
    assert_eq!(ended.stdout, "{\"id\":43}\n");
}

#[test]
fn a_field_that_first_appears_late_gets_its_column() {
    let lines = format!("{}{{\"late\":{{\"a\":[1]}},\"id\":null}}\n\"bare\"\n", records(5000));
    let (folder, _) = written("t.csv", &lines, "");
    let csv = folder.read("t.csv");
    assert!(
        csv.starts_with("id,late,value\n0,,\n")
            && csv.ends_with("\n,\"{\"\"a\"\":[1]}\",\n,,bare\n")
    );
    let (folder, _) = written("t.parquet", &lines, "");
    let back = folder.run("run t.parquet --jq 'select(.id == null)'").exits(0).stdout;
    assert_eq!(
        back,
        "{\"id\":null,\"late\":{\"a\":[1]},\"value\":null}\n{\"id\":null,\"late\":null,\"value\":\"bare\"}\n"
    );
    assert_eq!(folder.names(), ["in", "t.parquet"]);
}

#[test]
fn parquet_keeps_as_text_what_no_type_would_hold_unchanged() {
    let lines = "{\"big\":123456789012345678901,\"wide\":9007199254740993,\"mixed\":1,\"fine\":1}\n\
                 {\"big\":1,\"wide\":0.5,\"mixed\":\"a\",\"fine\":0.1}\n";
    let back =
        written("t.parquet", lines, "").0.run("run t.parquet --exec cat --limit 1").exits(0).stdout;
    assert_eq!(
        back,
        "{\"big\":\"123456789012345678901\",\"wide\":\"9007199254740993\",\"mixed\":\"1\",\"fine\":1.0}\n"
    );
}

#[test]
fn text_that_a_spreadsheet_would_run_gets_an_apostrophe() {
    let cells = ["=1+1", "@SUM(A1)", "-2+3+cmd", " +A1", "-12.5e3", "+49 (30) 123-456", "-", "a=b"];
    let lines: String = cells.iter().map(|cell| format!("{{\"=x\":\"{cell}\"}}\n")).collect();
    let (folder, ended) = written("t.csv", &lines, "");
    assert_eq!(
        folder.read("t.csv"),
        "'=x\n'=1+1\n'@SUM(A1)\n'-2+3+cmd\n\"' +A1\"\n-12.5e3\n+49 (30) 123-456\n-\na=b\n"
    );
    ended.says("5 cells");
    assert_eq!(
        written("t.csv", &lines, "--csv-verbatim").0.read("t.csv"),
        format!("=x\n{}\n", cells.join("\n").replace(" +A1", "\" +A1\""))
    );
}

#[test]
fn tables_go_through_pipes() {
    let script = "chunkrelay run in --jq . --output-format parquet | chunkrelay run --format parquet --jq . --output-format tsv";
    assert_eq!(
        Running::start(&mut Folder::with_input(records(2)).script(script)).wait().exits(0).stdout,
        "id\n0\n1\n"
    );
}

#[test]
fn a_killed_run_resumes_for_every_pair_of_formats() {
    let lines: String = (0..300).map(|id| format!("{{\"id\":\"{id}\"}}\n")).collect();
    let inputs = ["in.jsonl.gz", "in.json", "in.csv", "in.tsv.zst", "in.parquet"];
    let outputs = ["o.jsonl.zst", "o.csv.gz", "o.tsv", "o.parquet"];
    let slow = Mock::new(|request| request.echo().after_ms(100));
    let quick = Mock::echo();
    let check = |input: &str, output: &str| {
        let (folder, _) = written(input, &lines, "");
        if input == "in.json" {
            folder.write(input, format!("[{}]", lines.trim_end().replace('\n', ",\n")));
        }
        let line = |server: &Mock| {
            format!(
                "run {input} -o {output} --chunk-records 3 --concurrency 1 --server {}",
                server.url
            )
        };
        let run = folder.start(&line(&slow));
        wait_until("there is a checkpoint", || folder.has(&format!("{output}.checkpoint")));
        drop(run);
        folder.run(&line(&quick)).exits(0).says("carrying on");
        assert_eq!(
            folder.run(&format!("run {output} --exec cat")).exits(0).stdout,
            lines,
            "{input} to {output}"
        );
        assert_eq!(folder.names(), ["in", input, output]);
    };
    std::thread::scope(|scope| {
        inputs
            .into_iter()
            .for_each(|input| drop(scope.spawn(move || outputs.map(|output| check(input, output)))))
    });
}

#[test]
fn unreadable_rows_are_rejected_once_across_a_resume() {
    let folder = Folder::new();
    folder.write("t.csv", "a,b\n1,1\nx\n2,2\n3,3\n4,4\ny\nz\n5,5\nw\n");
    for limit in 0..4 {
        folder.run(&format!("run t.csv -o out --jq .a --max-rejects {limit}")).exits(1);
    }
    folder.run("run t.csv -o out --jq .a").exits(3);
    assert_eq!(folder.read("out"), "\"1\"\n\"2\"\n\"3\"\n\"4\"\n\"5\"\n");
    assert_eq!(
        folder
            .json_lines("out.rejects.jsonl")
            .iter()
            .map(|reject| reject["record"].as_str().unwrap())
            .collect::<String>(),
        "xyzw"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_records_come_back_through_any_format_in_chunks_of_any_size(
        texts in prop::collection::vec("[=\",;\t\n é0]{0,5}", 0..30),
        name in prop::sample::select(&["t.csv", "t.tsv.gz", "t.jsonl.zst", "t.parquet"][..]),
        size in 1..40usize,
    ) {
        let lines: String = texts.iter().map(|text| format!("{}\n", serde_json::json!({"text": text}))).collect();
        let (folder, _) = written(name, &lines, &format!("--csv-verbatim --chunk-records {size}"));
        let back = folder.run(&format!("run {name} --exec cat --chunk-records {size}"));
        prop_assert_eq!(back.exits(0).stdout, lines);
    }
}
