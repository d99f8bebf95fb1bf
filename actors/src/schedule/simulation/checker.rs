//! What must hold in every run, whatever goes wrong. It sees only what crosses the schedule's edge.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fleet::{Nature, result_of};
use crate::schedule::{AttemptId, Moment};
use crate::{Failure, FailureKind, Part, PoolConfig, Reply, Request, ServerNumber};

pub type Verdict = Result<(), String>;

macro_rules! demand {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

/// A request as a server saw it.
#[derive(Clone, Debug)]
pub struct Sent {
    pub at: Moment,
    pub server: usize,
    /// `None` for a control.
    pub range: Option<Range<u64>>,
    pub in_flight_there: usize,
}

impl Sent {
    pub fn records(&self) -> u64 {
        self.range.as_ref().map_or(1, |range| range.end - range.start)
    }
}

pub struct Checker {
    config: PoolConfig,
    expansion: usize,
    has_passed_a_ping: Vec<bool>,
    asked_to_rest_until: Vec<Moment>,
    live: BTreeMap<AttemptId, Sent>,
    /// The size of each first reply that the reader has not finished with, by its first record.
    replies_held: BTreeMap<u64, usize>,
    reply_bytes_held: usize,
    /// Nothing says how large replies are before the first, so those out by then may overshoot.
    unmeasured_bytes: usize,
    pub sent: Vec<Sent>,
    pub delivered: u64,
    pub rejected: Vec<u64>,
    pub successes: u64,
}

impl Checker {
    pub fn new(config: &PoolConfig, servers: usize, expansion: usize) -> Self {
        Self {
            config: config.clone(),
            expansion,
            has_passed_a_ping: vec![false; servers],
            asked_to_rest_until: vec![Moment::ZERO; servers],
            live: BTreeMap::new(),
            replies_held: BTreeMap::new(),
            reply_bytes_held: 0,
            unmeasured_bytes: 0,
            sent: Vec::new(),
            delivered: 0,
            rejected: Vec::new(),
            successes: 0,
        }
    }

    pub fn live_at(&self, server: ServerNumber) -> Vec<AttemptId> {
        self.live
            .iter()
            .filter(|(_, sent)| sent.server == server.get())
            .map(|(&id, _)| id)
            .collect()
    }

    pub fn is_live(&self, attempt: AttemptId) -> bool {
        self.live.contains_key(&attempt)
    }

    pub fn ping_passed(&mut self, server: ServerNumber) {
        self.has_passed_a_ping[server.index()] = true;
    }

    pub fn request_sent(
        &mut self,
        now: Moment,
        server: ServerNumber,
        id: AttemptId,
        request: &Request,
    ) -> Verdict {
        demand!(self.has_passed_a_ping[server.index()], "server {server} got work before a ping");
        demand!(now >= self.asked_to_rest_until[server.index()], "server {server} was asked early");
        let too_soon =
            self.sent.last().is_some_and(|last| now - last.at < self.config.request_interval);
        demand!(!too_soon, "the rate was exceeded");
        let most = self.config.chunk_records.map_or(usize::MAX, usize::from);
        demand!((1..=most).contains(&request.records.len()), "a chunk of {:?}", request.records);
        let range = (!request.is_control).then(|| {
            let first = index_of(request.records.iter().next().unwrap());
            first..first + request.records.len() as u64
        });
        if let Some(range) = &range {
            let key = format!("lane-{}-{}", range.start + 1, range.end);
            demand!(
                request.key.split("-again").next() == Some(&key),
                "{} names the records {range:?}",
                request.key
            );
            let ranges = self.live.values().filter_map(|sent| sent.range.as_ref());
            let copies = ranges.filter(|other| other.contains(&range.start)).count();
            demand!(copies <= usize::from(self.config.hedge), "too many live copies of {range:?}");
        }
        if self.successes == 0 {
            self.unmeasured_bytes += request.records.byte_len() * self.expansion;
        }
        let in_flight_there = self.live_at(server).len() + 1;
        let most = self.config.concurrency.map_or(usize::MAX, usize::from);
        demand!(in_flight_there <= most, "server {server} has {in_flight_there} chunks at once");
        let sent = Sent { at: now, server: server.get(), range, in_flight_there };
        self.sent.push(sent.clone());
        self.live.insert(id, sent);
        Ok(())
    }

    pub fn cancelled(&mut self, id: AttemptId) {
        self.live.remove(&id);
    }

    pub fn answered(
        &mut self,
        now: Moment,
        id: AttemptId,
        answer: &Result<Reply, Failure>,
    ) -> Verdict {
        let sent = self.live.remove(&id).unwrap();
        match (answer, sent.range) {
            (Ok(reply), Some(range)) if range.start >= self.delivered => {
                self.replies_held.entry(range.start).or_insert_with(|| {
                    self.reply_bytes_held += reply.text.len();
                    reply.text.len()
                });
            }
            (Err(Failure { kind: FailureKind::Busy { retry_after: Some(pause) }, .. }), _) => {
                self.asked_to_rest_until[sent.server - 1] = now + *pause;
            }
            _ => {}
        }
        self.successes += u64::from(answer.is_ok());
        let bound = self.config.window_bytes() * 11 / 10 + self.unmeasured_bytes;
        demand!(self.reply_bytes_held <= bound, "replies take {} bytes", self.reply_bytes_held);
        Ok(())
    }

    pub fn part_delivered(&mut self, part: &Part) -> Verdict {
        demand!(
            part.first == self.delivered,
            "record {} came in place of {}",
            part.first,
            self.delivered
        );
        let mut expected = Vec::new();
        for record in part.records.iter() {
            let index = self.delivered;
            demand!(index_of(record) == index, "record {index} is not itself");
            let is_sound = [Nature::Sound as u8, Nature::Heavy as u8].contains(&record[0]);
            demand!(
                is_sound == part.result.is_ok(),
                "record {index} came out as {:?}",
                part.result
            );
            result_of(record, self.expansion, &mut expected);
            self.delivered += 1;
        }
        match &part.result {
            Ok(reply) => demand!(reply.text == expected, "a wrong reply at record {}", part.first),
            Err(_) => {
                demand!(part.records.len() == 1, "{:?} were rejected together", part.records);
                self.rejected.push(part.first);
            }
        }
        Ok(())
    }

    pub fn part_consumed(&mut self, part: &Part) {
        self.reply_bytes_held -= self.replies_held.remove(&part.first).unwrap_or(0);
    }
}

pub fn record(index: usize, nature: Nature) -> String {
    format!("{}{index:07}\n", nature as u8 as char)
}

fn index_of(record: &[u8]) -> u64 {
    str::from_utf8(&record[1..]).unwrap().parse().unwrap()
}
