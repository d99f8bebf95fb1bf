//! What a push may be, and what the API says of one that is not.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::numbered;
use crate::support::{HubProcess, MapChild, child, dead_url, lines, request, wait_until};

fn hub_and_child(more: &str) -> (HubProcess, MapChild) {
    let child = MapChild::new();
    (HubProcess::start(&format!("{more}\n{}", child.table("only"))), child)
}

#[test]
fn a_push_is_answered_with_its_job_and_its_lines_arrive_as_they_were() {
    let (hub, child) = hub_and_child("");
    let text = "{ \"id\": 1, \"n\": 1.50, \"big\": 123456789012345678901234567890 }\n";
    let reply = hub
        .call("POST /v1/jobs?batch=caf%C3%A9%201", format!("\u{feff}\r\n{}\r\n", text.trim_end()));
    let job = reply.json(202);
    let id = job["id"].as_str().unwrap();
    assert!(reply.head.contains(&format!("location: /v1/jobs/{id}")), "{}", reply.head);
    assert_eq!((&job["batch"], &job["documents"]), (&json!("café 1"), &json!(1)));
    hub.ends(id, "finished");
    assert_eq!(child.mock.seen()[0].body, text);
    hub.ends(&hub.push([]), "finished");
}

#[test]
fn a_malformed_push_is_refused_whole_and_its_line_is_named() {
    let (hub, child) = hub_and_child("");
    let large = lines((0..30_000).map(|id| json!({"id": id, "text": "x".repeat(200)})));
    let flaws: [(&[u8], &str); 8] = [
        (b"{\"id\": 1", "not JSON"),
        (b"[1]", "not a JSON object"),
        (b"{\"ID\": 1}", "no `id`"),
        (b"{\"id\": null}", "whole number"),
        (b"{\"id\": 1.0}", "whole number"),
        (b"{\"id\": \"\"}", "whole number"),
        (b"{\"id\": 1, \"_op\": \"remove\"}", "add, update or delete"),
        (b"{\"id\": \"caf\xe9\"}", "not UTF-8"),
    ];
    for (index, (flaw, words)) in flaws.into_iter().enumerate() {
        let sound = if index == 0 { &large } else { "{\"id\": 0}\n" };
        let problem = hub
            .call(
                "POST /v1/jobs",
                [sound.as_bytes(), b"\n", flaw, b"\n", sound.as_bytes()].concat(),
            )
            .json(400);
        assert_eq!(problem["line"], sound.lines().count() + 2);
        assert!(problem["error"].as_str().unwrap().contains(words), "{problem}");
    }
    hub.sync();
    assert_eq!((child.mock.seen().len(), &hub.overview()["queue_bytes"]), (0, &json!(0)));
    assert_eq!(std::fs::read_dir(hub.folder.path("hub-data/payloads")).unwrap().count(), 0);
}

