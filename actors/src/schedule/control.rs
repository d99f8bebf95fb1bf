//! Tells bad records from bad servers, by sending a *control*: one record whose result is thrown
//! away. It is a record that has succeeded before or, until one has, a sample from across the
//! window. Controls go only to a server that keeps failing, or that must be vouched for and has no
//! other work to show.

use std::mem;
use std::time::Duration;

use super::attempts::Purpose;
use super::dispatch::Claims;
use super::evidence::Evidence;
use super::server::Server;
use super::servers::Group;
use super::{Moment, Schedule};
use crate::event::Event;
use crate::{Failure, Outdates, PoolError, Records, ServerNumber, ServerState};

/// The set-up is taken to be wrong once this many samples have failed,
const SAMPLES: u32 = 64;
/// or this many, where failing is slow.
const SLOW_SAMPLES: u32 = 8;
const SLOW_SAMPLING: Duration = Duration::from_secs(5);
/// Spreads the samples over two seconds, in case the servers are still warming up.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(30);
/// A few records in an input that is still open may all be bad, with sound ones to come.
const FEW_RECORDS: usize = 8;
const SAMPLING_A_FEW: Duration = Duration::from_secs(30);
/// A pool that never stops gives in to refusals of at most this many records, after that long.
const SMALL_BACKLOG: usize = 1000;
/// The pace of a pool that goes on sampling after enough have failed.
const IDLE_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// A flaky server fails a few trials in a row, and a sample that is bad would add to them.
const BENCHINGS_TO_SAMPLE: u32 = 5;
/// When this many new records in a row fault while the known-good one passes, and that many have
/// yet to be tried alone, it may be passing from a cache.
const FAULTS_TO_DISTRUST: u32 = 4;
const RECORDS_TO_DISTRUST: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Control {
    KnownGood,
    /// It may be a bad record, so its failure alone is no mark against the server.
    Sample,
}

#[derive(Debug, Default)]
pub(super) struct Controls {
    /// Records that have faulted alone since any new one succeeded.
    pub new_faulting_records: u32,
    known_good: Option<Records>,
    /// The known-good record, while it is set aside as perhaps cached.
    distrusted: Option<Records>,
    /// Every sample has failed. If the known-good record still passes, that was no outage.
    awaits_last_check: bool,
    /// There was a known-good record, which can no longer be sent.
    was_outdated: bool,
    samples_sent: u32,
    samples_failed: u32,
    /// Enough samples have failed to stop a pool that may stop. This one goes on sampling.
    have_all_failed: bool,
    sampling_since: Option<Moment>,
    next_sample_at: Moment,
    /// No sample succeeded, and the user chose to have records rejected all the same.
    are_waived: bool,
}

impl Controls {
    pub fn learn(&mut self, sound: &Records) {
        *self = Self { known_good: Some(sound.single(0)), ..Self::default() };
    }

    pub fn has_known_good(&self) -> bool {
        self.known_good.is_some()
    }

    pub fn are_waived(&self) -> bool {
        self.are_waived
    }

    /// Keeps only a good record, since what was found out about others says nothing of the next.
    fn start_afresh(&mut self) {
        let known_good = self.distrusted.take().or(self.known_good.take());
        *self = Self { known_good, was_outdated: self.was_outdated, ..Self::default() };
    }

    fn sampled_for(&self, now: Moment) -> Duration {
        now - self.sampling_since.unwrap_or(now)
    }
}

impl Schedule {
    pub(super) fn needs_control(&self, server: &Server) -> bool {
        server.is_doubted() && !self.controls.are_waived
    }

    pub(super) fn vouches(&self, server: ServerNumber, evidence: &Evidence) -> bool {
        self.controls.are_waived || evidence.is_vouched_for_by(self.servers[server].last_success)
    }

    pub(super) fn retire_stale_controls(&mut self, outdates: &Outdates) {
        let Controls { known_good, distrusted, was_outdated, .. } = &mut self.controls;
        for record in [known_good, distrusted] {
            *was_outdated |= record.take_if(|record| outdates.any_of(record)).is_some();
        }
        let stale = self.attempts.values().filter(|attempt| {
            !matches!(attempt.purpose, Purpose::Chunk(_)) && outdates.any_of(&attempt.records)
        });
        self.stale_attempts.extend(stale.map(|attempt| attempt.id));
    }

    /// A pool that never stops takes a server's word only for plain refusals.
    pub(super) fn stop_waiving_after(&mut self, failure: &Failure) {
        if self.config.never_stops && !failure.kind.is_a_refusal() {
            self.controls.are_waived = false;
        }
    }

    pub(super) fn send_controls(&mut self, claims: &Claims) {
        if self.lanes.records_unsettled == 0 {
            if self.config.never_stops {
                self.controls.start_afresh();
            }
            return;
        }
        let first = self.servers.next_in_turn;
        let next_doubted = |last| self.servers.next_in(Group::DoubtedWithRoom, first, last);
        let doubted = std::iter::successors(next_doubted(None), |&last| next_doubted(Some(last)));
        let mut candidates: Vec<_> = doubted.chain(claims.proof.iter().copied()).collect();
        candidates.sort_unstable_by_key(|&number| (number < first, number));
        candidates.dedup();
        for number in candidates {
            let server = &self.servers[number];
            let is_owed = self.needs_control(server)
                || (claims.proof.contains(&number) && server.wanted_in_flight == 0);
            if is_owed
                && server.takes_work(self.now)
                && server.has_room(0)
                && self.may_send()
                && let Some((control, record)) = self.control_for(number)
            {
                self.servers.next_in_turn = self.servers.after(number);
                self.send_control(number, control, record);
            }
        }
    }

