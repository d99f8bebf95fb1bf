//! Tells bad records from bad servers, by sending a *control*: one record whose result is thrown
//! away. It is a record that has succeeded before or, until one has, a sample from across the
//! window. Controls go only to a server that keeps failing, or that must be vouched for and has no
//! other work to show.

use std::time::Duration;

use super::dispatch::Claims;
use super::evidence::Evidence;
use super::server::Server;
use super::{Moment, Schedule};
use crate::{Failure, PoolError, Records, ServerNumber, ServerState};

/// The set-up is taken to be wrong once this many samples have failed,
const SAMPLES: u32 = 64;
/// or this many, where failing is slow.
const SLOW_SAMPLES: u32 = 8;
const SLOW_SAMPLING: Duration = Duration::from_secs(5);
/// Spreads the samples over two seconds, in case the servers are still warming up.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(30);

#[derive(Debug, Default)]
pub(super) struct Controls {
    known_good: Option<Records>,
    samples_sent: u32,
    samples_failed: u32,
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
}

impl Schedule {
    pub(super) fn needs_control(&self, server: &Server) -> bool {
        server.is_doubted() && !self.controls.are_waived
    }

    pub(super) fn vouches(&self, server: ServerNumber, evidence: &Evidence) -> bool {
        self.controls.are_waived || evidence.is_vouched_for_by(self.servers[server].last_success)
    }

    pub(super) fn send_controls(&mut self, claims: &Claims) {
        if self.lanes.records_unsettled == 0 {
            return;
        }
        for number in self.servers.round_from(self.servers.next_in_turn) {
            let server = &self.servers[number];
            let is_owed = self.needs_control(server)
                || (claims.proof.contains(&number) && server.wanted_in_flight == 0);
            if is_owed
                && server.takes_work(self.now)
                && server.has_room(0)
                && self.may_send()
                && let Some(record) = self.controls.known_good.clone().or_else(|| self.sample())
            {
                self.servers.next_in_turn = self.servers.after(number);
                self.send_control(number, record);
            }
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
        let mut index = (place * self.lanes.records_unsettled as f64) as usize;
        self.controls.samples_sent += 1;
        self.controls.sampling_since.get_or_insert(self.now);
        self.controls.next_sample_at = self.after(SAMPLE_INTERVAL);
        for records in self.chunks.values().map(|chunk| &chunk.records).chain(self.lanes.uncut()) {
            match index.checked_sub(records.len()) {
                Some(further) => index = further,
                None => return Some(records.single(index)),
            }
        }
        None
    }

    pub(super) fn control_failed(&mut self, server: ServerNumber, failure: &Failure) {
        if !failure.kind.implicates_records() {
            return;
        }
        if self.controls.has_known_good() {
            // A server that keeps failing its trials says nothing of the odds on those that work.
            self.fault_rate.excuse(usize::from(self.servers[server].benchings <= 1));
            return self.bench(server, &format!("it fails a record that worked before: {failure}"));
        }
        let controls = &mut self.controls;
        controls.samples_failed += 1;
        let is_slow =
            controls.sampling_since.is_some_and(|since| self.now - since >= SLOW_SAMPLING);
        if controls.samples_failed >= if is_slow { SLOW_SAMPLES } else { SAMPLES } {
            *controls = Controls { are_waived: !self.config.guard_setup, ..Controls::default() };
            if self.config.guard_setup {
                self.give_up(&PoolError::NothingSucceeds { servers: self.servers.last_words() });
            }
        }
    }
}