#[test]
fn gzip_is_unpacked_and_a_body_that_breaks_off_stores_nothing() {
    let (hub, child) = hub_and_child("");
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(lines(numbered(0..25_000)).as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    hub.call("POST /v1/jobs", &packed[..packed.len() - 4]).json(400);

    for sent in [lines(numbered(0..3)), lines(numbered(0..300_000))] {
        let mut stream = TcpStream::connect(hub.url.trim_start_matches("http://")).unwrap();
        write!(
            stream,
            "POST /v1/jobs HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{sent}",
            sent.len() + 1
        )
        .unwrap();
    }
    let job =
        request(&hub.url, "POST /v1/jobs", &["content-encoding: gzip"], &packed).unwrap().json(202);
    hub.ends(job["id"].as_str().unwrap(), "finished");
    wait_until("nothing is left of the broken pushes", || hub.overview()["queue_bytes"] == 0);
    assert_eq!(child.shelf.take_log().len(), 25_000);
    assert_eq!(hub.call("GET /v1/jobs", "").json(200)["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_repeated_key_gives_the_same_job_even_after_a_crash_and_refuses_another_body() {
    let (mut hub, child) = hub_and_child("");
    let push = |hub: &HubProcess, id| {
        request(&hub.url, "POST /v1/jobs", &["idempotency-key: k"], lines(numbered([id]))).unwrap()
    };
    let first = push(&hub, 1).json(202)["id"].clone();
    hub.sync();
    hub.restart();
    assert_eq!(push(&hub, 1).json(202)["id"], first);
    push(&hub, 2).json(409);
    hub.sync();
    assert_eq!(child.shelf.take_log(), numbered([1]));
}

#[test]
fn a_full_queue_answers_503_until_its_child_catches_up() {
    let url = dead_url();
    let hub = HubProcess::start(&format!("[hub]\nqueue_limit = '100kB'\n{}", child("late", &url)));
    let [first, second] = [0, 1].map(|id| lines([json!({"id": id, "text": "x".repeat(70_000)})]));
    let job = hub.accept("/v1/jobs", &first);
    let refusal = hub.call("POST /v1/jobs", &second);
    assert!(
        refusal.json(503)["error"].as_str().unwrap().contains("queue_limit")
            && refusal.head.contains("retry-after")
    );
    hub.call("POST /v1/jobs", first + &second).json(413);
    let child = MapChild::at(&url, |_| None);
    hub.ends(&job, "finished");
    hub.ends(&hub.accept("/v1/jobs", &second), "finished");
    assert_eq!(child.shelf.references(), ["0", "1"]);
}

#[test]
fn errors_are_json_and_the_api_describes_itself() {
    let (hub, _child) = hub_and_child("");
    let job = hub.push(numbered([1]));
    let mistakes = [
        ("GET /v1/jobs/999".to_owned(), 404),
        ("POST /v1/jobs/abcdef-1/cancel".into(), 404),
        ("POST /v1/jobs/x/retry".into(), 404),
        ("GET /v2".into(), 404),
        ("DELETE /v1/jobs".into(), 405),
        ("POST /v1/jobs?bacth=a".into(), 400),
        (format!("GET /v1/jobs/{job}?children=maybe"), 400),
        (format!("GET /v1/jobs/{job}?child=nobody"), 400),
    ];
    for (line, status) in mistakes {
        assert!(hub.call(&line, "").json(status)["error"].is_string(), "{line}");
    }
    let description = hub.call("GET /openapi.json", "").json(200);
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let reply =
                hub.call(&format!("{} {}?", method.to_uppercase(), path.replace("{id}", &job)), "");
            assert!(reply.status != 405 && !reply.text.contains("no such path"), "{method} {path}");
        }
    }
    assert!(
        description["paths"]["/v1/jobs"]["post"].is_object()
            && description["components"]["schemas"]["Job"].is_object()
    );
}

#[test]
fn the_token_is_demanded_and_goes_only_to_children_of_the_worker_protocol() {
    let native = MapChild::new();
    let engine = MapChild::new();
    let keyed = MapChild::new();
    let hub = HubProcess::start(&format!(
        "[hub]\ntoken = 'hub-secret'\n{}{}kind = 'opensearch'\nindex = 'i'\n{}headers = ['X-Key: own-secret']",
        native.table("native"),
        engine.table("engine"),
        keyed.table("keyed")
    ));
    let push = |headers: &[&str]| {
        request(&hub.url, "POST /v1/jobs", headers, "{\"id\":1}").unwrap().status
    };
    assert_eq!(push(&[]), 401);
    assert_eq!(
        push(&["authorization: Bearer hub-secret", "origin: http://elsewhere.example"]),
        403
    );
    assert_eq!(push(&["authorization: Bearer hub-secret"]), 202);
    let sent = [native, engine, keyed].map(|child| {
        wait_until("the child is called", || !child.mock.seen().is_empty());
        child.mock.seen()[0].headers.get("authorization").cloned().unwrap_or_default()
    });
    assert_eq!(sent, ["Bearer hub-secret", "", ""]);
    hub.run("status").exits(2).says("token");
    hub.run("status -c hub.toml").exits(0);
}
