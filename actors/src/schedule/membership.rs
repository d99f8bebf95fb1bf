//! Servers join and leave. A number is never given to another server, and one that has left gets
//! no new work but finishes what it has.

use std::time::Duration;

use super::Schedule;
use crate::event::Event;
use crate::{ServerNumber, ServerState};

impl Schedule {
    /// `number` is the first unused one, or that of a server that has left.
    pub(super) fn join(&mut self, number: ServerNumber) {
        if number.index() == self.servers.len() {
            self.servers.add(&self.config);
        }
        let (from, to) = (ServerState::Left, ServerState::Starting);
        let server = &mut self.servers[number];
        server.state = to;
        server.is_misconfigured = false;
        (server.pings_failed, server.idle_refusals) = (0, 0);
        self.report(Event::ServerChanged { server: number, from, to, reason: String::new() });
        self.ping_after(number, Duration::ZERO);
    }
}
