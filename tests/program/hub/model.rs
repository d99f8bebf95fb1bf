//! Random operations in every mode, with the hub killed and its children failing. In the end the
//! children must equal a plain map. `HUB_KILLS=500` makes it a long run.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use serde_json::{Value, json};

use super::rounds;
use crate::support::{
    Answer, Dial, Documents, HubProcess, Mock, Shelf, apply, child, lines, reference_of, request,
    sleep_ms,
};

const KILLS_FOR_A_SEED: u64 = 5;
const REFERENCES: usize = 60;
const ZONES: [&str; 3] = ["a", "b", "c"];
const MODES: [&str; 5] = [
    "mode = 'mirror'",
    "mode = 'round-robin'",
    "mode = 'hash'",
    "mode = 'hash'\nfields = ['zone']",
    "mode = 'value'\nfields = ['zone']",
];

/// Fails one request in five while `is_stormy`, before or after applying it. If it `keeps_jobs`, it
/// applies a delivery only at some later poll, so a hub that sends too early is caught out of order.
fn unreliable_child(seed: u64, keeps_jobs: bool, is_stormy: Dial<bool>) -> (Shelf, Mock) {
    let shelf = Shelf::default();
    let state = Mutex::new((Rng::with_seed(seed), HashMap::new()));
    let own = shelf.clone();
    let mock = Mock::new(move |request| {
        let (random, jobs) = &mut *state.lock().unwrap();
        let luck = if is_stormy.get() { random.u8(..20) } else { 19 };
        let answer = match request.path.strip_prefix("/jobs/") {
            _ if luck < 3 => return Answer::new([500, 503, 429][luck as usize], "not now"),
            Some(_) if luck < 10 => Answer::new(200, r#"{"status": "processing"}"#),
            Some(key) => {
                own.apply(&std::mem::take(jobs.get_mut(key).unwrap()) as &String);
                Answer::new(200, r#"{"status": "finished"}"#)
            }
            None if keeps_jobs => {
                let key = &request.headers["idempotency-key"];
                jobs.entry(key.clone()).or_insert_with(|| request.body.clone());
                Answer::new(202, "{}").header("location", &format!("/jobs/{key}"))
            }
            None => {
                own.apply(&request.body);
                Answer::new(200, "done")
            }
        };
        if luck == 3 { answer.cut_short() } else { answer }
    });
    (shelf, mock)
}

/// One that the hub has no reason to reject.
fn operation(random: &mut Rng, model: &Documents, version: usize) -> Value {
    let id = random.usize(..REFERENCES);
    match random.u8(..10) {
        0..2 => json!({"id": id.to_string(), "_op": "delete", "version": version}),
        2..5 if model.contains_key(&id.to_string()) => {
            json!({"id": id, "_op": "update", "version": version, format!("f{}", version % 3): version})
        }
        _ => json!({"id": id, "zone": ZONES[random.usize(..3)], "version": version}),
    }
}

fn check(seed: u64, mode: &str, overview: &Value, children: &[(Shelf, Mock)], model: &Documents) {
    let is_mirror = mode.contains("mirror");
    let mut union = Documents::new();
    for (place, ((shelf, _), zone)) in children.iter().zip(ZONES).enumerate() {
        let mut latest = HashMap::new();
        for operation in shelf.take_log() {
            let Some(version) = operation["version"].as_u64() else { continue };
            let before = latest.insert(reference_of(&operation), version);
            assert!(before <= Some(version), "seed {seed}: {operation} came after {before:?}");
        }
        let held = shelf.documents();
        assert_eq!(overview["children"][place]["documents"], held.len(), "seed {seed}");
        assert!(!is_mirror || held == *model, "seed {seed}: a mirror differs");
        if mode.contains("value") {
            assert!(held.values().all(|document| document["zone"] == zone), "seed {seed}");
        }
        for (reference, document) in held {
            let is_new = union.insert(reference, document).is_none();
            assert!(is_new || is_mirror, "seed {seed}: one is held twice");
        }
    }
    assert_eq!(union, *model, "seed {seed}");
    assert_eq!(overview["queue_bytes"], 0, "seed {seed}");
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mode = MODES[seed as usize % MODES.len()];
    let is_stormy = Dial::new(true);
    let children =
        ZONES.map(|_| unreliable_child(random.u64(..), random.bool(), is_stormy.clone()));
    let table = |((_, mock), zone): (&(Shelf, Mock), &str)| {
        child(zone, &mock.url)
            + &if mode.contains("value") { format!("values = ['{zone}']\n") } else { String::new() }
    };
    let mut hub = HubProcess::start(&format!(
        "[distribute]\n{mode}\n{}",
        children.iter().zip(ZONES).map(table).collect::<String>()
    ));
    let url = hub.url.clone();
    let mut killer_random = random.fork();
    let mut model = Documents::new();
    let mut jobs = Vec::new();
    let mut version = 0;
    thread::scope(|scope| {
        let killer = scope.spawn(|| {
            for _ in 0..KILLS_FOR_A_SEED {
                sleep_ms(killer_random.u64(..150));
                hub.restart();
            }
        });
        while !killer.is_finished() && jobs.len() < 60 {
            let next = |_| {
                version += 1;
                let operation = operation(&mut random, &model, version);
                apply(&mut model, &operation);
                operation
            };
            let body = lines((0..=jobs.len() % 12).map(next));
            let key = format!("idempotency-key: {}", jobs.len());
            let answered = std::iter::repeat_with(|| {
                request(&url, "POST /v1/jobs", &[&key], &body).inspect_err(|_| sleep_ms(5)).ok()
            });
            jobs.push(reference_of(&answered.take(20_000).flatten().next().unwrap().json(202)));
            sleep_ms(random.u64(..20));
        }
    });
    is_stormy.set(false);
    hub.sync();
    jobs.iter().for_each(|id| drop(hub.ends(id, "finished")));
    check(seed, mode, &hub.overview(), &children, &model);
    println!("seed {seed}: {version} operations in {} jobs, {KILLS_FOR_A_SEED} kills", jobs.len());
}

#[test]
fn the_children_end_equal_to_a_plain_map() {
    let seeds = rounds("HUB_KILLS", 25).div_ceil(KILLS_FOR_A_SEED);
    thread::scope(|scope| {
        for first in 0..MODES.len() as u64 {
            scope.spawn(move || (first..seeds).step_by(MODES.len()).for_each(run));
        }
    });
}
