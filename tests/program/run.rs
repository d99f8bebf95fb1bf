//! Inputs, outputs, reports and exit codes.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Folder, Mock, Running, dead_url, records, sleep_ms, wait_until};

#[test]
fn every_record_comes_out_once_whatever_the_count_and_the_last_newline() {
    let server = Mock::echo();
    for (count, trim) in
        [0, 1, 9, 10, 11].into_iter().flat_map(|count| [(count, false), (count, true)])
    {
        let text = records(count);
        let folder = Folder::with_input(if trim { text.trim_end() } else { &text });
        folder
            .run(&format!(
                "run in -o out --chunk-records 10 --report report --server {}",
                server.url
            ))
            .exits(0);
        assert_eq!(folder.read("out"), text);
        assert_eq!(folder.json("report")["chunks"], count.div_ceil(10));
        assert_eq!(folder.names(), ["in", "out", "report"]);
    }
}

#[test]
fn output_is_in_input_order_when_replies_are_not() {
    let server = Mock::new(|request| request.echo().after_ms(40 - request.nth as u64 % 8 * 5));
    let folder = Folder::with_input(records(300));
    let ended =
        folder.run(&format!("run in --chunk-records 7 --concurrency 8 --server {}", server.url));
    assert_eq!(ended.exits(0).stdout, records(300));
}

#[test]
fn files_and_standard_input_are_read_in_turn_and_runs_chain() {
    let folder = Folder::with_input("1\n2");
    folder.write("last", "4\n");
    let script = "echo 3 | chunkrelay run in - last --jq '. * 10' | chunkrelay run --jq '. + 1'";
    assert_eq!(
        Running::start(&mut folder.script(script)).wait().exits(0).stdout,
        "11\n21\n31\n41\n"
    );
}

