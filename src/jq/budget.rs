//! Stops a filter that would never end or would overflow the stack, for callers that cannot simply
//! kill its process. jaq has no hook for that, but every loop and recursion tests or adds a value.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// A thread that runs filters under a budget needs a stack of this size.
pub const STACK_BYTES: usize = 64 << 20;
/// Counted and not timed, so that the same document always has the same fate. It is a few seconds.
const MOST_STEPS: u64 = 5_000_000;

#[derive(Clone, Copy)]
struct Budget {
    steps_left: u64,
    stack_start: usize,
}

thread_local! {
    static BUDGET: Cell<Option<Budget>> = const { Cell::new(None) };
}

struct Spent(String);

fn stack_place() -> usize {
    std::ptr::from_ref(std::hint::black_box(&Cell::new(0_u8))).addr()
}

/// An error continues a sentence about the filter.
pub fn within_budget<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    BUDGET.set(Some(Budget { steps_left: MOST_STEPS, stack_start: stack_place() }));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    BUDGET.set(None);
    outcome.unwrap_or_else(|panic| {
        Err(panic.downcast::<Spent>().map_or_else(|_| "crashed".into(), |spent| spent.0))
    })
}

/// It unwinds, so that a `try` in the filter cannot carry on.
pub(super) fn spend() {
    let Some(Budget { steps_left, stack_start }) = BUDGET.get() else { return };
    let why = if steps_left == 0 {
        format!("does not end within {MOST_STEPS} steps")
    } else if stack_start.abs_diff(stack_place()) > STACK_BYTES / 4 {
        "recurses too deeply".into()
    } else {
        return BUDGET.set(Some(Budget { steps_left: steps_left - 1, stack_start }));
    };
    BUDGET.set(None);
    resume_unwind(Box::new(Spent(why)))
}
