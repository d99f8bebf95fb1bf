//! All the servers, indexed so that an input costs the same with a thousand as with three.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use super::Moment;
use super::server::Server;
use crate::{PoolConfig, ServerNumber, ServerState};

/// How many servers are looked at for each input, on average, to keep [`Totals`] fresh.
const VISITS_PER_INPUT: usize = 4;
const QUICKEST_KEPT: usize = 8;

/// Of the working servers. In a large pool they lag by a fraction of a round of chunks.
#[derive(Default)]
pub(super) struct Totals {
    pub slots: usize,
    pub records_per_second: f64,
    /// The few with the most records a second, and that rate, in no order.
    pub quickest: Vec<(f64, ServerNumber)>,
    /// They are added up again once there is a visit for every server.
    visits_saved: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Group {
    WithRoom,
    DoubtedWithRoom,
}

pub(super) struct Servers {
    all: Vec<Server>,
    /// Where the search for room starts, so that first attempts take turns.
    pub next_in_turn: ServerNumber,
    pub totals: Totals,
    /// The members of each [`Group`], as of the last [`Servers::regroup`].
    with_room: BTreeSet<ServerNumber>,
    doubted_with_room: BTreeSet<ServerNumber>,
    /// Those that have been borrowed mutably since then.
    changed: Vec<ServerNumber>,
}

impl Servers {
    pub fn new(count: usize, config: &PoolConfig) -> Self {
        Self {
            all: (0..count).map(|index| Server::new(ServerNumber::at(index), config)).collect(),
            next_in_turn: ServerNumber::at(0),
            totals: Totals::default(),
            with_room: BTreeSet::new(),
            doubted_with_room: BTreeSet::new(),
            changed: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn add(&mut self, config: &PoolConfig) {
        self.all.push(Server::new(ServerNumber::at(self.all.len()), config));
    }

    /// Those that have not left.
    pub fn iter(&self) -> impl Iterator<Item = &Server> {
        self.all.iter().filter(|server| server.state != ServerState::Left)
    }

    pub fn after(&self, server: ServerNumber) -> ServerNumber {
        ServerNumber::at((server.index() + 1) % self.all.len())
    }

    /// Every number once, starting at `first` and wrapping round.
    pub fn round_from(&self, first: ServerNumber) -> impl Iterator<Item = ServerNumber> + use<> {
        (first.index()..self.all.len()).chain(0..first.index()).map(ServerNumber::at)
    }

    pub fn numbers(&self) -> impl Iterator<Item = ServerNumber> + use<> {
        self.round_from(ServerNumber::at(0))
    }

    /// Brings the groups and the totals up to date. Returns the servers that may have changed.
    pub fn regroup(&mut self, now: Moment) -> Vec<ServerNumber> {
        for &number in &self.changed {
            let server = &self.all[number.index()];
            let has_room = server.is_admitted() && server.has_room(0);
            set_membership(&mut self.with_room, number, has_room);
            set_membership(&mut self.doubted_with_room, number, has_room && server.is_doubted());
        }
        self.totals.visits_saved += VISITS_PER_INPUT;
        if self.totals.visits_saved >= self.all.len() || self.totals.slots == 0 {
            self.totals = self.add_up(now);
        }
        std::mem::take(&mut self.changed)
    }

    fn add_up(&self, now: Moment) -> Totals {
        let mut totals = Totals::default();
        for server in self.iter().filter(|server| server.is_working(now)) {
            totals.slots = totals.slots.saturating_add(server.slots());
            if let Some(rate) = server.timings.records_per_second()
                && (server.wanted_in_flight > 0 || server.has_room(0))
            {
                totals.records_per_second += rate;
                totals.quickest.push((rate, server.number));
            }
        }
        if totals.quickest.len() > QUICKEST_KEPT {
            totals.quickest.select_nth_unstable_by(QUICKEST_KEPT, |a, b| b.0.total_cmp(&a.0));
            totals.quickest.truncate(QUICKEST_KEPT);
        }
        totals
    }

    /// The member after `last`, in a round of `group` that starts at `first` and wraps round.
    pub fn next_in(
        &self,
        group: Group,
        first: ServerNumber,
        last: Option<ServerNumber>,
    ) -> Option<ServerNumber> {
        let members = match group {
            Group::WithRoom => &self.with_room,
            Group::DoubtedWithRoom => &self.doubted_with_room,
        };
        let from = last.map_or(first, |last| ServerNumber::at(last.index() + 1));
        let has_wrapped = last.is_some_and(|last| last < first);
        if has_wrapped {
            members.range(from..first).next().copied()
        } else {
            members.range(from..).next().or_else(|| members.range(..first).next()).copied()
        }
    }

    /// Tells a server's tuner that it had room and got no work. That changes no group.
    pub fn note_starved(&mut self, number: ServerNumber) {
        self.all[number.index()].tuner.starved();
    }

    /// What the first few servers last said, for an error message.
    pub fn last_words(&self) -> String {
        const QUOTED: usize = 3;
        let mut quotes: Vec<(Vec<String>, &str)> = Vec::new();
        for server in self.iter() {
            let Some(failure) = &server.last_failure else { continue };
            match quotes.iter_mut().find(|(_, message)| *message == failure.message) {
                Some((numbers, _)) => numbers.push(server.number.to_string()),
                None => quotes.push((vec![server.number.to_string()], &failure.message)),
            }
        }
        let quote = |(numbers, message): &(Vec<String>, &str)| {
            let noun = if numbers.len() == 1 { "server" } else { "servers" };
            format!("{noun} {}: {message}", numbers.join(", "))
        };
        quotes.iter().take(QUOTED).map(quote).collect::<Vec<_>>().join("; ")
    }
}

fn set_membership(group: &mut BTreeSet<ServerNumber>, number: ServerNumber, is_member: bool) {
    if is_member {
        group.insert(number);
    } else {
        group.remove(&number);
    }
}

impl Index<ServerNumber> for Servers {
    type Output = Server;

    fn index(&self, number: ServerNumber) -> &Server {
        &self.all[number.index()]
    }
}

impl IndexMut<ServerNumber> for Servers {
    fn index_mut(&mut self, number: ServerNumber) -> &mut Server {
        if self.changed.last() != Some(&number) {
            self.changed.push(number);
        }
        &mut self.all[number.index()]
    }
}