    fn control_for(&mut self, server: ServerNumber) -> Option<(Control, Records)> {
        // The record may have stopped being good, so while it fails every other trial is of another.
        let Server { benchings, unpassed_control, .. } = self.servers[server];
        let keeps_failing =
            benchings >= BENCHINGS_TO_SAMPLE && unpassed_control == Some(Control::KnownGood);
        let wants_another = !self.controls.has_known_good() || keeps_failing;
        let sample = if wants_another { self.sample() } else { None };
        match sample {
            Some(sample) => Some((Control::Sample, sample)),
            None => Some((Control::KnownGood, self.controls.known_good.clone()?)),
        }
    }

    pub(super) fn control_succeeded(&mut self, record: &Records) {
        let is_news =
            !self.controls.known_good.as_ref().is_some_and(|known| known.iter().eq(record.iter()));
        let untried = self.lanes.records_unsettled - self.chunks.len();
        if is_news {
            self.controls.learn(record);
        } else if mem::take(&mut self.controls.awaits_last_check) {
            self.give_up(&PoolError::NothingSucceeds { servers: self.servers.last_words() });
        } else if self.config.guard_setup
            && self.controls.new_faulting_records >= FAULTS_TO_DISTRUST
            && untried >= RECORDS_TO_DISTRUST
        {
            self.controls = Controls { distrusted: Some(record.clone()), ..Controls::default() };
        }
    }

    /// The next record to try, once no chunk in flight can still show a good one.
    fn sample(&mut self) -> Option<Records> {
        let is_hopeful = self
            .servers
            .iter()
            .any(|server| server.wanted_in_flight > 0 && server.state != ServerState::Silent);
        if is_hopeful || !self.reached(self.controls.next_sample_at) {
            return None;
        }
        // Reversing the bits of a counter visits 0, 1/2, 1/4, 3/4, 1/8 and so on.
        let place = f64::from(self.controls.samples_sent.reverse_bits()) / 2f64.powi(32);
        let index = (place * self.lanes.records_unsettled as f64) as usize;
        self.controls.samples_sent += 1;
        self.controls.sampling_since.get_or_insert(self.now);
        let pause = if self.controls.samples_failed < SAMPLES {
            SAMPLE_INTERVAL
        } else {
            IDLE_SAMPLE_INTERVAL
        };
        self.controls.next_sample_at = self.after(pause);
        self.unsettled_record(index)
    }

    fn unsettled_record(&self, mut index: usize) -> Option<Records> {
        for records in self.chunks.values().map(|chunk| &chunk.records).chain(self.lanes.uncut()) {
            match index.checked_sub(records.len()) {
                Some(further) => index = further,
                None => return Some(records.single(index)),
            }
        }
        None
    }

    pub(super) fn control_failed(
        &mut self,
        server: ServerNumber,
        control: Control,
        failure: &Failure,
    ) {
        if !failure.kind.implicates_records() {
            return;
        }
        if !self.controls.has_known_good() {
            self.controls.samples_failed += 1;
            if self.has_sampled_enough() {
                self.conclude_sampling(failure);
            }
        } else if control == Control::KnownGood {
            self.known_good_failed(server, failure);
        }
    }

    fn known_good_failed(&mut self, server: ServerNumber, failure: &Failure) {
        self.controls.awaits_last_check = false;
        // A server that keeps failing its trials says nothing of the odds on those that work.
        if self.servers[server].benchings > 1 {
            self.chance.excuse_apart(server);
        } else {
            self.chance.excuse(server);
        }
        self.bench(server, &format!("it fails a record that worked before: {failure}"));
    }

    fn has_sampled_enough(&self) -> bool {
        let lasted = self.controls.sampled_for(self.now);
        let enough = if lasted >= SLOW_SAMPLING { SLOW_SAMPLES } else { SAMPLES };
        let may_get_more = self.lanes.records_unsettled < FEW_RECORDS && self.lanes.any_is_open();
        self.controls.samples_failed >= enough && (!may_get_more || lasted >= SAMPLING_A_FEW)
    }

    /// No sample has succeeded, and the last one met with `failure`.
    fn conclude_sampling(&mut self, failure: &Failure) {
        let never_stops = self.config.never_stops;
        let are_waived = !self.config.guard_setup || (never_stops && self.gives_in_to(failure));
        if never_stops && !are_waived {
            if !mem::replace(&mut self.controls.have_all_failed, true) {
                self.report(Event::NothingSucceeded { servers: self.servers.last_words() });
            }
            return;
        }
        let known_good = self.controls.distrusted.take();
        let awaits_last_check = known_good.is_some() && !never_stops;
        self.controls =
            Controls { known_good, awaits_last_check, are_waived, ..Controls::default() };
        if !awaits_last_check && !are_waived {
            self.give_up(&PoolError::NothingSucceeds { servers: self.servers.last_words() });
        }
    }

    /// In a pool that never stops, records that are plainly refused would wait for ever, and hold up
    /// those behind them. So they are rejected, unless they are many and nothing has ever worked.
    fn gives_in_to(&self, failure: &Failure) -> bool {
        let backlog = self.lanes.records_unsettled;
        let has_waited =
            backlog <= SMALL_BACKLOG && self.controls.sampled_for(self.now) >= SAMPLING_A_FEW;
        failure.kind.is_a_refusal()
            && (backlog < FEW_RECORDS || self.controls.was_outdated || has_waited)
    }
}
