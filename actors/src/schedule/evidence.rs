//! When a record has failed often enough, and fairly enough, to be rejected.
//!
//! A failure counts only if the record has failed that way before, and the server was *vouched
//! for*: it finished other work that was sent after the record last failed. So one outage, however
//! long, gives no count.

use std::collections::BTreeMap;

use super::AttemptId;
use super::chance::Chance;
use crate::{FailureKind, ServerNumber};

/// The accepted odds that chance alone fails a sound record often enough to be rejected.
const ODDS_OF_A_MISTAKE: f64 = 1e-9;
/// While nothing succeeds there are no odds to go by, so it takes what it would among calm servers.
const COUNTS_WHILE_NOTHING_SUCCEEDS: u32 = 9;
const SLIGHT_FAILURES: u32 = 3;
const COUNTS_ON_TWO_SERVERS: u32 = 2;
const COUNTS_ON_THE_ONLY_SERVER: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// The latest attempt, of any chunk, that had been sent when the record last failed.
    failed_as_of: AttemptId,
    kinds_seen: Vec<FailureKind>,
    failures: u32,
    /// Those of the failures that count against it, by the server that saw them.
    counts: BTreeMap<ServerNumber, u32>,
    /// Those of the counts that chance cannot explain.
    firm_counts: u32,
    /// The last verdict was [`Verdict::RepeatHere`].
    repeats_at_once: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Reject,
    /// Send it to the same server before anything else. A server that fails every other request,
    /// or dies at intervals, could otherwise pass the other work and fail the record each time.
    RepeatHere,
    TryNextServer,
    /// It has failed often enough, but another server has yet to see it.
    AwaitSecondWitness,
}

/// One failure of the record, alone in its chunk.
pub(super) struct Testimony {
    pub server: ServerNumber,
    pub kind: FailureKind,
    pub was_vouched_for: bool,
    /// No sample has succeeded, and records are to be rejected all the same.
    pub is_guard_waived: bool,
    pub is_only_server: bool,
    pub latest_attempt: AttemptId,
}

impl Evidence {
    pub fn is_vouched_for_by(&self, success: AttemptId) -> bool {
        success > self.failed_as_of
    }

    /// Whether its failures have begun to count, so that further tries are only to confirm them.
    pub fn is_being_confirmed(&self) -> bool {
        !self.counts.is_empty()
    }

    /// Whether it has failed so few times that simply trying again is likely to mend it.
    pub fn is_slight(&self) -> bool {
        self.failures <= SLIGHT_FAILURES
    }

    pub fn repeats_at_once(&self) -> bool {
        self.repeats_at_once
    }

    pub fn weigh(&mut self, testimony: &Testimony, chance: &Chance) -> Verdict {
        self.failures += 1;
        self.failed_as_of = testimony.latest_attempt;
        let was_a_repeat = std::mem::take(&mut self.repeats_at_once);
        let is_the_same_again = self.kinds_seen.contains(&testimony.kind);
        if !is_the_same_again {
            self.kinds_seen.push(testimony.kind);
        }
        if !(testimony.was_vouched_for && is_the_same_again) {
            return Verdict::TryNextServer;
        }
        *self.counts.entry(testimony.server).or_default() += 1;
        self.firm_counts += u32::from(!testimony.kind.may_be_chance());
        let has_second_witness = self.counts.len() > 1;
        let least =
            if has_second_witness { COUNTS_ON_TWO_SERVERS } else { COUNTS_ON_THE_ONLY_SERVER };
        let is_beyond_chance = if testimony.is_guard_waived {
            self.counts.values().sum::<u32>() >= COUNTS_WHILE_NOTHING_SUCCEEDS
        } else {
            chance.odds_of(&self.counts) < ODDS_OF_A_MISTAKE
        };
        if self.firm_counts < least && !is_beyond_chance {
            self.repeats_at_once = testimony.kind.may_be_chance() && !was_a_repeat;
            if self.repeats_at_once { Verdict::RepeatHere } else { Verdict::TryNextServer }
        } else if has_second_witness || testimony.is_only_server {
            Verdict::Reject
        } else {
            Verdict::AwaitSecondWitness
        }
    }
}