#[test]
fn json_lines_as_editors_save_them_give_the_same_result() {
    let server = Mock::echo();
    let clean = "{\"a\":\"é\"}\n{\"b\":2}\n";
    let saved = "\u{feff}{\"a\":\"é\"}\r\n\r\n  \n\u{feff}{\"b\":2}\r\n\n";
    for bytes in
        [saved.as_bytes().to_vec(), saved.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        assert_eq!(
            Folder::with_input(bytes)
                .run(&format!("run in --server {}", server.url))
                .exits(0)
                .stdout,
            clean
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn plain_lines_pass_through_untouched(bytes in prop::collection::vec(prop_oneof![any::<u8>(), Just(b'\n')], 0..400), size in 1..40usize) {
        let text = [b"first\r\n", &bytes[..], b"\n"].concat();
        let folder = Folder::with_input(&text);
        folder.run(&format!("run in -o out --format lines --exec cat --chunk-records {size}")).exits(0);
        prop_assert_eq!(std::fs::read(folder.path("out")).unwrap(), text);
    }
}

#[test]
fn the_report_and_the_summary_give_totals_and_each_server() {
    let folder = Folder::with_input(records(1000));
    let ended = folder.run(
        "run in -o out --jq 'select(.id < 600)' --workers 2 --chunk-records 100 --report report",
    );
    ended
        .exits(0)
        .says("1,000 records in, 600 out, 0 rejected; 10 chunks, 0 failovers")
        .says("failovers seconds");
    let report = folder.json("report");
    let totals = ["records_read", "records_rejected", "records_written", "chunks", "failovers"];
    assert_eq!(totals.map(|key| report[key].as_u64().unwrap()), [1000, 0, 600, 10, 0]);
    assert!(report["seconds"].as_f64().unwrap() > 0.0);
    let servers = report["servers"].as_array().unwrap();
    let sum = |key: &str| servers.iter().map(|server| server[key].as_u64().unwrap()).sum::<u64>();
    assert_eq!(
        [sum("number"), sum("chunks"), sum("records_in"), sum("records_out")],
        [3, 10, 1000, 600]
    );
}

#[test]
fn bad_usage_exits_2_and_touches_nothing() {
    let folder = Folder::with_input(records(3));
    for (line, words) in [
        ("run in -o out", "--server URL"),
        ("run in -o out --jq . --server localhost:1", "not both"),
        ("run in missing -o out --jq .", "cannot read missing"),
        ("run in -o ./in --jq .", "also an input"),
        ("run in -o out --jq . --report in", "also an input"),
        ("run in -o out --jq . --rejects out", "written twice"),
        ("run in -o nowhere/out --jq .", "cannot write nowhere/out"),
        ("run in -o out --jq '.a |'", "jq filter is not valid"),
        ("run in -o out --jq . --chunk-records 0", "--chunk-records"),
        ("run in -o out --server ftp://x", "only http and https"),
    ] {
        folder.run(line).exits(2).says(words);
        assert_eq!(
            (folder.names(), folder.read("in")),
            (vec!["in".to_owned()], records(3)),
            "{line}"
        );
    }
    Running::start(&mut folder.script("chunkrelay run in --jq . >> in"))
        .wait()
        .exits(2)
        .says("also an input");
}

#[test]
fn devices_are_written_directly_and_a_closed_pipe_is_a_normal_end() {
    let folder = Folder::with_input(records(100_000));
    folder.write("log", "kept\n");
    let script = "{ chunkrelay run in --exec cat; echo $? >&2; } | head -n 1 | chunkrelay run --jq .id -q -o /dev/stdout >> log";
    assert_eq!(Running::start(&mut folder.script(script)).wait().exits(0).stderr, "0\n");
    assert_eq!(folder.read("log"), "kept\n0\n");
    assert_eq!(folder.names(), ["in", "log"]);
}

#[test]
fn a_closed_pipe_for_rejects_is_no_normal_end() {
    let folder = Folder::with_input(records(1) + &"not JSON\n".repeat(20_000) + &records(1));
    let script =
        "{ chunkrelay run in --jq . --rejects /dev/fd/3 3>&1 >out; echo exit $? >&2; } | head -n 1";
    let ending = Running::start(&mut folder.script(script)).wait();
    ending.exits(0).says("cannot write /dev/fd/3").says("exit 1");
}

#[test]
fn a_reject_among_the_last_results_read_is_kept_when_the_pipe_closes() {
    let folder = Folder::with_input("not JSON\n".to_owned() + &records(100_000));
    let script = "chunkrelay run in --jq . --rejects rejects | head -n 1";
    assert_eq!(Running::start(&mut folder.script(script)).wait().exits(0).stdout, records(1));
    assert!(folder.read("rejects").contains("not JSON"));
}

#[test]
fn a_partial_file_that_is_deleted_mid_run_costs_no_older_output() {
    for name in ["out.jsonl", "out.csv"] {
        let folder = Folder::new();
        folder.write(name, "older\n");
        let line = format!("run --jq . -o {name}");
        let mut run = Running::start(folder.command(&line).stdin(Stdio::piped()));
        let mut input = run.child.stdin.take().unwrap();
        input.write_all(records(2).as_bytes()).unwrap();
        wait_until("it is saved", || folder.path(&format!("{name}.checkpoint")).exists());
        std::fs::remove_file(folder.path(&format!("{name}.partial"))).unwrap();
        drop(input);
        run.wait().exits(1).says(".partial");
        assert_eq!(folder.read(name), "older\n");
    }
}

#[test]
fn a_slow_input_gets_its_results_before_it_ends() {
    let folder = Folder::new();
    let mut run =
        Running::start(folder.command("run --jq .id --chunk-records 1000").stdin(Stdio::piped()));
    let mut input = run.child.stdin.take().unwrap();
    input.write_all(records(2).as_bytes()).unwrap();
    wait_until("the results are out", || run.stdout() == "0\n1\n");
    drop(input);
    run.wait().exits(0);
}

/// Offers two gigabytes, and returns how many bytes were taken before the run stopped taking any.
fn bytes_taken_until_it_stalls(run: &mut Running) -> usize {
    let mut input = run.child.stdin.take().unwrap();
    let taken = Arc::new(AtomicUsize::new(0));
    let counter = taken.clone();
    std::thread::spawn(move || {
        let block = format!("\"{}\"\n", "x".repeat(1021)).repeat(64);
        while counter.load(SeqCst) < 2 << 30 && input.write_all(block.as_bytes()).is_ok() {
            counter.fetch_add(block.len(), SeqCst);
        }
    });
    wait_until("the run stops reading", || {
        let before = taken.load(SeqCst);
        sleep_ms(700);
        before > 1 << 20 && before == taken.load(SeqCst)
    });
    taken.load(SeqCst)
}

#[test]
fn reading_stops_at_the_memory_bound_while_a_chunk_is_held_or_the_output_stalls() {
    static IS_HELD: AtomicBool = AtomicBool::new(true);
    let holding = Mock::new(|request| {
        while request.nth == 0 && IS_HELD.load(SeqCst) {
            sleep_ms(10);
        }
        request.echo()
    });
    let folder = Folder::new();
    let (_unread, pipe) = std::io::pipe().unwrap();
    for (server, output) in [(holding, Stdio::null()), (Mock::echo(), pipe.into())] {
        let mut command =
            folder.command(&format!("run --memory 12MiB --concurrency 4 --server {}", server.url));
        let mut run = Running::start(command.stdin(Stdio::piped()).stdout(output));
        assert!(bytes_taken_until_it_stalls(&mut run) < 6 << 20);
    }
    IS_HELD.store(false, SeqCst);
}

#[test]
fn ping_shows_every_server_and_finds_the_first_that_answers() {
    let folder = Folder::new();
    let dead = dead_url();
    let live = Mock::echo();
    let without_ping = Mock::with_limit(0, 404, |request| request.echo());
    let servers = format!("--server {dead} {} {}", live.url, without_ping.url);
    let table = folder.run(&format!("ping {servers}")).exits(0).stdout;
    let states: Vec<_> = table.lines().map(|row| row.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!(states, ["down", "up", "up"]);
    assert_eq!(
        folder.run(&format!("ping --first {servers}")).exits(0).stdout,
        format!("{}\n", live.url)
    );
    assert_eq!(
        folder.run(&format!("ping --first --server {dead}")).exits(1).says("refused").stdout,
        ""
    );
    let json: serde_json::Value =
        serde_json::from_str(&folder.run(&format!("ping --json {servers}")).stdout).unwrap();
    assert_eq!(json["servers"][1]["url"], live.url);
}
