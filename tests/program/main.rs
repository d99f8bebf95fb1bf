//! The real binary and the public library, driven as users drive them.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[path = "../../load-tests/chaos/storm.rs"]
mod storm;
mod support;

mod apis;
mod bad_records;
mod docs;
mod failover;
mod filters;
mod fleets;
mod formats;
mod hub;
mod jq;
mod layers;
mod library;
mod limits;
mod protocol;
mod resume;
mod run;
mod security;
mod services;
mod settings;
mod shards;
mod tracking;
mod watching;

#[test]
fn killing_and_freezing_workers_and_the_run_loses_and_doubles_nothing() {
    let totals = storm::rage(support::PROGRAM.as_ref(), 1, 20);
    assert!(totals.workers_killed > 0 && totals.runs_killed > 0, "{totals:?}");
}
