//! Spreads the making of an output over the cores, and keeps its order.

use std::collections::VecDeque;
use std::io;
use std::thread;

use crate::machine::{cores, outcome_of};

/// More than this would only wait for the one thread that writes.
const MOST_THREADS: usize = 8;
/// Beyond this, no item is read until an earlier one is done, so huge records go one at a time.
const MOST_BYTES_IN_HAND: usize = 64 << 20;

pub(super) fn threads() -> usize {
    cores().min(MOST_THREADS)
}

/// Gives several items at once to `work`, and its results to `take` in their order. Each item gets
/// a thread, so it should be about a millisecond of work or more.
pub(super) fn map_in_order<I: AsRef<[u8]> + Send, O: Send>(
    items: impl Iterator<Item = io::Result<I>>,
    work: impl Fn(I) -> io::Result<O> + Sync,
    mut take: impl FnMut(O) -> io::Result<()>,
) -> io::Result<()> {
    // One more than the cores keeps them busy while a result is taken.
    let most_running = threads() + 1;
    let work = &work;
    thread::scope(|scope| {
        let mut running = VecDeque::new();
        let mut bytes_in_hand = 0;
        for item in items {
            let item = item?;
            let bytes = item.as_ref().len();
            bytes_in_hand += bytes;
            running.push_back((
                bytes,
                thread::Builder::new().spawn_scoped(scope, move || work(item))?,
            ));
            while (running.len() > most_running || bytes_in_hand > MOST_BYTES_IN_HAND)
                && let Some((bytes, oldest)) = running.pop_front()
            {
                bytes_in_hand -= bytes;
                take(outcome_of(oldest)?)?;
            }
        }
        running.into_iter().try_for_each(|(_, oldest)| take(outcome_of(oldest)?))
    })
}

#[test]
fn a_huge_item_is_done_before_the_next_is_read() {
    let huge = vec![0; MOST_BYTES_IN_HAND + 1];
    let steps = std::cell::RefCell::new(Vec::new());
    let note = |step| steps.borrow_mut().push(step);
    let items = [&huge; 2].into_iter().inspect(|_| note("read")).map(Ok);
    let take = |()| {
        note("taken");
        Ok(())
    };
    map_in_order(items, |_| Ok(()), take).unwrap();
    assert_eq!(*steps.borrow(), ["read", "taken", "read", "taken"]);
}
