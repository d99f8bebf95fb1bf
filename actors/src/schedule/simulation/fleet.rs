//! An imaginary server, and what can be wrong with it or with a record.

use std::ops::Range;
use std::time::Duration;

use super::{ms, secs};
use crate::schedule::Moment;
use crate::{Failure, FailureKind, PING_TIMEOUT, Records, Reply};

const NETWORK: Duration = Duration::from_micros(200);

/// What a record does to a server. It is the record's first byte.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Nature {
    Sound = b's',
    /// Sound, but it takes the server's `heavy_time`.
    Heavy = b'w',
    Refused = b'r',
    Faulting = b'f',
    Exhausting = b'm',
    Lethal = b'k',
    Hanging = b'h',
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Dead,
    Frozen,
    /// It passes pings and never answers a chunk.
    Swallowing,
    /// It passes pings and fails every chunk.
    Failing(FailureKind),
    /// It fails every record that it has not processed before, as a cache does whose source is down.
    Cached,
    /// It fails this many requests in a hundred, at random.
    Flaky(u32),
    Slow(u32),
    /// It is busy beyond this many chunks.
    Crowded(usize),
}

#[derive(Clone, Debug)]
pub struct Model {
    pub slots: usize,
    pub per_chunk: Duration,
    pub per_record: Duration,
    pub heavy_time: Duration,
    pub pings_wait_for_a_slot: bool,
    /// Chunks that are sent to it together arrive in reverse order.
    pub reverses_arrivals: bool,
    pub size_limit: Option<(usize, FailureKind)>,
    pub fault_odds: f64,
    pub fails_every_other: bool,
    pub restart_time: Duration,
    pub troubles: Vec<(Range<Moment>, Trouble)>,
}

impl Model {
    pub fn taking(per_chunk: Duration) -> Self {
        Self {
            slots: 2,
            per_chunk,
            per_record: Duration::ZERO,
            heavy_time: secs(3),
            pings_wait_for_a_slot: false,
            reverses_arrivals: false,
            size_limit: None,
            fault_odds: 0.0,
            fails_every_other: false,
            restart_time: ms(300),
            troubles: Vec::new(),
        }
    }

    pub fn with(mut self, during: Range<Moment>, trouble: Trouble) -> Self {
        self.troubles.push((during, trouble));
        self
    }
}

pub enum Answer {
    At(Moment, Result<Reply, Failure>),
    Dies,
    Never,
}

pub struct Server {
    pub model: Model,
    slots_free_at: Vec<Moment>,
    requests: u64,
    /// The latest record that it has processed.
    cached_up_to: Vec<u8>,
}

pub fn failure(kind: FailureKind) -> Failure {
    Failure::new(kind, kind.class())
}

/// What a sound server makes of a record: the record, `expansion` times over.
pub fn result_of(record: &[u8], expansion: usize, text: &mut Vec<u8>) {
    (0..expansion).for_each(|_| text.extend_from_slice(record));
    text.push(b'\n');
}

impl Server {
    pub fn new(model: Model) -> Self {
        Self {
            slots_free_at: vec![Moment::ZERO; model.slots],
            model,
            requests: 0,
            cached_up_to: Vec::new(),
        }
    }

    pub fn die(&mut self) {
        self.slots_free_at.fill(Moment::ZERO);
    }

    fn troubles(&self, now: Moment) -> impl Iterator<Item = Trouble> {
        self.model
            .troubles
            .iter()
            .filter(move |(when, _)| when.contains(&now))
            .map(|(_, what)| *what)
    }

    fn suffers(&self, trouble: Trouble, now: Moment) -> bool {
        self.troubles(now).any(|other| other == trouble)
    }

    /// When something due at `moment` happens, given that a frozen server does nothing.
    fn thawed(&self, mut moment: Moment) -> Moment {
        let freezes = || self.model.troubles.iter().filter(|(_, what)| *what == Trouble::Frozen);
        while let Some((when, _)) = freezes().find(|(when, _)| when.contains(&moment)) {
            moment = when.end;
        }
        moment
    }

