//! Finds one server's chunk size and concurrency, where the user has not set them.
//!
//! Chunks start small and grow until one is worth a request. From there the tuner climbs: it
//! raises one knob, measures a round of chunks, and keeps going while throughput rises. A change
//! that does not pay is undone, and the next knob has its turn. After a cycle of turns it rests,
//! longer each time.

use std::time::Duration;

use crate::PoolConfig;

const FIRST_RECORDS: usize = 8;
const MOST_SLOTS: usize = 256;
/// A chunk that is quicker than this, and smaller than `worthwhile_bytes`, is mostly overhead.
const WORTHWHILE_TIME: Duration = Duration::from_millis(20);
/// When requests are rationed, each should carry all that it reasonably can.
const WORTHWHILE_TIME_WHEN_METERED: Duration = Duration::from_secs(2);
const WORTHWHILE_BYTES_WHEN_METERED: usize = 4 << 20;
/// A longer chunk makes a failure, and the end of the run, too costly.
const LONGEST_TIME: Duration = Duration::from_secs(60);
/// A gain so large that the first round settles it. Any other needs a steady measurement.
const PLAIN_GAIN: f64 = 1.6;
/// A move that makes chunks this much slower has lengthened a queue.
const LONGER_QUEUE: f64 = 1.25;
const STEADY_CHUNKS: usize = 4;
const STEADY_TIME: Duration = Duration::from_millis(20);
const FIRST_REST_ROUNDS: u32 = 4;
const LONGEST_REST_ROUNDS: u32 = 32;

#[derive(Clone, Copy, Debug)]
struct Setting {
    records: usize,
    slots: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Move {
    MoreSlots,
    MoreRecords,
    FewerSlots,
}

impl Move {
    const CYCLE: [Self; 3] = [Self::MoreSlots, Self::MoreRecords, Self::FewerSlots];

    /// The least ratio of new to old throughput at which the move is kept.
    fn pays_from(self) -> f64 {
        match self {
            Self::MoreSlots => 1.1,
            Self::MoreRecords => 1.06,
            Self::FewerSlots => 0.95,
        }
    }
}

/// One finished chunk.
pub(super) struct Sample {
    /// What [`Tuner::epoch`] was when it was sent.
    pub epoch: u64,
    pub records: usize,
    pub bytes: usize,
    pub in_flight: usize,
    /// The same, with chunks smaller than this one counted as fractions.
    pub in_flight_by_size: usize,
    pub took: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
struct Round {
    chunks: usize,
    records: usize,
    bytes: usize,
    in_flight: usize,
    in_flight_by_size: usize,
    took: Duration,
    /// The server had room and there was nothing to give it, so more room would not have helped.
    was_starved: bool,
}

impl Round {
    fn mean_time(&self) -> Duration {
        self.took.div_f64(self.chunks as f64)
    }

    fn seconds_per_record(&self) -> f64 {
        self.took.as_secs_f64().max(1e-9) / self.records as f64
    }

    /// The ratio of throughputs, by Little's law, which unlike counting needs no quiet moment to
    /// start from.
    fn gain_over(&self, earlier: &Self) -> f64 {
        let slowdown = self.seconds_per_record() / earlier.seconds_per_record();
        // The pieces of a halved chunk put a free slot to use, but they add little to a queue, and
        // would make it seem to move faster than it does.
        let load = if slowdown > LONGER_QUEUE { self.in_flight_by_size } else { self.in_flight };
        let mean = |sum: usize, round: &Self| sum as f64 / round.chunks as f64;
        mean(load, self) / mean(earlier.in_flight, earlier) / slowdown
    }
}

#[derive(Debug)]
pub(super) struct Tuner {
    setting: Setting,
    most_records: usize,
    tunes_records: bool,
    tunes_slots: bool,
    worthwhile: Duration,
    worthwhile_bytes: usize,
    longest: Duration,
    epoch: u64,
    round: Round,
    /// The first round after a change still shows the queue of the setting before it.
    warming_up: bool,
    /// While a move is on trial: the setting before it, and its last round.
    before: Option<(Setting, Round)>,
    /// The place in [`Move::CYCLE`] of the move that is on trial, or is next.
    turn: usize,
    rounds_to_rest: u32,
    next_rest: u32,
    /// The best seen at this chunk size. Times far above it mean that chunks are only queueing.
    least_seconds_per_record: f64,
}

impl Tuner {
    pub fn new(config: &PoolConfig) -> Self {
        let metered = !config.request_interval.is_zero();
        let longest = LONGEST_TIME.min(config.timeout / 4);
        let worthwhile = if metered { WORTHWHILE_TIME_WHEN_METERED } else { WORTHWHILE_TIME };
        Self {
            setting: Setting {
                records: config.chunk_records.map_or(FIRST_RECORDS, usize::from),
                slots: config.concurrency.map_or(1, usize::from),
            },
            most_records: config.most_chunk_records.max(1),
            tunes_records: config.chunk_records.is_none(),
            tunes_slots: config.concurrency.is_none(),
            worthwhile: worthwhile.min(longest / 4),
            worthwhile_bytes: if metered {
                WORTHWHILE_BYTES_WHEN_METERED
            } else {
                config.worthwhile_bytes
            },
            longest,
            epoch: 0,
            round: Round::default(),
            warming_up: true,
            before: None,
            turn: 0,
            rounds_to_rest: 0,
            next_rest: FIRST_REST_ROUNDS,
            least_seconds_per_record: f64::INFINITY,
        }
    }

