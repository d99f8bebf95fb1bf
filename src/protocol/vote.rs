//! The length that all vectors must have. Unless it is known, the servers' first replies vote on
//! it, so that a server with the wrong model does not set it just by answering first.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chunkrelay_actors::{Failure, FailureKind};

/// Time for the other servers to pass their pings and be given a chunk, and then to answer it.
const LEAST_WAIT: Duration = Duration::from_millis(100);
const MOST_WAIT: Duration = Duration::from_secs(10);
const RECOUNT_EVERY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct VectorLength(Mutex<Poll>);

#[derive(Default)]
struct Poll {
    decided: Option<usize>,
    voters: Vec<Voter>,
}

#[derive(Default)]
struct Voter {
    vote: Option<usize>,
    in_flight: usize,
}

/// A request in flight, whose reply may bring a vote.
pub(super) struct Ballot<'a> {
    length: &'a VectorLength,
    voter: usize,
}

impl VectorLength {
    /// Has no effect once it is decided.
    pub fn set(&self, length: usize) {
        self.poll().decided.get_or_insert(length);
    }

    pub(super) fn add_voter(&self) -> usize {
        let mut poll = self.poll();
        poll.voters.push(Voter::default());
        poll.voters.len() - 1
    }

    pub(super) fn ballot(&self, voter: usize) -> Ballot<'_> {
        self.poll().voters[voter].in_flight += 1;
        Ballot { length: self, voter }
    }

    fn poll(&self) -> MutexGuard<'_, Poll> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ballot<'_> {
    pub async fn cast(&self, length: usize) -> Result<(), Failure> {
        let started = Instant::now();
        self.length.poll().voters[self.voter].vote = Some(length);
        loop {
            let decided = self.length.poll().count(started.elapsed())?;
            match decided {
                None => tokio::time::sleep(RECOUNT_EVERY).await,
                Some(right) if right == length => return Ok(()),
                Some(right) => {
                    let message = format!(
                        "its vectors have {length} numbers, and not the {right} of --dimensions or of the results so far"
                    );
                    return Err(Failure::new(FailureKind::Fault, message));
                }
            }
        }
    }
}

impl Drop for Ballot<'_> {
    fn drop(&mut self) {
        self.length.poll().voters[self.voter].in_flight -= 1;
    }
}

impl Poll {
    /// `None` while it is worth waiting for more votes.
    fn count(&mut self, waited: Duration) -> Result<Option<usize>, Failure> {
        if self.decided.is_some() {
            return Ok(self.decided);
        }
        let mut tally = BTreeMap::<usize, usize>::new();
        self.voters
            .iter()
            .filter_map(|voter| voter.vote)
            .for_each(|length| *tally.entry(length).or_default() += 1);
        let most = tally.values().copied().max().unwrap_or(0);
        let more_may_come =
            |voter: &Voter| voter.vote.is_none() && (voter.in_flight > 0 || waited < LEAST_WAIT);
        if most * 2 <= self.voters.len()
            && waited < MOST_WAIT
            && self.voters.iter().any(more_may_come)
        {
            return Ok(None);
        }
        let leaders: Vec<_> = tally
            .into_iter()
            .filter(|&(_, votes)| votes == most)
            .map(|(length, _)| length)
            .collect();
        let [length] = leaders[..] else {
            let message = format!(
                "the servers give vectors of different lengths, {leaders:?}; pass --dimensions with the right one"
            );
            return Err(Failure::new(FailureKind::Misconfigured, message));
        };
        Ok(Some(*self.decided.insert(length)))
    }
}