    pub fn ping(&self, now: Moment) -> (Moment, Result<(), Failure>) {
        if self.suffers(Trouble::Dead, now) {
            return (now + NETWORK, Err(failure(FailureKind::Unreachable)));
        }
        let free_at = self.slots_free_at.iter().min().filter(|_| self.model.pings_wait_for_a_slot);
        match self.thawed(now.max(*free_at.unwrap_or(&now))) {
            at if at < now + PING_TIMEOUT => (at + NETWORK, Ok(())),
            _ => (now + PING_TIMEOUT, Err(failure(FailureKind::TimedOut))),
        }
    }

    pub fn process(
        &mut self,
        records: &Records,
        now: Moment,
        others_in_flight: usize,
        expansion: usize,
        random: &mut fastrand::Rng,
    ) -> Answer {
        if self.suffers(Trouble::Dead, now) {
            return Answer::At(now + NETWORK, Err(failure(FailureKind::Unreachable)));
        }
        self.requests += 1;
        let arrives = self.thawed(now);
        if arrives == Moment::MAX || self.suffers(Trouble::Swallowing, now) {
            return Answer::Never;
        }
        let latest = records.iter().map(|record| &record[1..]).max().unwrap();
        if *latest > *self.cached_up_to {
            if self.suffers(Trouble::Cached, now) {
                return Answer::At(arrives + NETWORK, Err(failure(FailureKind::Fault)));
            }
            self.cached_up_to = latest.into();
        }
        let holds = |nature: Nature| records.iter().any(|record| record[0] == nature as u8);
        if let Some(kind) = self.refusal(now, others_in_flight, records.len(), holds, random) {
            return Answer::At(arrives + NETWORK, Err(failure(kind)));
        }
        if holds(Nature::Lethal) {
            return Answer::Dies;
        } else if holds(Nature::Hanging) {
            return Answer::Never;
        }
        let mut took = self.model.per_chunk + self.model.per_record * records.len() as u32;
        if holds(Nature::Heavy) {
            took += self.model.heavy_time;
        }
        for trouble in self.troubles(now) {
            if let Trouble::Slow(times) = trouble {
                took *= times;
            }
        }
        let slot = (0..self.model.slots).min_by_key(|&slot| self.slots_free_at[slot]).unwrap();
        let done = self.thawed(arrives.max(self.slots_free_at[slot]).saturating_add(took));
        if done == Moment::MAX {
            return Answer::Never;
        }
        self.slots_free_at[slot] = done;
        let mut text = Vec::new();
        records.iter().for_each(|record| result_of(record, expansion, &mut text));
        Answer::At(done + NETWORK, Ok(Reply { text: text.into(), records: records.len() }))
    }

    fn refusal(
        &self,
        now: Moment,
        others_in_flight: usize,
        records: usize,
        holds: impl Fn(Nature) -> bool,
        random: &mut fastrand::Rng,
    ) -> Option<FailureKind> {
        let by_trouble = self.troubles(now).find_map(|trouble| match trouble {
            Trouble::Failing(kind) => Some(kind),
            Trouble::Flaky(percent) if random.u32(..100) < percent => Some(FailureKind::Fault),
            Trouble::Crowded(most) if others_in_flight >= most => {
                Some(FailureKind::Busy { retry_after: None })
            }
            _ => None,
        });
        let by_size =
            self.model.size_limit.filter(|(most, _)| records > *most).map(|(_, kind)| kind);
        let by_chance = random.f64() < self.model.fault_odds
            || (self.model.fails_every_other && self.requests.is_multiple_of(2));
        (by_trouble.or(by_size))
            .or((by_chance || holds(Nature::Faulting)).then_some(FailureKind::Fault))
            .or(holds(Nature::Refused).then_some(FailureKind::BadData))
            .or(holds(Nature::Exhausting).then_some(FailureKind::Memory))
    }
}
