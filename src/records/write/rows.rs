//! Reads finished lines as rows of named values, in batches.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use serde_json::value::{RawValue, to_raw_value};

use super::parallel::map_in_order;
use super::{Reopen, VALUE_COLUMN};
use crate::records::Fields;

const BATCH_BYTES: usize = 1 << 20;
/// A missing field takes room too, so short objects in a wide table come in smaller batches.
const BATCH_CELLS: usize = 1 << 20;

pub(super) struct Rows<'a> {
    pub lines: Reopen<'a>,
    /// The lines are text, even where they happen to be JSON.
    pub are_plain: bool,
}

pub(super) struct Batch {
    lines: Bytes,
    are_plain: bool,
}

impl Rows<'_> {
    /// Gives several batches at once to `work`, and its results to `take` in their order.
    pub fn map<T: Send>(
        &self,
        columns: usize,
        work: impl Fn(&Batch) -> io::Result<T> + Sync,
        take: impl FnMut(T) -> io::Result<()>,
    ) -> io::Result<()> {
        let most_objects = (BATCH_CELLS / columns.max(1)).max(1);
        let mut source = BufReader::new((self.lines)()?);
        let mut ahead = Bytes::new();
        let mut next_batch = || {
            if ahead.is_empty() {
                ahead = next_lines(&mut source)?;
            }
            let lines = ahead.split_to(length_of_first(most_objects, &ahead));
            Ok((!lines.is_empty()).then_some(Batch { lines, are_plain: self.are_plain }))
        };
        map_in_order(std::iter::from_fn(|| next_batch().transpose()), |batch| work(&batch), take)
    }
}

fn next_lines(source: &mut impl BufRead) -> io::Result<Bytes> {
    // The rest of the last line mostly fits in the spare room.
    let mut text = Vec::with_capacity(BATCH_BYTES + BATCH_BYTES / 16);
    source.take(BATCH_BYTES as u64).read_to_end(&mut text)?;
    source.read_until(b'\n', &mut text)?;
    Ok(text.into())
}

/// Enough whole lines to hold about `objects` objects. A list may hold many, and any line may be one.
fn length_of_first(objects: usize, lines: &[u8]) -> usize {
    // Counting the marks is much quicker than finding each.
    let count = |mark| memchr::memchr_iter(mark, lines).count();
    if count(b'{') + count(b'\n') <= objects {
        return lines.len();
    }
    let last = memchr::memchr2_iter(b'{', b'\n', lines).nth(objects - 1).unwrap_or_default();
    memchr::memchr(b'\n', &lines[last..]).map_or(lines.len(), |newline| last + newline + 1)
}

impl AsRef<[u8]> for Batch {
    fn as_ref(&self) -> &[u8] {
        &self.lines
    }
}

impl Batch {
    /// Visits each line as an object. Whatever else a line is, it is kept, in a column of its own.
    pub fn each(&self, mut visit: impl FnMut(&Fields<'_>) -> io::Result<()>) -> io::Result<()> {
        let text = simdutf8::basic::from_utf8(&self.lines)
            .map_or_else(|_| String::from_utf8_lossy(&self.lines), Cow::from);
        let mut fields = Fields::default();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text.as_bytes()) {
            let line = &text[start..end];
            start = end + 1;
            if !self.are_plain && fields.read(line).is_ok() {
                visit(&fields)?;
            } else if self.are_plain || !line.trim_ascii().is_empty() {
                visit(&Fields(vec![(VALUE_COLUMN.into(), &self.value_of(line)?)]))?;
            }
        }
        Ok(())
    }

    fn value_of(&self, line: &str) -> serde_json::Result<Box<RawValue>> {
        match serde_json::from_str(line) {
            Ok(json) if !self.are_plain => Ok(json),
            _ => to_raw_value(line),
        }
    }
}

#[test]
fn a_batch_of_a_wide_table_holds_few_objects_and_none_is_lost() {
    let text = "{\"list\":[{},{},{}]}\n".repeat(1000);
    let rows = Rows { lines: &|| Ok(Box::new(io::Cursor::new(text.clone()))), are_plain: false };
    let mut batches = Vec::new();
    let keep = |lines| {
        batches.push(lines);
        Ok(())
    };
    rows.map(BATCH_CELLS / 500, |batch| Ok(batch.lines.clone()), keep).unwrap();
    assert_eq!((batches.len(), batches.concat()), (10, text.into_bytes()));
}
