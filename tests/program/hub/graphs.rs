//! Random graphs against a naive rebuild that shares no code with the hub: cycles, lists, dangling
//! links, re-parenting, deletes, changes of type and of rules, and kills. `HUB_GRAPHS=1000` makes it
//! a long run.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::rounds;
use crate::support::{Documents, HubProcess, MapChild, apply, reference_of, sleep_ms};

const TYPES: [&str; 3] = ["red", "green", "blue"];
const LINKS: [&str; 2] = ["one", "many"];
const REFERENCES: usize = 14;

/// A step is a link's name, after the type that it comes from if it is followed backwards.
type Step = (Option<&'static str>, &'static str);

/// The gather paths of the first two types, which are forwarded.
struct Rules([Vec<Vec<Step>>; 2]);

impl Rules {
    fn new(random: &mut Rng) -> Self {
        let mut path = || {
            (0..random.usize(1..=3))
                .map(|_| {
                    (random.bool().then(|| TYPES[random.usize(..3)]), LINKS[random.usize(..2)])
                })
                .collect()
        };
        Self([vec![path(), path()], vec![path()]])
    }

    fn toml(&self) -> String {
        let table = |(place, name): (usize, &&str)| {
            let step = |(from, link): &Step| {
                from.map_or(format!("->{link}"), |from| format!("<-{from}.{link}"))
            };
            let gathers = self.0.get(place).into_iter().flatten().enumerate();
            let gathers: String = gathers
                .map(|(nth, path)| {
                    format!("gather.g{nth} = {:?}\n", path.iter().map(step).collect::<Vec<_>>())
                })
                .collect();
            let forward = ["forward = ['a', 'b']", "forward = ['b']", ""][place];
            format!(
                "[consolidate.types.{name}]\ntransform = 'select(.n != 0) | del(.unused)'\nlinks = {{ one = 'one', many = 'many' }}\n{gathers}{forward}\n"
            )
        };
        TYPES.iter().enumerate().map(table).collect()
    }

    fn rebuild(&self, pushed: &Documents) -> Documents {
        let mut stored = pushed.clone();
        stored.retain(|_, document| document["n"] != 0);
        stored
            .values_mut()
            .for_each(|document| drop(document.as_object_mut().unwrap().remove("unused")));
        let links_to = |document: &Value, link: &str, target: &String| {
            let listed =
                document[link].as_array().cloned().unwrap_or_else(|| vec![document[link].clone()]);
            listed.into_iter().any(|id| reference_of(&json!({ "id": id })) == *target)
        };
        let follow = |from: BTreeSet<String>, &(source_type, link): &Step| {
            let is_reached = |(reference, document): &(&String, &Value)| {
                from.iter().any(|here| match source_type {
                    None => links_to(&stored[here], link, reference),
                    Some(name) => document["type"] == name && links_to(document, link, here),
                })
            };
            stored.iter().filter(is_reached).map(|(reference, _)| reference.clone()).collect()
        };
        let aggregate = |(reference, document): (&String, &Value)| {
            let paths = self.0.get(TYPES.iter().position(|name| document["type"] == *name)?)?;
            let mut whole = document.clone();
            for (nth, path) in paths.iter().enumerate() {
                whole[format!("g{nth}")] = path
                    .iter()
                    .fold([reference.clone()].into(), follow)
                    .iter()
                    .map(|end| stored[end].clone())
                    .collect();
            }
            Some((reference.clone(), whole))
        };
        stored.iter().filter_map(aggregate).collect()
    }
}

fn operation(random: &mut Rng, pushed: &Documents) -> Value {
    let id = random.usize(..REFERENCES);
    let kind = pushed.get(&id.to_string()).map(|document| document["type"].clone());
    let mut target = || match random.usize(..REFERENCES + 2) {
        id if id % 2 == 0 => json!(id),
        id => json!(id.to_string()),
    };
    let fields = [
        ("one", target()),
        ("many", json!([target(), target(), target()])),
        ("n", json!(random.u8(..8))),
        ("unused", json!(random.u8(..))),
    ];
    let mut operation = match (random.u8(..10), kind) {
        (0..2, _) => return json!({"id": id, "_op": "delete"}),
        (2..6, Some(_)) => json!({"id": id, "_op": "update"}),
        (_, kind) => {
            json!({"id": id, "type": kind.unwrap_or_else(|| TYPES[random.usize(..3)].into())})
        }
    };
    let share = if operation["_op"] == "update" { 1 } else { 3 };
    fields
        .into_iter()
        .filter(|_| random.u8(..4) < share)
        .for_each(|(name, value)| operation[name] = value);
    operation
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let children = [MapChild::new(), MapChild::new()];
    let [commit, aggregate] = [(); 2]
        .map(|()| format!("{{ documents = {}, after = '1h' }}", [1, 7, 1000][random.usize(..3)]));
    let distribute = ["mode = 'hash'", "mode = 'round-robin'", "mode = 'hash'\nfields = ['n']"]
        [seed as usize % 3];
    let settings = |rules: &Rules| {
        let children = children[0].table("a") + &children[1].table("b");
        format!(
            "[distribute]\n{distribute}\n{children}[consolidate]\ncommit = {commit}\naggregate = {aggregate}\n{}",
            rules.toml()
        )
    };
    let mut rules = Rules::new(&mut random);
    let mut pushed = Documents::new();
    let mut hub = HubProcess::start(&settings(&rules));
    for round in 0..12 {
        for _ in 0..random.usize(1..4) {
            let next = |_| {
                let operation = operation(&mut random, &pushed);
                apply(&mut pushed, &operation);
                operation
            };
            hub.push((0..if round == 0 { 15 } else { 1 + round % 4 }).map(next));
        }
        let sync = hub.accept("/v1/sync", "");
        if random.u8(..6) == 0 {
            sleep_ms(random.u64(..8));
            rules = if random.bool() { Rules::new(&mut random) } else { rules };
            hub.restart_with(&settings(&rules));
            hub.sync();
        }
        hub.ends(&sync, "finished");
        let [mut held, other] = [0, 1].map(|nth| children[nth].shelf.documents());
        assert!(
            held.values().all(|document| document["type"] == "red"
                && !other.contains_key(&reference_of(document))),
            "seed {seed}"
        );
        held.extend(other);
        assert_eq!(held, rules.rebuild(&pushed), "seed {seed}, round {round}:\n{}", rules.toml());
    }
    let jobs = hub.call("GET /v1/jobs?limit=1000", "").json(200);
    assert!(
        jobs["jobs"].as_array().unwrap().iter().all(|job| job["status"] == "finished"),
        "seed {seed}: {jobs:#}"
    );
}

#[test]
fn after_each_sync_the_children_hold_what_a_rebuild_would_give() {
    (0..rounds("HUB_GRAPHS", 15)).for_each(run);
}
