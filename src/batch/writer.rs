//! Writes results and rejects in input order, and offers a checkpoint after each batch.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::sync::Arc;

use chunkrelay_actors::{Part, Rejection, Results};
use futures_executor::block_on;
use tokio::sync::mpsc::Receiver;

use super::checkpoint::Progress;
use super::destination::{Claim, Claimed};
use super::feeder::Note;
use super::journal::{Commit, Sinks};
use super::last_step::LastStep;
use super::ledger::Ledger;
use super::syncer::{Pace, Syncer};
use super::trail::Trail;
use super::{Error, Tally};
use crate::records::{Converted, ReadError, Reject};

/// The first few show what is going on. The file has the rest.
const LOGGED_REJECTS: u64 = 5;

pub(super) struct Writer {
    sinks: Sinks,
    last_step: LastStep,
    _claim: Option<Claim>,
    progress: Progress,
    ledger: Ledger,
    input_ending: Option<Result<(), ReadError>>,
    max_rejects: Option<u64>,
    tally: Arc<Tally>,
    pub trail: Option<Arc<Trail>>,
}

/// What one batch of parts adds to the two files.
#[derive(Default)]
struct Additions<'a> {
    records: Vec<&'a [u8]>,
    rejects: Vec<u8>,
}

impl Writer {
    pub fn new(
        Claimed { sinks, last_step, _claim }: Claimed,
        max_rejects: Option<u64>,
        tally: Arc<Tally>,
    ) -> Self {
        Self {
            progress: sinks.checkpoint.progress,
            sinks,
            last_step,
            _claim,
            ledger: Ledger::default(),
            input_ending: None,
            max_rejects,
            tally,
            trail: None,
        }
    }

    pub fn tally(&self) -> Arc<Tally> {
        self.tally.clone()
    }

    pub fn rejects_path(&self) -> Option<PathBuf> {
        self.sinks.rejects.is_file().then(|| self.sinks.rejects.path.clone())
    }

    pub fn first_result(&self) -> Option<Vec<u8>> {
        let journal = self.sinks.journal.as_ref()?;
        BufReader::new(journal.disk.read(&journal.partial()).ok()??).split(b'\n').next()?.ok()
    }

    pub fn can_resume(&self) -> bool {
        self.sinks.journal.is_some()
    }

    pub fn write_all(
        mut self,
        notes: Receiver<Note>,
        results: Results,
    ) -> Result<Converted, Error> {
        // Evicting pages sends them to the disk too, at less cost than a sync.
        let pace = if self.sinks.records.evicts() { Pace::Steady } else { Pace::Eager };
        let mut syncer = Syncer::start(pace)?;
        let ending = block_on(self.follow(notes, results, &mut syncer));
        // The last sync need not wait its turn behind the one that the syncer has in hand.
        let synced = self.sinks.records.sync_apart();
        let unstored = syncer.stop()?;
        synced?;
        let Err(ending) = ending else { return self.last_step.take(self.sinks) };
        // The first error is the one to act on; an older checkpoint is still a true one.
        if let Some(Err(error)) = unstored.map(Commit::store) {
            tracing::warn!("the last checkpoint was not stored: {error}");
        }
        Err(ending)
    }

    async fn follow(
        &mut self,
        mut notes: Receiver<Note>,
        mut results: Results,
        syncer: &mut Syncer,
    ) -> Result<(), Error> {
        let mut has_results = true;
        while has_results || self.input_ending.is_none() {
            // Notes are taken only as they are needed, so that they too hold the reader back.
            let needs_a_note =
                self.input_ending.is_none() && self.ledger.end <= self.progress.records;
            let mut parts = Vec::new();
            tokio::select! {
                note = notes.recv(), if needs_a_note => self.take(note)?,
                next = results.next(), if has_results => match next {
                    Ok(Some(next)) => parts = next,
                    Ok(None) => has_results = false,
                    Err(cause) => {
                        if let (true, Ok(note)) = (needs_a_note, notes.try_recv()) {
                            self.take(Some(note))?;
                        }
                        return Err(Error::Pool { cause, at: self.ledger.origin_of(self.progress.records) });
                    }
                },
                else => self.take(None)?,
            }
            let end = parts.last().map_or(0, |last| last.first + last.records.len() as u64);
            while self.ledger.end < end {
                self.take(notes.recv().await)?;
            }
            self.write(&parts, syncer)?;
        }
        Ok(self.input_ending.take().unwrap_or(Ok(()))?)
    }

