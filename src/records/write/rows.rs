//! Reads finished lines as rows of named values, in batches, on every core.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use chunkrelay_actors::Records;
use serde_json::value::{RawValue, to_raw_value};

use super::{Reopen, VALUE_COLUMN};
use crate::machine::{cores, outcome_of};
use crate::records::Fields;

const BATCH_BYTES: usize = 1 << 20;
/// A missing field takes room too, so short rows of a wide table come in smaller batches.
const BATCH_CELLS: usize = 512 << 10;
/// More than this would only wait for the one thread that writes.
const MOST_THREADS: usize = 8;

pub(super) struct Rows<'a> {
    pub lines: Reopen<'a>,
    /// The lines are text, even where they happen to be JSON.
    pub are_plain: bool,
}

pub(super) struct Batch {
    lines: Records,
    are_plain: bool,
}

impl Rows<'_> {
    /// Gives each batch to `work`, several at once, and what they come to to `take`, in order.
    pub fn map<T: Send>(
        &self,
        columns: usize,
        work: impl Fn(&Batch) -> io::Result<T> + Sync,
        mut take: impl FnMut(T) -> io::Result<()>,
    ) -> io::Result<()> {
        let most_running = cores().min(MOST_THREADS) + 1;
        let most_rows = (BATCH_CELLS / columns.max(1)).max(1);
        let mut source = BufReader::new((self.lines)()?);
        let work = &work;
        thread::scope(|scope| {
            let mut running = VecDeque::new();
            while let Some(mut lines) = next_lines(&mut source)? {
                while !lines.is_empty() {
                    let batch =
                        Batch { lines: lines.take_front(most_rows), are_plain: self.are_plain };
                    running.push_back(
                        thread::Builder::new().spawn_scoped(scope, move || work(&batch))?,
                    );
                    let excess = running.len().saturating_sub(most_running);
                    running.drain(..excess).try_for_each(|oldest| take(outcome_of(oldest)?))?;
                }
            }
            running.into_iter().try_for_each(|oldest| take(outcome_of(oldest)?))
        })
    }
}

fn next_lines(source: &mut impl BufRead) -> io::Result<Option<Records>> {
    // The rest of the last line mostly fits in the spare room.
    let mut text = Vec::with_capacity(BATCH_BYTES + BATCH_BYTES / 16);
    source.take(BATCH_BYTES as u64).read_to_end(&mut text)?;
    source.read_until(b'\n', &mut text)?;
    Ok((!text.is_empty()).then(|| Records::from_lines(text)))
}

impl Batch {
    pub fn byte_len(&self) -> usize {
        self.lines.byte_len()
    }

    /// Visits each line as an object. Whatever else a line is, it is kept, in a column of its own.
    pub fn each(&self, mut visit: impl FnMut(&Fields<'_>) -> io::Result<()>) -> io::Result<()> {
        let mut fields = Fields::default();
        for line in self.lines.iter() {
            if !self.are_plain && fields.read(line).is_ok() {
                visit(&fields)?;
            } else if self.are_plain || !line.trim_ascii().is_empty() {
                visit(&Fields(vec![(VALUE_COLUMN.into(), &self.value_of(line)?)]))?;
            }
        }
        Ok(())
    }

    fn value_of(&self, line: &[u8]) -> serde_json::Result<Box<RawValue>> {
        match serde_json::from_slice(line) {
            Ok(json) if !self.are_plain => Ok(json),
            _ => to_raw_value(&String::from_utf8_lossy(line)),
        }
    }
}
