//! How likely it is that a sound record fails again and again, given how attempts have gone of late.

use std::collections::BTreeMap;

use crate::ServerNumber;

/// Old attempts fade, so that a long calm cannot hide the start of a bad spell.
const MEMORY: f64 = 0.96;
/// These keep a short history from looking perfect, though most servers nearly are.
const IMAGINED_FAULTS: f64 = 0.1;
const IMAGINED_SUCCESSES: f64 = 1.0;

/// A *passing* fault is a failure of records that are known to be sound.
#[derive(Clone, Copy, Debug, Default)]
struct History {
    successes: f64,
    passing_faults: f64,
}

impl History {
    fn succeeded(&mut self) {
        self.successes = self.successes * MEMORY + 1.0;
        self.passing_faults *= MEMORY;
    }

    /// If the record is sound, each failure shows that faults are more common than they seemed, and
    /// so makes the next one likelier.
    fn odds_of(self, failures: u32) -> f64 {
        let faults = self.passing_faults + IMAGINED_FAULTS;
        let attempts = faults + self.successes + IMAGINED_SUCCESSES;
        (0..failures).map(f64::from).map(|more| (faults + more) / (attempts + more)).product()
    }
}

#[derive(Debug, Default)]
pub(super) struct Chance {
    pool: History,
    servers: BTreeMap<ServerNumber, History>,
}

impl Chance {
    pub fn succeeded(&mut self, server: ServerNumber) {
        self.pool.succeeded();
        self.servers.entry(server).or_default().succeeded();
    }

    /// Counts a passing fault.
    pub fn excuse(&mut self, server: ServerNumber) {
        self.pool.passing_faults += 1.0;
        self.excuse_apart(server);
    }

    /// The same, for a server whose faults say nothing of the others.
    pub fn excuse_apart(&mut self, server: ServerNumber) {
        self.servers.entry(server).or_default().passing_faults += 1.0;
    }

    /// The odds that a sound record fails this often on each of these servers. They may be flaky
    /// each in its own way, or all for one reason, so the likelier of the two is taken.
    pub fn odds_of(&self, failures: &BTreeMap<ServerNumber, u32>) -> f64 {
        let apart = failures.iter().map(|(server, &failures)| {
            self.servers.get(server).copied().unwrap_or_default().odds_of(failures)
        });
        self.pool.odds_of(failures.values().sum()).max(apart.product())
    }
}
