//! Existing HTTP APIs as workers, against scripted stand-ins.

use serde_json::{Value, json};

use crate::support::{Answer, Folder, Mock, Request, Running, wait_until};

fn texts(count: usize) -> String {
    (1..=count).map(|id| format!("{{\"id\":{id}.0,\"text\":\"{id}\"}}\n")).collect()
}

fn embedded(count: usize) -> String {
    (1..=count)
        .map(|id| format!("{{\"id\":{id}.0,\"text\":\"{id}\",\"embedding\":[{id},0.5]}}\n"))
        .collect()
}

fn body(request: &Request) -> Value {
    serde_json::from_str(&request.body).unwrap()
}

fn vectors(texts: &Value) -> Vec<Value> {
    texts
        .as_array()
        .unwrap()
        .iter()
        .map(|text| json!([text.as_str().unwrap().parse::<u64>().unwrap(), 0.5]))
        .collect()
}

/// Answers as OpenAI does: over many lines, and here in reverse. `spoil` may change the items.
fn openai(request: &Request, spoil: impl Fn(&mut Vec<Value>)) -> Answer {
    let item =
        |(index, vector)| json!({"object": "embedding [1]", "index": index, "embedding": vector});
    let mut data: Vec<_> =
        vectors(&body(request)["input"]).into_iter().enumerate().rev().map(item).collect();
    let usage = json!({"prompt_tokens": data.len() * 2, "total_tokens": data.len() * 2});
    spoil(&mut data);
    Answer::new(200, &format!("{:#}", json!({"data": data, "usage": usage})))
}

