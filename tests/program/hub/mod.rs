//! The hub, through its API, its commands and the library.

mod commands;
mod consolidation;
mod delivery;
mod engines;
mod graphs;
mod intake;
mod model;
mod music;
mod rebuilds;
mod routing;
mod statuses;
mod storage;

use serde_json::{Value, json};

fn numbered(ids: impl IntoIterator<Item = usize>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}

fn delete(id: impl Into<Value>) -> Value {
    json!({ "id": id.into(), "_op": "delete" })
}

fn update(id: &str, field: &str, value: impl Into<Value>) -> Value {
    json!({"id": id, "_op": "update", field: value.into()})
}

/// Each reject of a job or a child, as `reference: error`.
fn rejects_in(holder: &Value) -> Vec<String> {
    let words = |reject: &Value| {
        format!(
            "{}: {}",
            reject["reference"].as_str().unwrap_or("?"),
            reject["error"].as_str().unwrap()
        )
    };
    holder["rejects"].as_array().unwrap().iter().map(words).collect()
}

#[track_caller]
fn assert_rejects(holder: &Value, expected: &[(&str, &str)]) {
    let rejects = rejects_in(holder);
    let matches = |(reject, (reference, words)): (&String, &(&str, &str))| {
        reject.starts_with(&format!("{reference}: ")) && reject.contains(words)
    };
    assert!(
        rejects.len() == expected.len() && rejects.iter().zip(expected).all(matches),
        "{rejects:#?}"
    );
}

/// A number of rounds from the environment, for a longer run.
fn rounds(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |count| count.parse().unwrap())
}
