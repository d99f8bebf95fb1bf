//! A run that stops, and the same command again.

use rustix::process::Signal;

use crate::support::{Answer, Folder, Mock, Running, records, sleep_ms, wait_until};

fn steady() -> Mock {
    Mock::new(|request| {
        if request.body.contains("bad") {
            Answer::new(422, "no")
        } else {
            request.echo().after_ms(10)
        }
    })
}

fn line(server: &Mock) -> String {
    format!(
        "run in -o out --report report --chunk-records 5 --concurrency 1 --server {}",
        server.url
    )
}

/// A folder with 1,000 records, of which a killed run has saved some.
fn interrupted(server: &Mock) -> Folder {
    let folder = Folder::with_input(records(1000));
    let run = folder.start(&line(server));
    wait_until("there is a checkpoint", || folder.has("out.checkpoint"));
    drop(run);
    folder
}

#[test]
fn a_killed_run_carries_on_with_other_servers_and_redoes_little() {
    let first = steady();
    let second = Mock::echo();
    let folder = interrupted(&first);
    assert!(!folder.has("out"));
    folder.run(&line(&second)).exits(0).says("carrying on");
    assert_eq!(
        (folder.read("out"), folder.names()),
        (records(1000), ["in", "out", "report"].map(String::from).into())
    );
    let report = folder.json("report");
    assert_eq!((&report["records_read"], &report["records_written"]), (&1000.into(), &1000.into()));
    assert_eq!(report["records_resumed"], 1000 - second.records_seen());
    assert!(first.records_seen() + second.records_seen() < 1500);
    let run_name = |server: &Mock| {
        server.seen()[0].headers["idempotency-key"].rsplitn(3, '-').last().map(String::from)
    };
    assert_eq!(run_name(&first), run_name(&second));
}

#[test]
fn kills_at_seeded_points_give_the_output_and_the_rejects_of_an_unbroken_run() {
    let same = "{\"same\":true}\n".repeat(300);
    let folder = Folder::with_input(format!("{same}\"bad 1\"\n{same}\n{same}\"bad 2\"\n"));
    let server = steady();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5 {
        let run = folder.start(&line(&server));
        sleep_ms(random.u64(50..450));
        drop(run);
    }
    folder.run(&line(&server)).exits(3);
    assert_eq!(folder.read("out"), same.repeat(3));
    let lines: Vec<_> = folder
        .json_lines("out.rejects.jsonl")
        .iter()
        .map(|reject| reject["line"].clone())
        .collect();
    assert_eq!(lines, [301, 903]);
}

#[test]
fn a_resumed_run_with_only_a_bad_record_left_rejects_it() {
    let folder = Folder::with_input("1\n2\n\"bad\"\n");
    let line = line(&steady());
    folder.run(&format!("{line} --max-rejects 0")).exits(1);
    folder.run(&line).exits(3);
    assert_eq!(
        (folder.read("out").as_str(), &folder.json("report")["records_resumed"]),
        ("1\n2\n", &2.into())
    );
}

#[test]
fn a_resumed_run_is_not_stuck_on_servers_that_refuse_what_worked_before() {
    let folder =
        Folder::with_input(format!("\"fine\"\n{}{}", "\"bad\"\n".repeat(10), records(100)));
    folder.run(&format!("{} --max-rejects 0", line(&steady()))).exits(1);
    let stricter = Mock::new(|request| {
        if request.body.contains("\"\n") { Answer::new(422, "no") } else { request.echo() }
    });
    folder.run(&line(&stricter)).exits(3);
    assert_eq!(folder.read("out"), format!("\"fine\"\n{}", records(100)));
}

#[test]
fn the_first_signal_saves_all_that_was_sent_and_exits_1() {
    for signal in [Signal::INT, Signal::TERM] {
        let server = steady();
        let folder = Folder::with_input(records(2000));
        folder.write("out", "older\n");
        let run = folder.start(&line(&server));
        wait_until("work has begun", || server.records_seen() > 20);
        run.signal(signal);
        run.wait().exits(1).says("same command");
        let report = folder.json("report");
        assert_eq!(report["records_done"], server.records_seen());
        assert_eq!(report["records_pending"], 2000 - server.records_seen());
        assert_eq!(folder.read("out"), "older\n");
        let rest = Mock::echo();
        folder.run(&line(&rest)).exits(0);
        assert_eq!(
            (folder.read("out"), server.records_seen() + rest.records_seen()),
            (records(2000), 2000)
        );
    }
}

#[test]
fn the_second_signal_stops_at_once() {
    let server = Mock::new(|request| request.echo().dripped());
    let folder = Folder::with_input(records(50));
    let run = folder.start(&line(&server));
    wait_until("work has begun", || server.records_seen() > 0);
    run.signal(Signal::INT);
    run.wait_for_log("second signal");
    run.signal(Signal::INT);
    run.wait().exits(1);
    assert!(!folder.has("report"), "it went through the orderly stop");
}

#[test]
fn changed_input_or_settings_are_refused_until_restart() {
    let server = Mock::echo();
    let folder = interrupted(&steady());
    let saved = folder.read("out.partial");
    folder
        .run(&format!("{} --format lines", line(&server)))
        .exits(2)
        .says("--format")
        .says("--restart");
    folder.run("run in -o out --jq .").exits(2).says("--restart");
    for changed in [records(1000).replacen(":1}", ":-1}", 1), records(2)] {
        folder.write("in", changed);
        folder.run(&line(&server)).exits(2).says("--restart");
    }
    assert_eq!(folder.read("out.partial"), saved);
    for _ in 0..2 {
        folder.run(&format!("{} --restart", line(&server))).exits(0);
        assert_eq!(folder.read("out"), records(2));
    }
}

#[test]
fn standard_input_is_read_again_and_checked() {
    let server = Mock::echo();
    let folder = interrupted(&steady());
    let pipe = |source: &str| {
        let script = format!("{source} in | chunkrelay {}", line(&server).replace("run in", "run"));
        Running::start(&mut folder.script(&script)).wait()
    };
    pipe("sed 1d").exits(2).says("--restart");
    pipe("cat").exits(0).says("carrying on");
    assert_eq!(folder.read("out"), records(1000));
}

#[test]
fn a_second_run_on_the_same_output_is_refused() {
    let server = steady();
    let folder = Folder::with_input(records(1500));
    let first = folder.start(&line(&server));
    wait_until("work has begun", || server.records_seen() > 0);
    first.signal(Signal::STOP);
    folder.run(&format!("{} --restart", line(&server))).exits(2).says("another run");
    first.signal(Signal::CONT);
    first.wait().exits(0);
    assert_eq!(folder.read("out"), records(1500));
}

#[test]
fn a_run_that_fills_the_disk_carries_on_when_there_is_room() {
    let server = Mock::new(|request| request.echo().after_ms(5));
    let folder = Folder::with_input(records(30_000));
    let line = format!("run in -o out --chunk-records 500 --concurrency 1 --server {}", server.url);
    let cramped = Running::start(&mut folder.script(&format!("ulimit -f 200; chunkrelay {line}")));
    cramped.wait().exits(1).says("cannot write out.partial");
    folder.run(&line).exits(0).says("carrying on");
    assert_eq!(folder.read("out"), records(30_000));
}