#[test]
fn embeddings_are_matched_by_index_and_their_tokens_are_totalled() {
    for (given, path) in [
        ("", "/v1/embeddings"),
        ("/v1/", "/v1/embeddings"),
        ("/team/v1/embeddings", "/team/v1/embeddings"),
    ] {
        let server = Mock::new(|request| openai(request, |_| ()));
        let folder = Folder::with_input(texts(50));
        let line = format!(
            "run in --api openai-embeddings --model small --param user=etl --param n=1 --server {}{given}",
            server.url
        );
        let variables =
            [("CHUNKRELAY_API_KEY", "the-key"), ("CHUNKRELAY_TOKEN", "for-our-workers")];
        let ended = Running::start(folder.command(&line).envs(variables)).wait();
        assert_eq!(ended.exits(0).says("tokens: 100 prompt").stdout, embedded(50));
        let first = server.seen().remove(0);
        assert_eq!(
            (first.path.as_str(), first.headers["authorization"].as_str()),
            (path, "Bearer the-key")
        );
        assert!(
            first.body.starts_with(r#"{"model":"small","user":"etl","n":1,"input":["1","#),
            "{}",
            first.body
        );
    }
}

#[test]
fn a_server_with_wrong_vectors_is_refused_even_when_it_answers_first() {
    let spoilers: [fn(&mut Vec<Value>); 7] = [
        |data| drop(data.pop()),
        |data| data[0]["index"] = 0.into(),
        |data| data[0]["embedding"] = Value::Null,
        |data| data[0]["embedding"] = json!([1, null]),
        |data| data[0]["embedding"] = json!([0, -0.0]),
        |data| data[0]["embedding"] = json!([1]),
        |data| data.iter_mut().for_each(|item| item["embedding"] = json!([1, 2, 3])),
    ];
    for (index, spoil) in spoilers.into_iter().enumerate() {
        // It keeps clear of single records, which some of these would not spoil.
        let wrong = Mock::new(move |request| {
            if body(request)["input"][1].is_null() {
                Answer::new(500, "")
            } else {
                openai(request, spoil)
            }
        });
        let right = [(); 2].map(|()| Mock::new(|request| openai(request, |_| ()).after_ms(30)));
        let servers = format!("{} {} {}", wrong.url, right[0].url, right[1].url);
        let ended = Folder::with_input(texts(100))
            .run(&format!("run in --api openai-embeddings --chunk-records 10 --server {servers}"));
        assert_eq!(
            ended.exits(0).says("failed on server 1 (fault").stdout,
            embedded(100),
            "case {index}"
        );
    }
}

#[test]
fn a_malformed_vector_never_reaches_the_output() {
    let server = Mock::new(|request| {
        Answer::new(200, ["[[1,,2]]", "[[2.3.4]]", "[[1 2]]", "[[1,0.5]]"][request.nth.min(3)])
    });
    let ended =
        Folder::with_input(texts(1)).run(&format!("run in --api tei --server {}", server.url));
    assert_eq!(ended.exits(0).stdout, embedded(1));
}

#[test]
fn two_servers_that_disagree_on_the_length_need_dimensions_and_a_resumed_run_remembers_it() {
    let right = Mock::new(|request| openai(request, |_| ()).after_ms(50));
    let wrong = Mock::new(|request| {
        openai(request, |data| data.iter_mut().for_each(|item| item["embedding"] = json!([1])))
    });
    let folder = Folder::with_input(texts(400));
    let line = |urls: &str| {
        format!(
            "run in -o out --api openai-embeddings --chunk-records 10 --concurrency 1 --server {urls}"
        )
    };
    let both = format!("{} {}", wrong.url, right.url);
    folder.run(&format!("{} --wait 200ms", line(&both))).exits(1).says("--dimensions");
    folder.run(&format!("{} --dimensions 2 --limit 30", line(&both))).exits(0);
    assert_eq!(folder.read("out"), embedded(30));

    let run = folder.start(&line(&right.url));
    wait_until("there is a checkpoint", || folder.has("out.checkpoint"));
    drop(run);
    folder.run(&format!("{} --model other", line(&both))).exits(2).says("--model");
    folder.run(&line(&both)).exits(0);
    assert_eq!(folder.read("out"), embedded(400));
}

#[test]
fn tei_and_ollama_are_asked_not_to_truncate_and_kept_to_their_limits() {
    let tei = Mock::new(|request| {
        Answer::new(200, &json!(vectors(&body(request)["inputs"])).to_string())
    });
    let ollama = Mock::new(|request| {
        Answer::new(200, &json!({"embeddings": vectors(&body(request)["input"])}).to_string())
    });
    for (api, server, path, requests) in
        [("tei", tei, "/embed", 4), ("ollama-embeddings", ollama, "/api/embed", 1)]
    {
        let ended = Folder::with_input(texts(100))
            .run(&format!("run in --api {api} --chunk-records 100 --server {}/v1", server.url));
        assert_eq!(ended.exits(0).stdout, embedded(100));
        assert_eq!(server.seen().len(), requests);
        assert!(
            server
                .seen()
                .iter()
                .all(|request| request.path == path && body(request)["truncate"] == false)
        );
    }
}

#[test]
fn a_record_with_no_text_is_rejected_unsent_and_a_wrong_field_stops_the_run() {
    let server = Mock::new(|request| openai(request, |_| ()));
    let folder = Folder::with_input(format!("{}{{\"text\":\" \"}}\n{{}}\n[]\n", texts(3)));
    let line = format!("run in -o out --api openai-embeddings --server {}", server.url);
    folder
        .run(&format!("{line} --field txet"))
        .exits(2)
        .says(r#"no field "txet", only ["id", "text"]"#);
    folder.run(&line).exits(3);
    assert_eq!(
        (folder.read("out"), folder.json_lines("out.rejects.jsonl").len(), server.seen().len()),
        (embedded(3), 3, 1)
    );
    folder.write("plain.txt", "4\r\n");
    let ended = folder
        .run(&format!("run plain.txt --api openai-embeddings --into v --server {}", server.url));
    assert_eq!(ended.exits(0).stdout, "{\"text\":\"4\",\"v\":[4,0.5]}\n");
}

#[test]
fn chat_fills_a_prompt_for_each_record_and_counts_answers_that_were_cut_off() {
    let server = Mock::new(|request| {
        let choice = json!({"message": {"content": body(request)["messages"][1]["content"]}, "finish_reason": "length"});
        Answer::new(
            200,
            &json!({"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 5}})
                .to_string(),
        )
    });
    let folder = Folder::with_input("{\"a\":{\"b\":\"{n}\\n\"},\"reply\":0,\"n\":1}\n".repeat(2));
    let flags =
        r#"--api openai-chat --system Brief --into reply --prompt '{a.b} {{ n }} {"k": 1} \{n}'"#;
    let ended = folder.run(&format!("run in {flags} --server {}", server.url)).exits(0);
    let expected = "{\"a\":{\"b\":\"{n}\\n\"},\"reply\":\"{n}\\n 1 {\\\"k\\\": 1} {n}\",\"n\":1}\n";
    assert_eq!(
        ended.says("6 prompt, 10 completion").says("2 answers stopped").stdout,
        expected.repeat(2)
    );
    assert_eq!(server.seen()[0].path, "/v1/chat/completions");
}

#[test]
fn a_quota_that_has_run_out_stops_the_run() {
    let server = Mock::new(|_| Answer::new(429, r#"{"error":{"code":"insufficient_quota"}}"#));
    Folder::with_input(texts(2))
        .run(&format!("run in --api openai-chat --server {}", server.url))
        .exits(1)
        .says("insufficient_quota");
}

#[test]
fn any_batch_api_is_described_by_two_filters() {
    let server = Mock::new(|request| {
        Answer::new(200, &json!({"scores": vectors(&body(request)["docs"])}).to_string())
    });
    let folder = Folder::with_input(texts(20));
    let common = format!(
        "run in --server {}/api --path /score --request '{{docs: map(.text)}}'",
        server.url
    );
    assert_eq!(
        folder.run(&format!("{common} --response .scores[] --into embedding")).exits(0).stdout,
        embedded(20)
    );
    let zipped = "--response '[$records, .scores] | transpose[] | .[0] + {embedding: .[1]}'";
    assert_eq!(folder.run(&format!("{common} {zipped}")).exits(0).stdout, embedded(20));
    assert_eq!(server.seen()[0].path, "/api/score");
}

#[test]
fn the_text_of_a_record_is_escaped_in_a_path_a_query_and_a_header() {
    let server = Mock::new(|request| {
        Answer::new(
            200,
            &json!([{"at": request.path, "who": request.headers["x-who"]}]).to_string(),
        )
    });
    let folder = Folder::with_input("{\"q\":\"a/b?c&d=é#\\r\\nX: 1%\"}\n{\"q\":\"..\"}\n");
    let flags = "--method get --path '/find/{q}' --query 'text={q} !' --header 'X-Who: {q}' --response '.[0]'";
    let ended = folder
        .run(&format!("run in {flags} --server '{}/?v=1'", server.url))
        .exits(3)
        .says("a step of dots");
    let escaped = "a%2Fb%3Fc%26d%3D%C3%A9%23%0D%0AX%3A%201%25";
    let expected = json!({"at": format!("/find/{escaped}?v=1&text={escaped}%20%21"), "who": "a/b?c&d=%C3%A9#%0D%0AX: 1%25"});
    assert_eq!(ended.stdout, format!("{expected}\n"));
}

#[test]
fn an_error_object_is_not_taken_for_results_and_a_key_in_the_query_stays_secret() {
    let server = Mock::new(|request| Answer::new(200, &json!({"error": request.path}).to_string()));
    let folder = Folder::with_input(texts(3));
    let line = format!("run in --query key=hunter2 --server {}/x", server.url);
    let ended = folder.run(&line).exits(1).says("not an array");
    assert!(ended.stdout.is_empty() && !ended.stderr.contains("hunter2"));
    assert!(folder.run(&format!("{line} --dry-run")).stdout.contains("/x?key=***"));
}

#[test]
fn a_field_may_have_any_name_but_may_not_leave_a_path_empty() {
    let line = "run in --dry-run --server localhost --method DELETE --path '/at/{price ($)}'";
    assert!(
        Folder::with_input(r#"{"price ($)":5}"#)
            .run(line)
            .stdout
            .starts_with("DELETE http://localhost/at/5\n")
    );
    Folder::with_input(r#"{"price ($)":""}"#).run(line).exits(2).says("an empty field");
}

#[test]
fn into_adds_the_results_of_our_own_workers_too() {
    let ended = Folder::with_input(texts(30))
        .run("run in --jq '[(.text | tonumber), 0.5]' --into embedding");
    assert_eq!(ended.exits(0).stdout, embedded(30));
}

#[test]
fn a_dry_run_prints_the_first_request_without_its_key_and_sends_nothing() {
    let server = Mock::echo();
    let folder = Folder::with_input(texts(9));
    let ended = folder.run(&format!(
        "run in -o out --api tei --api-key hunter2 --limit 2 --dry-run --server {}",
        server.url
    ));
    let head = "content-type: application/json\nauthorization: ***";
    assert_eq!(
        ended.exits(0).stdout,
        format!(
            "POST {}/embed\n{head}\n\n{{\"truncate\":false,\"inputs\":[\"1\",\"2\"]}}\n",
            server.url
        )
    );
    assert_eq!((server.seen().len(), folder.names()), (0, vec!["in".to_owned()]));
    folder.run(&format!("run in --model small --server {}", server.url)).exits(2).says("--api");
}
