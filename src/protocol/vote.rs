//! The length that all vectors must have. Unless it is known, the servers' first replies vote on
//! it, so that a server with the wrong model does not set it just by answering first.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chunkrelay_actors::{Failure, FailureKind};
use tokio::sync::Notify;

/// Time for the other servers to pass their pings and be given a chunk, and then to answer it.
const LEAST_WAIT: Duration = Duration::from_millis(100);
const MOST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct VectorLength {
    poll: Mutex<Poll>,
    /// Wakes the replies that wait for the result, whenever a recount might give one.
    changed: Notify,
}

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
        self.changed.notify_waiters();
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

    async fn result(&self) -> Result<usize, Failure> {
        let started = Instant::now();
        loop {
            // Made before the count, so that no change after it is missed.
            let changed = self.changed.notified();
            let waited = started.elapsed();
            if let Some(length) = self.poll().count(waited)? {
                return Ok(length);
            }
            let limit = if waited < LEAST_WAIT { LEAST_WAIT } else { MOST_WAIT };
            let _ = tokio::time::timeout(limit.saturating_sub(waited), changed).await;
        }
    }

    fn poll(&self) -> MutexGuard<'_, Poll> {
        self.poll.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ballot<'_> {
    /// Votes for `length`, and fails if another one wins.
    pub async fn cast(&self, length: usize) -> Result<(), Failure> {
        self.length.poll().voters[self.voter].vote = Some(length);
        self.length.changed.notify_waiters();
        let right = self.length.result().await?;
        if right == length {
            return Ok(());
        }
        let message = format!(
            "its vectors have {length} numbers, and not the {right} of --dimensions or of the results so far"
        );
        Err(Failure::new(FailureKind::Fault, message))
    }
}

impl Drop for Ballot<'_> {
    fn drop(&mut self) {
        self.length.poll().voters[self.voter].in_flight -= 1;
        self.length.changed.notify_waiters();
    }
}

impl Poll {
    /// `None` while it is worth waiting for more votes.
    fn count(&mut self, waited: Duration) -> Result<Option<usize>, Failure> {
        if self.decided.is_some() {
            return Ok(self.decided);
        }
        let mut tally = BTreeMap::<usize, usize>::new();
        for length in self.voters.iter().filter_map(|voter| voter.vote) {
            *tally.entry(length).or_default() += 1;
        }
        let most = tally.values().copied().max().unwrap_or(0);
        let has_majority = most * 2 > self.voters.len();
        let may_yet_vote =
            |voter: &Voter| voter.vote.is_none() && (voter.in_flight > 0 || waited < LEAST_WAIT);
        if !has_majority && waited < MOST_WAIT && self.voters.iter().any(may_yet_vote) {
            return Ok(None);
        }
        tally.retain(|_, votes| *votes == most);
        let leaders: Vec<_> = tally.into_keys().collect();
        let [length] = leaders[..] else {
            let message = format!(
                "the servers give vectors of different lengths, {leaders:?}; pass --dimensions with the right one"
            );
            return Err(Failure::new(FailureKind::Misconfigured, message));
        };
        self.decided = Some(length);
        Ok(self.decided)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ballots<const N: usize>(length: &VectorLength) -> [Ballot<'_>; N] {
        std::array::from_fn(|_| length.ballot(length.add_voter()))
    }

    /// Fails where only the last limit would have ended the wait.
    async fn promptly<T>(votes: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = votes.await;
        assert!(started.elapsed() < MOST_WAIT);
        result
    }

    #[tokio::test]
    async fn the_first_reply_waits_for_the_others_and_can_be_outvoted() {
        let length = VectorLength::default();
        let [first, second, third] = ballots(&length);
        let later = async {
            tokio::time::sleep(LEAST_WAIT * 2).await;
            tokio::join!(second.cast(384), third.cast(384))
        };
        let (first, (second, third)) =
            promptly(async { tokio::join!(first.cast(768), later) }).await;
        assert!(first.is_err() && second.is_ok() && third.is_ok());
    }

    #[tokio::test]
    async fn a_server_whose_request_ends_with_no_vote_is_not_waited_for() {
        for fails_after in [Duration::ZERO, LEAST_WAIT * 2] {
            let length = VectorLength::default();
            let [voting, failing] = ballots(&length);
            let fail = async {
                tokio::time::sleep(fails_after).await;
                drop(failing);
            };
            let (result, ()) = promptly(async { tokio::join!(voting.cast(384), fail) }).await;
            assert!(result.is_ok());
        }
    }
}