    fn take(&mut self, note: Option<Note>) -> Result<(), Error> {
        match note.ok_or_else(|| Error::Internal("the reading thread panicked".into()))? {
            Note::Read(entry) => self.ledger.push(entry),
            Note::Ended(ending) => self.input_ending = Some(ending),
        }
        Ok(())
    }

    fn write(&mut self, parts: &[Part], syncer: &mut Syncer) -> Result<(), Error> {
        let before = self.progress;
        let mut additions = Additions::default();
        let gathered = self.gather(parts, &mut additions);
        if self.progress == before {
            return gathered;
        }
        // Rejects go first, since the reader of the results may leave after any of them.
        if !additions.rejects.is_empty() {
            self.sinks.rejects.append(&[&additions.rejects])?;
        }
        self.sinks.records.append(&additions.records).map_err(Error::or_output_closed)?;
        self.progress.input_hash =
            self.ledger.hash_of_first(self.progress.records).unwrap_or_default();
        self.tally.update(&self.progress);
        if let Some(trail) = &self.trail {
            trail.processed_up_to(self.progress.records);
        }
        if let Some(commit) = self.sinks.advance(self.progress) {
            syncer.offer(commit);
        }
        if syncer.has_failed() {
            return Err(Error::Internal("the syncing thread stopped".into()));
        }
        gathered
    }

    /// On an error, `progress` and `additions` still agree.
    fn gather<'a>(
        &mut self,
        parts: &'a [Part],
        additions: &mut Additions<'a>,
    ) -> Result<(), Error> {
        self.reject_unreadable(additions)?;
        for part in parts {
            match &part.result {
                Ok(reply) => {
                    additions.records.push(&reply.text);
                    self.progress.written += reply.records as u64;
                    self.progress.known_good = Some(part.first);
                }
                Err(rejection) => self.reject_refused(part, rejection, additions)?,
            }
            self.progress.records += part.records.len() as u64;
            self.reject_unreadable(additions)?;
        }
        Ok(())
    }

    fn reject_refused(
        &mut self,
        part: &Part,
        rejection: &Rejection,
        additions: &mut Additions<'_>,
    ) -> Result<(), Error> {
        let origin = self.ledger.origin_of(part.first);
        let origin = origin.ok_or_else(|| Error::Internal("a record has no origin".into()))?;
        let error = &rejection.failure.message;
        let server = rejection.server.get();
        let record = part.records.iter().next().unwrap_or_default();
        self.reject(Reject::new(&origin, error.clone(), Some(server), record), additions)?;
        if let Some(trail) = &self.trail {
            trail.rejected(part.first, format!("server {server}, {error}"));
        }
        Ok(())
    }

    fn reject_unreadable(&mut self, additions: &mut Additions<'_>) -> Result<(), Error> {
        while let Some(text) = self.ledger.take_unreadable(self.progress.records) {
            self.reject(
                Reject::new(&text.origin, text.error.clone(), None, &text.text),
                additions,
            )?;
            if let Some(trail) = &self.trail {
                trail.unreadable(&text.origin, &text.text, text.error);
            }
            self.progress.unreadable += 1;
        }
        Ok(())
    }

    fn reject(&mut self, reject: Reject, additions: &mut Additions<'_>) -> Result<(), Error> {
        if let Some(limit) = self.max_rejects.filter(|&limit| self.progress.rejected >= limit) {
            let Reject { input, line, error, .. } = reject;
            return Err(Error::TooManyRejects { limit, input, line, error });
        }
        if self.progress.rejected < LOGGED_REJECTS && self.sinks.rejects.is_file() {
            let Reject { input, line, error, .. } = &reject;
            tracing::warn!(
                event = "rejected",
                input,
                line,
                "line {line} of {input} is rejected: {error}"
            );
        }
        serde_json::to_writer(&mut additions.rejects, &reject)
            .map_err(|error| Error::Internal(error.to_string()))?;
        additions.rejects.push(b'\n');
        self.progress.rejected += 1;
        self.tally.add_reject(reject);
        Ok(())
    }
}
