//! A job's status, at each child and as a whole; cancel, retry and sync.

use serde_json::json;

use super::{assert_rejects, delete, numbered};
use crate::support::{
    Answer, Dial, HubProcess, MapChild, Mock, Request, child, dead_url, lines, reference_of,
    sleep_ms, wait_until,
};

/// Accepts each delivery as a job, which has whatever status the dial is at.
struct JobChild {
    status: Dial<&'static str>,
    mock: Mock,
}

impl JobChild {
    fn new(status: &'static str) -> Self {
        let status = Dial::new(status);
        let own = status.clone();
        let mock = Mock::new(move |request| match (request.method.as_str(), own.get()) {
            ("POST", _) => {
                Answer::new(202, "").header("location", &format!("/jobs/j{}", request.nth))
            }
            (_, "forgotten") => Answer::new(404, ""),
            (_, "unreachable") => Answer::new(502, ""),
            (_, status) => {
                Answer::new(200, &json!({"status": status, "error": "out of ink"}).to_string())
            }
        });
        Self { status, mock }
    }

    fn requests(&self, method: &str) -> Vec<Request> {
        self.mock.seen().into_iter().filter(|request| request.method == method).collect()
    }
}

fn hub_of(more: &str, urls: &[&str]) -> HubProcess {
    let tables: String =
        urls.iter().zip(["a", "b", "c"]).map(|(url, name)| child(name, url)).collect();
    HubProcess::start(&format!("{more}\n{tables}"))
}

#[test]
fn a_job_follows_its_children_through_a_restart_and_is_not_sent_again() {
    let a = JobChild::new("queued");
    let b = JobChild::new("queued");
    let mut hub = hub_of("", &[&a.mock.url, &b.mock.url]);
    let id = hub.push(numbered(0..10));
    hub.wait_for(&id, "queued queued queued");
    assert_eq!(hub.job(&id)["children"][0]["job"], "j0");
    hub.restart();
    b.status.set("processing");
    hub.wait_for(&id, "processing queued processing");
    b.status.set("finished");
    a.status.set("unreachable");
    hub.process.wait_for_log("cannot be polled");
    hub.wait_for(&id, "queued queued finished");
    assert!(hub.job(&id)["children"][0]["error"].as_str().unwrap().contains("HTTP 502"));
    a.status.set("finished");
    hub.wait_for(&id, "finished finished finished");
    assert_eq!((a.requests("POST").len(), b.requests("POST").len()), (1, 1));
    let narrowed = hub.call(&format!("GET /v1/jobs/{id}?children=true&child=b"), "").json(200);
    assert!(narrowed["children"].as_array().unwrap().iter().map(|child| &child["name"]).eq(["b"]));
    assert!(hub.call(&format!("GET /v1/jobs/{id}"), "").json(200).get("children").is_none());
}

#[test]
fn a_job_that_a_child_fails_later_or_forgets_is_never_finished_and_waits_for_retry() {
    for (ending, status) in [
        ("failed", "failed"),
        ("forgotten", "invalid_id"),
        ("cancelled", "cancelled"),
        ("mixed", "mixed"),
    ] {
        let bad = JobChild::new("processing");
        let good = MapChild::new();
        let hub = hub_of("", &[&bad.mock.url, &good.mock.url]);
        let id = hub.push(numbered([1, 2]));
        hub.wait_for(&id, "processing processing finished");
        bad.status.set(ending);
        hub.wait_for(&id, &format!("mixed {status} finished"));
        assert_eq!(hub.job(&id)["children"][0]["rejected"], 2);
        bad.status.set("finished");
        hub.settle([delete(2)], "finished");
        let retried = hub.act(&id, "retry");
        assert_eq!((&retried["resent"], &retried["skipped"]), (&json!(1), &json!(["2"])));
        hub.ends(&id, "finished");
        let [first, _, again] = &bad.requests("POST")[..] else {
            panic!("it was sent again unasked")
        };
        assert_eq!((again.body.as_str(), good.mock.seen().len()), ("{\"id\":1}\n", 2));
        assert_ne!(first.headers["idempotency-key"], again.headers["idempotency-key"]);
    }
}

