//! A limit that a server has shown, on a chunk's size or on chunks in flight. It is probed upward
//! now and then, since what caused it may have passed.

const LEAST_PATIENCE: u32 = 8;
const MOST_PATIENCE: u32 = 256;

#[derive(Debug)]
pub(super) struct Cap {
    limit: usize,
    /// The limit has been doubled, and nothing in the new upper half has succeeded yet.
    is_probing: bool,
    /// Successes between probes. Each failed probe doubles it.
    patience: u32,
    successes: u32,
}

impl Cap {
    pub fn unlimited() -> Self {
        Self { limit: usize::MAX, is_probing: false, patience: LEAST_PATIENCE, successes: 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether `amount` is more than the server is known to take.
    pub fn is_probe(&self, amount: usize) -> bool {
        let proven = if self.is_probing { self.limit / 2 } else { self.limit };
        amount > proven
    }

    /// Returns whether this is news, and not a failed probe or a limit already known.
    pub fn lower(&mut self, to: usize) -> bool {
        let to = to.max(1);
        if to >= self.limit {
            return false;
        }
        let is_news = !self.is_probing;
        if self.is_probing {
            self.patience = (self.patience * 2).min(MOST_PATIENCE);
        }
        self.limit = to;
        self.is_probing = false;
        self.successes = 0;
        is_news
    }

    pub fn succeeded(&mut self, amount: usize) {
        if amount <= self.limit / 2 {
            return;
        }
        self.successes += 1;
        if self.is_probing {
            self.patience = LEAST_PATIENCE;
        }
        if self.is_probing || self.successes >= self.patience {
            self.limit = self.limit.saturating_mul(2);
            self.is_probing = true;
        }
    }
}
