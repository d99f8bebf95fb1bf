//! Real servers, unchanged. `.ci/services` installs them; a test fails if its server is missing.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::storm::unused_port;
use crate::support::{Folder, Running, installed, records, wait_until};

fn start(folder: &Folder, command: &mut Command, port: u16, flags: &str) -> (Running, String) {
    let server = Running::start(command.current_dir(folder.path("")));
    let url = format!("http://127.0.0.1:{port}");
    wait_until("the server is up", || {
        folder.run(&format!("ping {flags} --server {url}")).code == Some(0)
    });
    (server, url)
}

fn llama_server(folder: &Folder) -> (Running, String) {
    let port = unused_port();
    let mut command = Command::new(installed("llama/bin/llama-server"));
    command.args(["-m", &installed("minilm.gguf"), "--port", &port.to_string()]);
    command
        .args("--embeddings --host 127.0.0.1 -t 1 --offline --no-webui --log-disable".split(' '));
    start(folder, &mut command, port, "--api openai-embeddings")
}

fn vector(record: &Value) -> Vec<f64> {
    serde_json::from_value(record["embedding"].clone()).unwrap()
}

#[test]
#[ignore = "needs llama-server and a model in the folder SERVICES"]
fn texts_are_embedded_by_two_llama_servers_while_one_is_killed() {
    const TOPICS: usize = 41;
    const TOO_LONG: usize = 1234;
    let topic = |id: usize| id * id % 1009 % TOPICS;
    let nouns = "kettle river violin planet tiger bridge cheese winter doctor engine garden mirror pencil desert \
                 island ladder market needle ocean pillow rabbit saddle temple umbrella volcano wallet yacht zebra \
                 anchor bakery candle dragon eagle forest guitar hammer igloo jungle kitchen lemon mountain";
    let nouns: Vec<_> = nouns.split_whitespace().collect();
    let text =
        |id| if id == TOO_LONG { "word ".repeat(3000) } else { format!("a {}", nouns[topic(id)]) };
    let folder = Folder::with_input(
        (0..2000)
            .map(|id| format!("{}\n", json!({"id": id, "text": text(id)})))
            .collect::<String>(),
    );
    let (first, first_url) = llama_server(&folder);
    let (_second, second_url) = llama_server(&folder);

    let run = folder.start(&format!(
        "run in -o out --report report --api openai-embeddings --server {first_url} {second_url}/v1"
    ));
    wait_until("work is under way", || {
        folder.path("out.partial").metadata().is_ok_and(|file| file.len() > 1 << 20)
    });
    first.signal(Signal::KILL);
    run.wait().exits(3).says("tokens:");
    assert!(folder.json("report")["servers"][0]["failovers"].as_u64() >= Some(1));
    assert_eq!(folder.json("out.rejects.jsonl")["line"], TOO_LONG + 1);

    // Each topic's vector is asked for alone, where no mix-up is possible.
    folder.write("topics.txt", nouns.iter().map(|noun| format!("a {noun}\n")).collect::<String>());
    folder.run(&format!("run topics.txt -o topics --chunk-records 1 --api openai-embeddings --server {second_url}")).exits(0);
    let topics = folder.json_lines("topics");
    let output = folder.json_lines("out");
    assert!(
        output
            .iter()
            .map(|record| record["id"].as_u64().unwrap() as usize)
            .eq((0..2000).filter(|&id| id != TOO_LONG))
    );
    for record in &output {
        let got = vector(record);
        let right = vector(&topics[topic(record["id"].as_u64().unwrap() as usize)]);
        let cosine: f64 = got.iter().zip(&right).map(|(one, other)| one * other).sum();
        assert!(got.len() == 384 && cosine > 0.999, "{}: {cosine}", record["id"]);
    }
}

const FLASK_APP: &str = r#"
import os, time
from flask import Flask, request

app = Flask(__name__)

@app.post("/score")
def score():
    records = request.get_json()["records"]
    if len(records) > 50:
        raise MemoryError
    if any(record["id"] == 300 for record in records) and not os.path.exists("died"):
        open("died", "w").close()
        os._exit(1)
    time.sleep(0.02)
    return {"scores": [1000 // (record["id"] - 500) for record in records]}
"#;

#[test]
#[ignore = "needs gunicorn and Flask in the folder SERVICES"]
fn a_flask_service_under_a_gunicorn_sync_worker_needs_no_change() {
    let folder = Folder::with_input(records(1000));
    let port = unused_port();
    folder.write("service.py", FLASK_APP);
    let mut command = Command::new(installed("python/bin/gunicorn"));
    let (server, url) =
        start(&folder, command.args(["-b", &format!("127.0.0.1:{port}"), "service:app"]), port, "");
    let flags = "--path /score --request '{records: .}' --response .scores[] --into score --chunk-records 200";
    let ended = folder.run(&format!("run in -o out {flags} --server {url}"));
    server.signal(Signal::TERM);
    server.wait();
    ended.exits(3);
    let score = |id: i64| (1000.0 / (id - 500) as f64).floor();
    let expected: String = (0..1000)
        .filter(|&id| id != 500)
        .map(|id| format!("{{\"id\":{id},\"score\":{}}}\n", score(id)))
        .collect();
    assert_eq!((folder.read("out"), folder.has("died")), (expected, true));
}