#[test]
fn an_add_is_retried_with_its_failed_update_and_stays_a_reject_after_one_that_arrived() {
    let child = JobChild::new("failed");
    let hub = hub_of("", &[&child.mock.url]);
    let update = |id| json!({"id": id, "_op": "update"});
    let id = reference_of(&hub.settle([json!({"id": 1}), update(1), json!({"id": 2})], "failed"));
    child.status.set("finished");
    hub.settle([update(2)], "finished");
    assert_eq!(hub.act(&id, "retry")["skipped"], json!(["2"]));
    assert_rejects(&hub.ends(&id, "failed")["children"][0], &[("2", "out of ink")]);
    let resent: String =
        child.requests("POST")[3..].iter().map(|request| request.body.as_str()).collect();
    assert_eq!(resent, lines([json!({"id": 1}), update(1)]));
}

#[test]
fn a_reference_is_not_forgotten_while_a_child_may_still_have_it() {
    let child = JobChild::new("finished");
    let hub = hub_of("[hub]\nhistory = '300ms'", &[&child.mock.url]);
    let is_trimmed = |id: &str| hub.call(&format!("GET /v1/jobs/{id}"), "").status == 404;
    let added = hub.push(numbered([1]));
    wait_until("it has ended", || is_trimmed(&added));
    child.status.set("processing");
    let deleted = hub.push([delete(1)]);
    hub.wait_for(&deleted, "processing processing");
    hub.act(&deleted, "cancel");
    sleep_ms(1200);
    child.status.set("finished");
    let again = hub.push([json!({"id": 1}), delete(1)]);
    wait_until("it has ended", || is_trimmed(&again));
    assert_eq!(child.requests("POST").len(), 4);
}

#[test]
fn with_polling_off_accepted_is_finished() {
    let child = JobChild::new("failed");
    let hub = hub_of("[hub]\npolling = false", &[&child.mock.url]);
    hub.settle(numbered([1, 1]), "finished");
    assert_eq!((child.requests("POST").len(), child.requests("GET").len()), (2, 0));
}

#[test]
fn a_fresh_answer_asks_the_children_and_a_stored_one_does_not() {
    for (settings, fresh, stored) in
        [("", "poll=true", ""), ("[hub]\npoll_children = true", "", "poll=false")]
    {
        let child = JobChild::new("queued");
        let hub = hub_of(settings, &[&child.mock.url]);
        let id = hub.push(numbered([1]));
        let ask =
            |query| hub.call(&format!("GET /v1/jobs/{id}?{query}"), "").json(200)["status"].clone();
        wait_until("the child has it", || ask(stored) == "queued");
        for status in ["processing", "queued"].repeat(10) {
            child.status.set(status);
            assert_eq!(ask(fresh), status);
        }
        let polls = || child.requests("GET").len();
        let is_unasked = || {
            let before = polls();
            ask(stored);
            polls() == before
        };
        wait_until("a stored answer comes with no poll", is_unasked);
    }
}

#[test]
fn cancel_drops_what_is_unsent_and_stops_polling_and_is_not_passed_on() {
    let late = dead_url();
    let slow = JobChild::new("processing");
    let quick = MapChild::new();
    let hub = hub_of("", &[&late, &slow.mock.url, &quick.mock.url]);
    let [cancelled, kept] = [1, 2].map(|version| hub.push([json!({"id": 1, "version": version})]));
    hub.wait_for(&cancelled, "processing to_be_sent processing finished");
    wait_until("it says why", || {
        hub.job(&kept)["children"][0]["error"]
            .as_str()
            .is_some_and(|why| why.contains("cannot connect"))
    });
    assert_eq!(hub.act(&cancelled, "cancel")["status"], "mixed");
    assert_eq!(hub.statuses(&cancelled), "mixed cancelled cancelled finished");
    let late = MapChild::at(&late, |_| None);
    slow.status.set("finished");
    hub.ends(&kept, "finished");
    assert_eq!(late.shelf.take_log(), [json!({"id": 1, "version": 2})]);
    let requests = slow.mock.seen().len();
    sleep_ms(200);
    assert_eq!((slow.mock.seen().len(), slow.requests("POST").len()), (requests, 2));
    assert_eq!(hub.act(&kept, "cancel")["status"], "finished");
    assert_eq!(hub.overview()["queue_bytes"], 0);
}

#[test]
fn a_job_can_be_cancelled_in_the_transform_and_the_next_goes_ahead() {
    let stuck = Mock::new(|request| {
        request.echo().after_ms(if request.body.contains("stuck") { 600_000 } else { 0 })
    });
    let child = MapChild::new();
    let hub = hub_of(&format!("[transform]\nservers = ['{}']", stuck.url), &[&child.mock.url]);
    let first = hub.push([json!({"id": "stuck"})]);
    wait_until("the transform has it", || !stuck.seen().is_empty());
    let second = hub.push(numbered([2]));
    assert_eq!(hub.statuses(&second), "initializing initializing");
    assert_eq!(hub.act(&first, "cancel")["status"], "cancelled");
    hub.ends(&second, "finished");
    assert_eq!(child.shelf.references(), ["2"]);
}

