//! What goes over the wire, and how replies are read.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::time::Duration;

use crate::support::{Answer, Folder, Mock, Request, Running, WorkerProcess, records};

/// Runs 40 records through one server, and demands that they come out unchanged.
#[track_caller]
fn run_clean(url: &str, flags: &str) -> serde_json::Value {
    let folder = Folder::with_input(records(40));
    let ended =
        folder.run(&format!("run in --chunk-records 10 --report report --server {url} {flags}"));
    assert_eq!(ended.exits(0).stdout, records(40));
    folder.json("report")
}

#[test]
fn keys_name_the_run_and_the_range_and_never_the_content() {
    let server =
        Mock::new(
            |request| if request.records() > 5 { Answer::new(413, "") } else { request.echo() },
        );
    let folder = Folder::with_input("1\n".repeat(20));
    for _ in 0..2 {
        folder.run(&format!("run in --chunk-records 10 --server {}", server.url)).exits(0);
    }
    let keys: Vec<_> = server
        .seen()
        .into_iter()
        .map(|request| request.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys.iter().collect::<HashSet<_>>().len(), keys.len());
    assert!(keys[0].ends_with("-1-10") && keys.iter().any(|key| key.ends_with("-1-5")), "{keys:?}");
}

#[test]
fn a_200_that_is_not_what_was_asked_for_is_a_fault() {
    let wrong: [fn(&Request) -> String; 3] = [
        |_| "<html>\n<p>Please log in</p>\n".into(),
        |request| request.body[..request.body.len() - 3].into(),
        |request| request.body.repeat(2),
    ];
    for body in wrong {
        let server = Mock::new(move |request| {
            if request.nth == 1 { Answer::new(200, &body(request)) } else { request.echo() }
        });
        assert_eq!(run_clean(&server.url, "--one-to-one")["servers"][0]["failures"], 1);
    }
}

#[test]
fn a_success_with_no_content_does_not_drop_the_chunk() {
    run_clean(
        &Mock::new(|request| if request.nth == 1 { Answer::new(204, "") } else { request.echo() })
            .url,
        "",
    );
}

#[test]
fn a_missing_last_newline_is_supplied() {
    run_clean(&Mock::new(|request| Answer::new(200, request.body.trim_end())).url, "");
}

#[test]
fn a_stale_connection_is_retried_without_blame() {
    let server = Mock::new(|request| request.echo().then_close());
    assert_eq!(run_clean(&server.url, "")["servers"][0]["failures"], 0);
}

#[test]
fn a_server_with_its_own_path_and_no_ping_works() {
    let server = Mock::with_limit(usize::MAX, 404, Request::echo);
    run_clean(&format!("{}/api/clean?mode=1", server.url), "");
    assert!(server.seen().iter().all(|request| request.path == "/api/clean?mode=1"));
}

#[test]
fn retry_after_is_obeyed_in_seconds_and_as_a_date() {
    for value in ["1", "Sun, 06 Nov 1994 08:49:38 GMT"] {
        let server = Mock::new(move |request| match request.nth {
            0 => Answer::new(429, "")
                .header("retry-after", value)
                .header("date", "Sun, 06 Nov 1994 08:49:37 GMT"),
            _ => request.echo(),
        });
        run_clean(&server.url, "");
        assert!(server.seen()[1].at - server.seen()[0].at >= Duration::from_secs(1));
    }
}

#[test]
fn a_status_can_be_moved_to_another_class() {
    let server =
        Mock::new(
            |request| if request.nth < 2 { Answer::new(409, "locked") } else { request.echo() },
        );
    let folder = Folder::with_input(records(5));
    folder
        .run(&format!("run in -v --classify 409=busy --server {}", server.url))
        .exits(0)
        .says("(busy: HTTP 409: locked)");
}

