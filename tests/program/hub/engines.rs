//! Search engines as children: stand-ins for their odd moments, and then the real ones.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::music::chinook;
use super::{assert_rejects, delete, numbered};
use crate::support::{Answer, Dial, HubProcess, Mock, Service, child};

fn engine(kind: &str, url: &str) -> String {
    format!("{}kind = '{kind}'\nindex = 'things'\n", child(kind, url))
}

/// The verb and the details of each action in a bulk request.
fn actions_in(body: &str) -> Vec<(String, Value)> {
    let objects =
        body.lines().map(|line| serde_json::from_str::<serde_json::Map<_, _>>(line).unwrap());
    objects
        .filter_map(|object| object.into_iter().next())
        .filter(|(_, details)| details["_id"].is_string())
        .collect()
}

#[test]
fn of_a_bulk_reply_only_the_429_is_resent_and_the_400_is_rejected() {
    let mock = Mock::new(|request| {
        let error = |kind, reason| json!({"type": kind, "reason": reason});
        let item = |(verb, details): (String, Value)| {
            let outcome = match details["_id"].as_str().unwrap() {
                "3" if request.nth < 3 => {
                    json!({"status": 429, "error": error("es_rejected_execution_exception", "full")})
                }
                "5" => {
                    json!({"status": 400, "error": error("mapper_parsing_exception", "not a date")})
                }
                _ if verb == "delete" => json!({"status": 404}),
                _ => json!({"status": 201}),
            };
            json!({ verb: outcome })
        };
        let items: Vec<_> = actions_in(&request.body).into_iter().map(item).collect();
        Answer::new(200, &json!({ "items": items }).to_string())
    });
    let hub = HubProcess::start(&engine("elasticsearch", &mock.url));
    let long = "x".repeat(513);
    let id = hub.push(numbered(0..9).into_iter().chain([delete(9), json!({ "id": long })]));
    assert_rejects(
        &hub.ends(&id, "failed")["children"][0],
        &[(&long, "512 bytes"), ("5", "not a date")],
    );
    let requests: Vec<_> = mock.seen().iter().map(|request| actions_in(&request.body)).collect();
    let ids: Vec<String> = requests
        .iter()
        .map(|actions| {
            actions.iter().map(|(_, details)| details["_id"].as_str().unwrap()).collect()
        })
        .collect();
    assert_eq!(ids, ["0123456789", "3", "3", "3"]);
    assert!(requests[0].iter().all(|(_, details)| details["version_type"] == "external_gte"));
    assert!(requests.is_sorted_by_key(|actions| actions[0].1["version"].as_u64().unwrap()));
}

#[test]
fn a_meilisearch_task_that_fails_is_narrowed_down_and_one_with_a_reused_id_is_not_believed() {
    let tasks = Mutex::new(Vec::new());
    let stamp = Dial::new("then");
    let own = stamp.clone();
    let mock = Mock::new(move |request| {
        let mut tasks = tasks.lock().unwrap();
        let Some(uid) = request.path.strip_prefix("/tasks/") else {
            tasks.push(request.body.contains(":13}"));
            return Answer::new(
                202,
                &json!({"taskUid": tasks.len() - 1, "enqueuedAt": "then"}).to_string(),
            );
        };
        let task = if tasks[uid.parse::<usize>().unwrap()] {
            let code = "invalid_document_geo_field";
            let error = json!({"code": code, "type": "invalid_request", "message": "no"});
            json!({"status": "failed", "enqueuedAt": own.get(), "error": error})
        } else {
            json!({"status": "succeeded", "enqueuedAt": own.get(), "error": null})
        };
        Answer::new(200, &task.to_string())
    });
    let hub = HubProcess::start(&engine("meilisearch", &mock.url));
    let job = hub.settle(numbered(0..64).into_iter().chain([json!({"id": "a b"})]), "failed");
    assert_rejects(
        &job["children"][0],
        &[("a b", "letters, digits"), ("13", "invalid_document_geo_field")],
    );
    assert_eq!(
        mock.seen()
            .iter()
            .filter(|request| request.path == "/indexes/things/documents?primaryKey=id")
            .count(),
        13
    );
    stamp.set("in a fresh database");
    hub.settle(numbered([1]), "invalid_id");
}