#[test]
fn a_child_that_gets_nothing_is_finished_at_once_and_a_sync_waits_for_earlier_work() {
    let slow = JobChild::new("processing");
    let idle = dead_url();
    let hub = hub_of("[distribute]\nmode = 'round-robin'", &[&slow.mock.url, &idle]);
    let id = hub.push(numbered([1]));
    let sync = hub.accept("/v1/sync", "");
    hub.wait_for(&id, "processing processing finished");
    hub.wait_for(&sync, "to_be_sent to_be_sent finished");
    slow.status.set("failed");
    hub.ends(&sync, "finished");
    assert_rejects(&hub.ends(&id, "mixed")["children"][0], &[("1", "out of ink")]);
}

#[test]
fn a_hub_is_a_child_that_gets_the_batch_tag_and_reports_just_its_own_rejects() {
    let refuses = Dial::new(true);
    let is_refusing = refuses.clone();
    let leaf = MapChild::refusing(move |request| {
        (is_refusing.get() && request.body.contains("13")).then(|| Answer::new(400, "unlucky"))
    });
    let lower = hub_of("", &[&leaf.mock.url]);
    let upper = hub_of("", &[&format!("{}/v1/jobs", lower.url)]);
    let id = upper.accept("/v1/jobs?batch=n%C3%A4chtlich", &lines(numbered(10..20)));
    let job = upper.ends(&id, "failed");
    assert_rejects(&job["children"][0], &[("13", "unlucky")]);
    assert_eq!(lower.job(job["children"][0]["job"].as_str().unwrap())["batch"], "nächtlich");
    refuses.set(false);
    leaf.shelf.take_log();
    upper.act(&id, "retry");
    upper.ends(&id, "finished");
    assert_eq!(leaf.shelf.take_log(), numbered([13]));
}

#[test]
fn a_sync_waits_for_a_child_hubs_children_even_with_polling_off() {
    let url = dead_url();
    let lower = hub_of("", &[&url]);
    let upper = hub_of("[hub]\npolling = false", &[&format!("{}/v1/jobs", lower.url)]);
    upper.ends(&upper.push(numbered([1])), "finished");
    let sync = upper.accept("/v1/sync", "");
    wait_until("the sync has been passed on", || {
        upper.job(&sync)["children"][0]["job"].is_string()
    });
    assert_ne!(upper.job(&sync)["status"], "finished");
    let leaf = MapChild::at(&url, |_| None);
    upper.ends(&sync, "finished");
    assert_eq!(leaf.shelf.references(), ["1"]);
}

#[test]
fn jobs_are_paged_and_history_is_trimmed_except_where_something_would_be_lost() {
    let child =
        MapChild::refusing(|request| request.body.contains("bad").then(|| Answer::new(422, "no")));
    let mut hub = hub_of("", &[&child.mock.url]);
    let ids: Vec<_> = (0..5).map(|id| hub.push(numbered([id]))).collect();
    let failed = reference_of(&hub.settle([json!({"id": "bad"}), delete(0)], "failed"));
    let list = |hub: &HubProcess, query: &str| {
        let page = hub.call(&format!("GET /v1/jobs?{query}"), "").json(200);
        (
            page["jobs"].as_array().unwrap().iter().map(reference_of).collect::<Vec<_>>(),
            page["next"].as_str().map(String::from),
        )
    };
    assert_eq!(
        list(&hub, &format!("limit=2&before={}", ids[4])),
        (vec![ids[3].clone(), ids[2].clone()], Some(ids[2].clone()))
    );
    assert_eq!(
        list(&hub, &format!("limit=2&before={}", ids[2])),
        (vec![ids[1].clone(), ids[0].clone()], None)
    );
    assert_eq!(list(&hub, "status=failed").0, [failed.as_str()]);

    hub.restart_with(&format!("[hub]\nhistory = '200ms'\n{}", child.table("a")));
    wait_until("only the failed job is left", || list(&hub, "").0 == [failed.as_str()]);
    hub.act(&failed, "cancel");
    wait_until("that is trimmed too", || list(&hub, "").0.is_empty());
    let placements = || {
        let database = rusqlite::Connection::open(hub.folder.path("hub-data/hub.db")).unwrap();
        database
            .query_row("SELECT count(*) FROM placements", [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    wait_until("the deleted reference is forgotten", || placements() == 5);
}
