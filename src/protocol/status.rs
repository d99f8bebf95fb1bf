//! The statuses that a job can have, at a hub or at any server that answers 202.

use serde::{Deserialize, Serialize};

/// How far a job has got, as a whole or at one child.
// The order matters: `is_permanent` and `of_all` go by it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    /// A child is working on it.
    Processing,
    /// It is stored, and not yet routed.
    Initializing,
    /// It waits in a child's queue at the hub.
    ToBeSent,
    /// A child has accepted it, and not yet begun.
    Queued,
    /// All of it has arrived.
    Finished,
    /// Some of it was rejected.
    Failed,
    /// It was cancelled before it had finished.
    Cancelled,
    /// Its parts ended in different ways.
    Mixed,
    /// A child no longer knows the job that it gave for it.
    InvalidId,
}

impl JobStatus {
    /// Whether it stays as it is, unless the job is retried.
    pub fn is_permanent(self) -> bool {
        self >= Self::Finished
    }

    /// The status of a whole with these parts: `processing` if any is, else another temporary
    /// status, else the one that they share, else `mixed`.
    pub(crate) fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let combine = |one: Self, other: Self| match one.min(other) {
            first if !first.is_permanent() || one == other => first,
            _ => Self::Mixed,
        };
        parts.into_iter().reduce(combine).unwrap_or(Self::Finished)
    }
}

/// As the API spells it.
impl std::fmt::Display for JobStatus {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[test]
fn a_whole_has_the_status_that_its_parts_give() {
    use JobStatus::*;
    let table: [(&[JobStatus], &str); 6] = [
        (&[Finished, ToBeSent, Processing, Failed], "processing"),
        (&[Failed, Finished, ToBeSent], "to_be_sent"),
        (&[InvalidId, InvalidId], "invalid_id"),
        (&[Finished, Cancelled, Finished], "mixed"),
        (&[Mixed, Mixed], "mixed"),
        (&[], "finished"),
    ];
    for (parts, whole) in table {
        assert_eq!(JobStatus::of_all(parts.iter().copied()).to_string(), whole);
    }
}