    pub fn records(&self) -> usize {
        self.setting.records.min(self.most_records)
    }

    pub fn slots(&self) -> usize {
        self.setting.slots
    }

    /// Counts the changes of setting, so that a chunk sent under an earlier one can be ignored.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn starved(&mut self) {
        self.round.was_starved = true;
    }

    pub fn observe(&mut self, sample: &Sample) {
        if sample.epoch != self.epoch {
            return;
        }
        // A failover may go over the limit. Counting it would credit this setting with the
        // throughput of a higher one, which would then seem to gain nothing.
        let in_flight = sample.in_flight.min(self.setting.slots);
        self.round.chunks += 1;
        self.round.records += sample.records;
        self.round.bytes += sample.bytes;
        self.round.in_flight += in_flight;
        self.round.in_flight_by_size += sample.in_flight_by_size.min(in_flight);
        self.round.took += sample.took;
        let steady = self.round.chunks >= STEADY_CHUNKS
            && self.round.took >= STEADY_TIME.mul_f64(in_flight as f64);
        if self.round.chunks >= in_flight && (self.warming_up || steady) {
            let round = std::mem::take(&mut self.round);
            self.conclude(&round);
        }
    }

    fn conclude(&mut self, round: &Round) {
        let warming_up = std::mem::take(&mut self.warming_up);
        self.least_seconds_per_record =
            self.least_seconds_per_record.min(round.seconds_per_record());
        if let Some((setting, earlier)) = self.before {
            let gain = round.gain_over(&earlier);
            if warming_up && gain < PLAIN_GAIN {
                return;
            }
            self.before = None;
            if gain < Move::CYCLE[self.turn].pays_from() {
                self.change_to(setting);
                return self.end_turn();
            }
        }
        if let Some(records) = self.size_in_bounds(round) {
            self.change_to(Setting { records, ..self.setting });
        } else if self.rounds_to_rest > 0 {
            self.rounds_to_rest -= 1;
        } else {
            self.try_a_move(round);
        }
    }

    /// A new size, if chunks are too quick to be worth a request or too slow to be safe.
    fn size_in_bounds(&self, round: &Round) -> Option<usize> {
        let time = round.mean_time();
        let bytes = round.bytes / round.chunks;
        let is_small = !is_most_of(bytes, self.worthwhile_bytes);
        if !self.tunes_records {
            None
        } else if time > self.longest && self.setting.records > 1 {
            Some((round.records / round.chunks / 2).max(1))
        } else if time < self.worthwhile && is_small && self.was_full(round) {
            let by_time = (self.worthwhile.as_secs_f64() / time.as_secs_f64()).ceil();
            let factor = by_time.min(self.worthwhile_bytes as f64 / bytes as f64).min(16.0);
            Some((self.setting.records as f64 * factor).ceil() as usize)
        } else {
            None
        }
    }

    /// Whether a larger size would have made the chunks any larger.
    fn was_full(&self, round: &Round) -> bool {
        self.setting.records < self.most_records
            && is_most_of(round.records, self.setting.records * round.chunks)
    }

    fn try_a_move(&mut self, round: &Round) {
        while self.rounds_to_rest == 0 {
            if let Some(setting) = self.moved(Move::CYCLE[self.turn], round) {
                self.before = Some((self.setting, *round));
                return self.change_to(setting);
            }
            self.end_turn();
        }
    }

    /// The setting after `step`, if there is reason to try it.
    fn moved(&self, step: Move, round: &Round) -> Option<Setting> {
        let Setting { records, slots } = self.setting;
        match step {
            Move::MoreSlots => {
                let in_use =
                    !round.was_starved && is_most_of(round.in_flight, slots * round.chunks);
                (self.tunes_slots && in_use && slots < MOST_SLOTS)
                    .then(|| Setting { records, slots: slots * 2 })
            }
            Move::MoreRecords => {
                // A quick chunk that is already large has no fixed cost left to spread.
                let has_room = (self.worthwhile..self.longest / 4).contains(&round.mean_time());
                (self.tunes_records && has_room && self.was_full(round))
                    .then(|| Setting { records: records * 4, slots })
            }
            Move::FewerSlots => {
                let queueing = round.seconds_per_record() > 3.0 * self.least_seconds_per_record;
                (self.tunes_slots && queueing && slots > 1)
                    .then_some(Setting { records, slots: slots / 2 })
            }
        }
    }

    fn end_turn(&mut self) {
        self.turn = (self.turn + 1) % Move::CYCLE.len();
        if self.turn == 0 {
            self.rounds_to_rest = self.next_rest;
            self.next_rest = (self.next_rest * 2).min(LONGEST_REST_ROUNDS);
        }
    }

    fn change_to(&mut self, setting: Setting) {
        if setting.records != self.setting.records {
            self.least_seconds_per_record = f64::INFINITY;
        }
        self.setting = setting;
        self.epoch += 1;
        self.warming_up = true;
    }
}

/// Whether `used` is at least three quarters of `offered`.
fn is_most_of(used: usize, offered: usize) -> bool {
    used * 4 >= offered * 3
}
