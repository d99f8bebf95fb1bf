//! When no server can work: say so, wait, and in the end give up. It never rejects a record.

use std::time::Duration;

use super::attempts::Purpose;
use super::server::Server;
use super::{Moment, Schedule};
use crate::PoolError;
use crate::event::Event;

/// Long enough for a proxy to reload, and short enough for someone who mistyped a key.
const MISCONFIGURED_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Outage {
    since: Moment,
    all_misconfigured_since: Option<Moment>,
}

impl Schedule {
    pub(super) fn watch_for_outage(&mut self) {
        if self.lanes.records_unsettled == 0 {
            self.outage = None;
            return;
        }
        if self.outage.is_none() && self.servers.iter().any(Server::is_in_service) {
            return;
        }
        let all_misconfigured = self.servers.iter().all(|server| server.is_misconfigured);
        let wait = if all_misconfigured {
            MISCONFIGURED_WAIT.min(self.config.wait)
        } else {
            self.config.wait
        };
        let mut outage = self.outage.take().unwrap_or_else(|| {
            let wait = (!self.config.never_stops).then_some(wait);
            self.report(Event::OutageBegan { wait, servers: self.servers.last_words() });
            Outage { since: self.now, all_misconfigured_since: None }
        });
        outage.all_misconfigured_since =
            all_misconfigured.then(|| outage.all_misconfigured_since.unwrap_or(self.now));
        if let Some(since) = outage.all_misconfigured_since
            && self.hope_ran_out_at(since + wait)
        {
            self.give_up(&PoolError::Misconfigured { servers: self.servers.last_words() });
        } else if self.hope_ran_out_at(outage.since.saturating_add(self.config.wait)) {
            self.give_up(&PoolError::Outage {
                waited: self.config.wait,
                servers: self.servers.last_words(),
            });
        } else {
            self.outage = Some(outage);
        }
    }

    /// Whether `limit` has passed, and every chunk sent before it has failed. A trial chunk may
    /// take longer than the wait.
    fn hope_ran_out_at(&mut self, limit: Moment) -> bool {
        !self.config.never_stops
            && self.reached(limit)
            && self.attempts.values().all(|attempt| {
                attempt.sent_at > limit || matches!(attempt.purpose, Purpose::Overtaken)
            })
    }

    /// Only finished work ends an outage, or servers that pass pings and fail chunks would be
    /// waited on for ever.
    pub(super) fn end_outage(&mut self) {
        if let Some(outage) = self.outage.take() {
            self.report(Event::OutageEnded { lasted: self.now - outage.since });
        }
    }
}
