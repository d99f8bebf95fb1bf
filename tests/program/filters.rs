//! Shell commands as workers, and the local processes that run them.

use rustix::process::{Signal, kill_process};

use crate::support::{Folder, Running, records, wait_until};

#[test]
fn a_filter_that_fails_keeps_none_of_its_output() {
    let folder = Folder::with_input(records(100));
    let once =
        "if mkdir failed 2>/dev/null; then head -n 3; echo disk trouble >&2; exit 3; fi; cat";
    let ended = folder.run(&format!("run in --exec '{once}'")).exits(0);
    assert_eq!(
        ended.says("HTTP 500: the filter exited with code 3: disk trouble").stdout,
        records(100)
    );
}

#[test]
fn a_filter_that_is_killed_counts_as_out_of_memory() {
    let folder = Folder::with_input(records(100));
    let filter = r#"chunk=$(cat); [ ${#chunk} -lt 300 ] || kill -9 $$; echo "$chunk""#;
    let ended = folder.run(&format!("run in --chunk-records 100 --exec '{filter}'")).exits(0);
    assert_eq!(ended.says("memory: HTTP 507").stdout, records(100));
}

#[test]
fn grep_needs_ok_exit_and_the_error_says_so() {
    let folder = Folder::with_input("apple\n\nberry\n");
    folder
        .run("run in --format lines --chunk-records 2 --exec 'grep apple'")
        .exits(1)
        .says("--ok-exit 1");
    let ended =
        folder.run("run in --format lines --chunk-records 1 --exec 'grep berry' --ok-exit 1");
    assert_eq!(ended.exits(0).stdout, "berry\n");
}

#[test]
fn a_filter_may_flood_standard_error_and_take_a_50_megabyte_chunk() {
    let text = format!("{}\n", "x".repeat(50_000_000));
    let folder = Folder::with_input(&text);
    let flags = "--format lines --report report";
    folder
        .run(&format!("run in -o out {flags} --exec 'head -c 10000000 /dev/zero >&2; cat'"))
        .exits(0);
    assert!(folder.read("out") == text);
    assert_eq!(folder.json("report")["chunks"], 1);
}

#[test]
fn a_persistent_filter_starts_once_and_is_let_finish() {
    let folder = Folder::with_input(records(500));
    let filter = "echo $PYTHONUNBUFFERED$CHUNKRELAY_TOKEN >> starts; cat; echo saved > ended";
    let ended = folder
        .run(&format!("run in --workers 1 --chunk-records 10 --persistent --exec '{filter}'"));
    assert_eq!(ended.exits(0).stdout, records(500));
    assert_eq!([folder.read("starts"), folder.read("ended")], ["1\n", "saved\n"]);
}

#[test]
fn a_persistent_filter_that_dies_is_started_again() {
    let folder = Folder::with_input(records(60));
    let filter = r#"for _ in $(seq 25); do read -r line; echo "$line"; done"#;
    let ended = folder
        .run(&format!("run in --workers 1 --chunk-records 10 --persistent --exec '{filter}'"));
    assert_eq!(ended.exits(0).stdout, records(60));
}

#[test]
fn a_persistent_filter_that_loses_count_gives_no_shifted_results() {
    let folder = Folder::with_input(records(50));
    let slow_with_a_stray_line = r#"while read -r line; do sleep 0.005; echo "$line"; case $line in *:23*) echo 0;; esac; done"#;
    for filter in ["echo 0; cat", slow_with_a_stray_line] {
        let ended =
            folder.run(&format!("run in --chunk-records 10 --persistent --exec '{filter}'"));
        assert!(records(20).starts_with(&ended.exits(1).says("more lines than it read").stdout));
    }
}

#[test]
fn a_persistent_filter_that_does_not_flush_is_told_to() {
    Folder::with_input("a\n")
        .start("run in --format lines --persistent --exec 'tr a b | sort'")
        .wait_for_log("flush");
}

#[test]
fn no_process_outlives_a_run_or_a_worker_that_is_killed() {
    for kills_the_run in [true, false] {
        let folder = Folder::with_input(records(10));
        // The pipe stays open for as long as any process that was given it lives.
        let script = "exec chunkrelay run in --workers 1 --exec 'echo $PPID > worker; sleep 600 | cat' 3>&1 >/dev/null";
        let first_only = script.replace("sleep 600 | cat", "mkdir once && sleep 600 | cat; cat");
        let run =
            Running::start(&mut folder.script(if kills_the_run { script } else { &first_only }));
        wait_until("the filter runs", || {
            folder.has("worker") && folder.read("worker").ends_with('\n')
        });
        wait_until("the first chunk has claimed the hang", || kills_the_run || folder.has("once"));
        if kills_the_run {
            run.signal(Signal::KILL);
        } else {
            let worker =
                rustix::process::Pid::from_raw(folder.read("worker").trim().parse().unwrap());
            kill_process(worker.unwrap(), Signal::KILL).unwrap();
        }
        let waiting = std::thread::spawn(|| run.wait());
        wait_until("every process has ended", || waiting.is_finished());
        assert_eq!(waiting.join().unwrap().code, (!kills_the_run).then_some(0));
    }
}

#[test]
fn a_command_that_is_not_found_stops_the_run_and_is_not_blamed_on_records() {
    for flags in ["", "--persistent", "--max-rejects 9"] {
        let line = format!("run in --exec ./absent {flags}");
        let ended = Folder::with_input(records(3)).run(&line).exits(1).says("cannot be run");
        assert!(ended.stderr.contains("./absent") && !ended.stderr.contains("--max-rejects"));
    }
}
