//! What each server has been doing lately, folded from the schedule's events.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::ServerNumber;
use crate::event::Event;
use crate::schedule::{AttemptId, Moment};

const KEPT_FOR: Duration = Duration::from_secs(120);
const MOST_KEPT: usize = 4000;
/// Quick requests are told together, in spans of about this length.
const GRAIN: Duration = Duration::from_millis(250);

/// The last two minutes of a pool. Times count from its start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// When it was taken.
    pub now: Duration,
    /// In about the order in which they ended.
    pub spans: Vec<Span>,
    /// In order.
    pub moves: Vec<Move>,
}

/// One request, or several quick ones that ended alike.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// Where they ran.
    pub server: ServerNumber,
    /// When the first was sent.
    pub start: Duration,
    /// When the last ended. `None` while it is in flight.
    pub end: Option<Duration>,
    /// How many there were.
    pub requests: u64,
    /// The records in them.
    pub records: u64,
    /// Their times, added up.
    pub busy: Duration,
    /// Why they failed, if they did.
    pub error: Option<String>,
}

/// A chunk, or a copy of one, going to another server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Move {
    /// When it was sent on.
    pub at: Duration,
    /// The server that it failed on, or is overdue at.
    pub from: ServerNumber,
    /// The server that it went to.
    pub to: ServerNumber,
    /// The chunk's number, as the log gives it.
    pub chunk: u64,
    /// A failure class, or `overdue`.
    pub cause: &'static str,
}

#[derive(Default)]
pub(crate) struct Recorder {
    in_flight: BTreeMap<AttemptId, Span>,
    /// For each server, the span that a quick request can still join.
    growing: Vec<Option<Span>>,
    spans: VecDeque<Span>,
    moves: VecDeque<Move>,
}

impl Recorder {
    pub fn add_server(&mut self) {
        self.growing.push(None);
    }

    pub fn apply(&mut self, now: Moment, event: &Event) {
        let ended = |server, records: usize, took: Duration| Span {
            server,
            start: now.saturating_sub(took),
            end: Some(now),
            requests: 1,
            records: records as u64,
            busy: took,
            error: None,
        };
        let moved = |chunk, from, to, cause| Move { at: now, from, to, chunk, cause };
        match *event {
            Event::AttemptStarted { server, attempt, records } => {
                let span = Span { end: None, ..ended(server, records, Duration::ZERO) };
                self.in_flight.insert(attempt, span);
            }
            Event::AttemptEnded { attempt, .. } => {
                self.in_flight.remove(&attempt);
            }
            Event::ChunkFinished { server, records_in, took, .. } => {
                self.add_span(ended(server, records_in, took));
            }
            Event::AttemptFailed { server, records, took, ref failure } => {
                let error = Some(failure.message.clone());
                self.add_span(Span { error, ..ended(server, records, took) });
            }
            Event::ChunkResent { chunk, server, next, ref failure } if server != next => {
                self.add_move(moved(chunk.number, server, next, failure.kind.class()));
            }
            Event::ChunkCopied { chunk, server, next, .. } => {
                self.add_move(moved(chunk.number, server, next, "overdue"));
            }
            _ => {}
        }
    }

    fn add_span(&mut self, span: Span) {
        let growing = &mut self.growing[span.server.index()];
        if let Some(so_far) = growing
            && span.end <= Some(so_far.start + GRAIN)
            && so_far.error.is_some() == span.error.is_some()
        {
            so_far.start = so_far.start.min(span.start);
            so_far.end = span.end;
            so_far.requests += 1;
            so_far.records += span.records;
            so_far.busy += span.busy;
        } else if let Some(complete) = growing.replace(span) {
            keep(&mut self.spans, complete);
        }
    }

    fn add_move(&mut self, next: Move) {
        let mut recent = self.moves.iter().rev().take_while(|earlier| next.at < earlier.at + GRAIN);
        if !recent.any(|earlier| earlier.from == next.from && earlier.to == next.to) {
            keep(&mut self.moves, next);
        }
    }

    pub fn timeline(&self, now: Moment) -> Timeline {
        let since = now.saturating_sub(KEPT_FOR);
        let spans =
            self.spans.iter().chain(self.growing.iter().flatten()).chain(self.in_flight.values());
        Timeline {
            now,
            spans: spans.filter(|span| span.end.is_none_or(|end| end >= since)).cloned().collect(),
            moves: self.moves.iter().filter(|each| each.at >= since).cloned().collect(),
        }
    }
}

fn keep<T>(history: &mut VecDeque<T>, newest: T) {
    if history.len() == MOST_KEPT {
        history.pop_front();
    }
    history.push_back(newest);
}