#[test]
fn an_engines_reason_for_a_reject_is_kept_without_secrets_or_control_characters() {
    // The last key straddles the length at which a reason is cut.
    let reason = format!("key-of-ours \u{1b}[2J {} key-of-ours", "x".repeat(572));
    let error = json!({"type": "bad", "reason": reason, "code": "bad", "message": reason});
    let mock = Mock::new(move |request| {
        let (status, body) = match request.path.as_str() {
            "/tasks/0" => (200, json!({"status": "failed", "error": error})),
            path if path.starts_with("/indexes") => (202, json!({"taskUid": 0})),
            _ => (200, json!({"items": [{"index": {"status": 400, "error": error}}]})),
        };
        Answer::new(status, &body.to_string())
    });
    for kind in ["opensearch", "meilisearch"] {
        let hub = HubProcess::start(&(engine(kind, &mock.url) + "token = 'key-of-ours'"));
        let job = hub.settle(numbered([1]), "failed");
        assert_rejects(&job["children"][0], &[("1", "bad: *** [2J xxx")]);
        assert!(!job.to_string().contains("key-"), "{job}");
    }
}

#[test]
#[ignore = "needs Meilisearch and OpenSearch in the folder SERVICES, and the data in CHINOOK"]
fn chinook_is_mirrored_to_both_engines_while_one_is_killed_and_restarted() {
    let mut meili = Service::start("meilisearch");
    let search = Service::start("opensearch");
    let documents = chinook();
    let hub = HubProcess::start(
        &(engine("meilisearch", &meili.url) + &engine("opensearch", &search.url)),
    );
    hub.settle([delete("before-there-is-an-index")], "finished");
    let mut jobs = Vec::new();
    let mut parts = documents.chunks(300);
    jobs.extend(parts.by_ref().take(7).map(|part| hub.push(part.to_vec())));
    hub.ends(&jobs[0], "finished");
    meili.crash();
    jobs.extend(parts.map(|part| hub.push(part.to_vec())));
    hub.wait_for(jobs.last().unwrap(), "to_be_sent to_be_sent finished");
    meili.revive();
    hub.sync();
    jobs.iter().for_each(|id| drop(hub.ends(id, "finished")));

    let counts = || {
        [
            meili.ask("GET /indexes/things/stats", &Value::Null)["numberOfDocuments"].clone(),
            search.ask("GET /things/_count", &Value::Null)["count"].clone(),
        ]
    };
    let find = |words: &str| {
        let in_meili = meili.ask(
            "POST /indexes/things/search",
            &json!({"q": format!("\"{words}\""), "attributesToSearchOn": ["name"]}),
        )["hits"]
            .clone();
        let in_search =
            search
                .ask("POST /things/_search", &json!({"query": {"match_phrase": {"name": words}}}))
                ["hits"]["hits"]
                .clone();
        let found: HashSet<_> = in_meili.as_array().unwrap().iter().cloned().collect();
        assert_eq!(
            found,
            in_search.as_array().unwrap().iter().map(|hit| hit["_source"].clone()).collect()
        );
        found
    };
    assert_eq!(counts(), [4150, 4150]);
    let stairways: HashSet<_> =
        documents.iter().filter(|it| it["name"] == "Stairway To Heaven").cloned().collect();
    assert!(stairways.len() > 1 && find("stairway to heaven") == stairways);

    let [mut renamed, deleted] = [0, 1].map(|nth| stairways.iter().nth(nth).unwrap().clone());
    hub.settle(
        [
            json!({"id": renamed["id"], "_op": "update", "name": "Escalator"}),
            delete(deleted["id"].clone()),
        ],
        "finished",
    );
    renamed["name"] = "Escalator".into();
    assert_eq!((find("escalator"), counts()), ([renamed].into(), [json!(4149), json!(4149)]));

    // Each engine refuses one document of its own, and takes the rest.
    meili.ask("PUT /indexes/things/settings/filterable-attributes", &json!(["_geo"]));
    let odd = [json!({"id": "nowhere", "_geo": "here"}), json!({"id": "endless", "ms": "long"})];
    let job = hub.settle((0..20).map(|id| json!({"id": format!("new-{id}")})).chain(odd), "failed");
    assert_rejects(&job["children"][0], &[("nowhere", "geo")]);
    assert_rejects(&job["children"][1], &[("endless", "mapper_parsing_exception")]);
    assert_eq!(counts(), [4170, 4170]);
}
