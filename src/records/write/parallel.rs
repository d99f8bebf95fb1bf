//! Spreads the making of an output over the cores, and keeps its order.

use std::collections::VecDeque;
use std::io;
use std::thread;

use crate::machine::{cores, outcome_of};

/// More than this would only wait for the one thread that writes.
const MOST_THREADS: usize = 8;

pub(super) fn threads() -> usize {
    cores().min(MOST_THREADS)
}

/// Gives several items at once to `work`, and its results to `take` in their order. Each item gets
/// a thread, so it should be about a millisecond of work or more.
pub(super) fn map_in_order<I: Send, O: Send>(
    items: impl Iterator<Item = io::Result<I>>,
    work: impl Fn(I) -> io::Result<O> + Sync,
    mut take: impl FnMut(O) -> io::Result<()>,
) -> io::Result<()> {
    let most_running = threads() + 1;
    let work = &work;
    thread::scope(|scope| {
        let mut running = VecDeque::new();
        for item in items {
            let item = item?;
            running.push_back(thread::Builder::new().spawn_scoped(scope, move || work(item))?);
            if running.len() > most_running
                && let Some(oldest) = running.pop_front()
            {
                take(outcome_of(oldest)?)?;
            }
        }
        running.into_iter().try_for_each(|oldest| take(outcome_of(oldest)?))
    })
}
