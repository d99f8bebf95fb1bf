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
        let server = &mut self.servers[number];
        server.state = ServerState::Starting;
        server.is_misconfigured = false;
        server.pings_failed = 0;
        server.idle_refusals = 0;
        self.report(Event::ServerChanged {
            server: number,
            from: ServerState::Left,
            to: ServerState::Starting,
            reason: String::new(),
        });
        self.ping_after(number, Duration::ZERO);
    }
}
