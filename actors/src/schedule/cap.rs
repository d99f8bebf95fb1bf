//! A limit that a server has shown, on a chunk's size or on chunks in flight. It is probed upward
//! now and then, since what caused it may have passed.

const LEAST_PATIENCE: u32 = 8;
const MOST_PATIENCE: u32 = 256;

#[derive(Debug)]
pub(super) struct Cap {
    limit: usize,
    /// The limit has been doubled, and nothing in the new upper half has succeeded yet.
    probing: bool,
    /// Successes between probes. Each failed probe doubles it.
    patience: u32,
    successes: u32,
}

impl Cap {
    pub fn unlimited() -> Self {
        Self { limit: usize::MAX, probing: false, patience: LEAST_PATIENCE, successes: 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether `amount` is more than the server is known to take.
    pub fn is_probe(&self, amount: usize) -> bool {
        amount > if self.probing { self.limit / 2 } else { self.limit }
    }

    /// Returns whether this is news, and not a failed probe or a limit already known.
    pub fn lower(&mut self, to: usize) -> bool {
        let to = to.max(1);
        if to >= self.limit {
            return false;
        }
        let is_news = !self.probing;
        if self.probing {
            self.patience = (self.patience * 2).min(MOST_PATIENCE);
        }
        (self.limit, self.probing, self.successes) = (to, false, 0);
        is_news
    }

    pub fn succeeded(&mut self, amount: usize) {
        if amount <= self.limit / 2 {
            return;
        }
        self.successes += 1;
        if self.probing {
            self.patience = LEAST_PATIENCE;
        }
        if self.probing || self.successes >= self.patience {
            (self.limit, self.probing) = (self.limit.saturating_mul(2), true);
        }
    }
}
