//! `run --shard`: the parts, joined in order, are the whole.

use std::io::Write;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Answer, Dial, Folder, Mock, records, wait_until};

fn picky() -> Mock {
    Mock::new(|request| match request.body.contains("bad") {
        true => Answer::new(422, "no"),
        false => request.echo(),
    })
}

/// The output, and where each reject was.
fn outcome(folder: &Folder, line: &str) -> (String, Vec<[Value; 2]>) {
    let ended = folder.run(&format!("run {line} -o out --max-rejects 99"));
    assert!(matches!(ended.code, Some(0 | 3)), "{}", ended.stderr);
    let rejects = folder.has("out.rejects.jsonl").then(|| folder.json_lines("out.rejects.jsonl"));
    let place = |reject: Value| [reject["input"].clone(), reject["line"].clone()];
    (folder.read("out"), rejects.unwrap_or_default().into_iter().map(place).collect())
}

#[test]
fn the_shards_of_any_inputs_join_up_and_name_the_same_lines() {
    let folder = Folder::new();
    let server = picky();
    let word = |id: usize| if id % 130 == 77 { "bad" } else { "\u{65e5}\u{672c}" };
    let json: String =
        (0..300).map(|id| format!("{{\"id\":{id},\"w\":\"{}\"}}\r\n\n", word(id))).collect();
    let row =
        |id| if id % 90 == 5 { "a,b,c\n".into() } else { format!("{id},\"{}\nmore\"\n", word(id)) };
    folder.write("a.jsonl", format!("\u{feff}{}", json.trim_end()));
    folder.write("b.csv", format!("id,w\n{}", (0..300).map(row).collect::<String>()));
    folder.write("empty.jsonl", "");
    folder.write("one.txt", "\u{feff}only\n\n");
    let wide =
        format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    folder.write("wide.jsonl", wide);
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(json.as_bytes()).unwrap();
    folder.write("c.jsonl.gz", packer.finish().unwrap());
    folder.run(&format!("run a.jsonl -o d.parquet --server {}", Mock::echo().url)).exits(0);

    let all = "a.jsonl empty.jsonl b.csv c.jsonl.gz d.parquet";
    let skipping = "a.jsonl --skip-lines 4";
    for inputs in
        ["a.jsonl", "b.csv", "c.jsonl.gz", "d.parquet", "wide.jsonl", "one.txt", skipping, all]
    {
        let line = format!("{inputs} --server {}", server.url);
        let parts: Vec<_> =
            (0..4).map(|k| outcome(&folder, &format!("{line} --shard {k}/4"))).collect();
        if !["one.txt", all].contains(&inputs) {
            assert!(
                parts.iter().all(|(text, _)| (70..80).contains(&text.lines().count())),
                "{inputs}"
            );
        }
        let (texts, rejects): (String, Vec<_>) = parts.into_iter().unzip();
        assert_eq!((texts, rejects.concat()), outcome(&folder, &line), "{inputs}");
    }
}

#[test]
fn a_shard_of_plain_lines_does_not_read_the_rest() {
    let folder = Folder::with_input(records(20_000));
    // A hole in the file, which would be a line over the limit.
    let mut file = std::fs::File::options().append(true).open(folder.path("in")).unwrap();
    file.set_len(1 << 40).unwrap();
    file.write_all(format!("\n{}", records(20_000)).as_bytes()).unwrap();
    let ended = folder.run("run in --jq . --shard 999999999/1000000000").exits(0);
    assert!(ended.stdout.len() > 1000 && records(20_000).ends_with(&ended.stdout));
}

#[test]
fn a_shard_resumes_by_itself_and_no_other_takes_its_place() {
    let folder = Folder::with_input(records(400));
    let is_stuck = Dial::new(true);
    let dial = is_stuck.clone();
    let server = Mock::new(move |request| match dial.get() && request.body.contains(":300}") {
        true => Answer::new(503, "later"),
        false => request.echo(),
    });
    let line = format!("run in -o out --chunk-records 10 --server {} --shard", server.url);
    let run = folder.start(&format!("{line} 1/2"));
    wait_until("there is a checkpoint", || folder.has("out.checkpoint"));
    run.signal(Signal::KILL);
    run.wait();
    is_stuck.set(false);
    folder.run(&format!("{line} 0/2")).exits(2).says("--shard is not what the unfinished run");
    folder.run(&format!("{line} 1/2")).exits(0).says("carrying on after");
    let first = folder.run(&format!("run in --server {} --shard 0/2", server.url)).stdout;
    assert_eq!(first + &folder.read("out"), records(400));
}

#[test]
fn what_cannot_be_sharded_is_refused() {
    let folder = Folder::with_input(records(4));
    folder.run("run in --jq . --shard 4/4").exits(2).says("0/4 to 3/4");
    folder.run("run --jq . --shard 0/4").exits(2).says("standard input is not one");
    folder.run("run in --jq . --shard 0/4 -o out.csv").exits(2).says("its own columns");
    folder.run("run in --jq . --shard 0/4 --limit 1").exits(2).says("not both");
}

#[test]
fn a_later_shard_with_only_unreadable_rows_rejects_them() {
    let folder = Folder::with_input("a,b\n1,2\n3,4\n5,6,7\n");
    folder.run("run in --format csv --jq . --shard 2/3").exits(3);
}