#[test]
fn long_work_is_polled_and_resubmitted_if_it_fails_or_is_forgotten() {
    let jobs = std::sync::Mutex::new(Vec::<(String, usize)>::new());
    let server = Mock::new(move |request| {
        let mut jobs = jobs.lock().unwrap();
        let Some((kind, id)) = request.path[1..].split_once('/') else {
            jobs.push((request.body.clone(), 0));
            return Answer::new(202, "{}").header("location", &format!("/jobs/{}", jobs.len() - 1));
        };
        let id: usize = id.parse().unwrap();
        jobs[id].1 += 1;
        match (kind, id, jobs[id].1) {
            ("results", ..) => Answer::new(200, &jobs[id].0),
            (_, _, 1) => Answer::new(200, r#"{"status":"queued"}"#),
            (_, _, 2) => Answer::new(503, "ask later"),
            (_, _, 3) => Answer::new(200, r#"{"status":"processing","result":null}"#),
            (_, 0, _) => Answer::new(200, r#"{"status":"failed","error":"no luck"}"#),
            (_, 2, _) => Answer::new(404, ""),
            _ => Answer::new(200, &format!(r#"{{"status":"finished","result":"/results/{id}"}}"#)),
        }
    });
    assert_eq!(run_clean(&server.url, "")["servers"][0]["failures"], 2);
}

#[test]
fn a_redirect_or_a_job_on_another_origin_is_never_followed() {
    let elsewhere = Mock::echo();
    for status in [202, 307] {
        let url = format!("{}/job", elsewhere.url);
        let server = Mock::new(move |_| Answer::new(status, "").header("location", &url));
        Folder::with_input("1\n")
            .run(&format!("run in --wait 100ms --server {}", server.url))
            .exits(1);
    }
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn credentials_go_to_their_own_server_and_stay_out_of_every_file_and_log() {
    let script = |request: &Request| match request.body.contains(":7}") {
        true => Answer::new(400, &format!("{} {:?}", request.path, request.headers)),
        false => request.echo().after_ms(5),
    };
    let first = Mock::new(script);
    let second = Mock::new(script);
    let folder = Folder::with_input(records(40));
    let login = first.url.replace("//", "//ann:secret%40one@");
    let line = format!(
        "run in -o out -v --report report --chunk-records 2 --header 'X-Key: secret-two' --server {login} {}/in?key=secret%204",
        second.url
    );
    let ended = Running::start(folder.command(&line).env("CHUNKRELAY_TOKEN", "secret-three"))
        .wait()
        .exits(3);
    let sent = |server: &Mock, name: &str| server.seen()[0].headers[name].clone();
    assert_eq!(sent(&first, "authorization"), "Basic YW5uOnNlY3JldEBvbmU=");
    assert_eq!(
        [sent(&second, "authorization"), sent(&second, "x-key")],
        ["Bearer secret-three", "secret-two"]
    );
    let written = [ended.stderr, folder.read("report"), folder.read("out.rejects.jsonl")].concat();
    assert!(!written.contains("secret") && !written.contains("YW5u"), "{written}");
}

#[test]
fn a_worker_is_closed_to_strangers_and_to_web_pages() {
    let folder = Folder::with_input(records(1));
    folder
        .run("worker --listen 0.0.0.0:0 --jq .")
        .exits(2)
        .says("CHUNKRELAY_TOKEN")
        .says("--no-auth");
    let open = WorkerProcess::start(&folder, "--jq .");
    let locked = WorkerProcess::start(&folder, "--jq . --token sesame");
    let status = |worker: &WorkerProcess, headers: &str| {
        let mut stream = std::net::TcpStream::connect(&worker.url["http://".len()..]).unwrap();
        write!(
            stream,
            "POST /process HTTP/1.1\r\ncontent-length: 0\r\nconnection: close\r\n{headers}\r\n\r\n"
        )
        .unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    assert_eq!(status(&open, "host: localhost:1"), "200");
    assert_eq!(status(&open, "host: page.example"), "403");
    assert_eq!(status(&open, "host: localhost\r\norigin: http://page.example"), "403");
    assert_eq!(status(&locked, "host: localhost\r\nauthorization: Bearer sesam"), "401");
    assert_eq!(status(&locked, "host: localhost\r\nauthorization: Bearer sesame"), "200");
}
