//! A sequence of records that can be cut anywhere without copying. It never looks inside one.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::line_bounds::line_bounds;

/// Records, each a line of bytes. Cloning and cutting share the underlying text.
#[derive(Clone, Default)]
pub struct Records {
    runs: VecDeque<Run>,
    count: usize,
    bytes: usize,
}

struct Block {
    text: Bytes,
    /// Where each line starts, and then where the last one ends.
    bounds: Vec<usize>,
}

/// Consecutive lines of one block.
#[derive(Clone)]
struct Run {
    block: Arc<Block>,
    lines: Range<usize>,
}

impl Run {
    fn span(&self) -> Range<usize> {
        self.block.bounds[self.lines.start]..self.block.bounds[self.lines.end]
    }

    fn bounds(&self) -> &[usize] {
        &self.block.bounds[self.lines.start..=self.lines.end]
    }
}

impl Records {
    /// One record for each line of `text`. A missing last newline is supplied.
    pub fn from_lines(text: impl Into<Bytes>) -> Self {
        let mut text: Bytes = text.into();
        if text.last().is_some_and(|&last| last != b'\n') {
            text = [&text[..], b"\n"].concat().into();
        }
        let bounds = line_bounds(&text);
        let lines = 0..bounds.len() - 1;
        let mut records = Self::default();
        records.push(Run { block: Arc::new(Block { text, bounds }), lines });
        records
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their size, newlines included.
    pub fn byte_len(&self) -> usize {
        self.bytes
    }

    /// Each record, without its newline.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.runs.iter().flat_map(|run| {
            run.bounds().windows(2).map(|line| &run.block.text[line[0]..line[1] - 1])
        })
    }

    /// The text, newlines included, in as few pieces as need no copying.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = Bytes> {
        self.runs.iter().map(|run| run.block.text.slice(run.span()))
    }

    /// Removes and returns the first `count` records, or all if there are fewer.
    pub fn take_front(&mut self, count: usize) -> Self {
        let mut front = Self::default();
        while front.count < count
            && let Some(run) = self.runs.front_mut()
        {
            let cut = run.lines.start + run.lines.len().min(count - front.count);
            front.push(Run { block: run.block.clone(), lines: run.lines.start..cut });
            run.lines.start = cut;
            if run.lines.is_empty() {
                self.runs.pop_front();
            }
        }
        self.count -= front.count;
        self.bytes -= front.bytes;
        front
    }

    /// The record at `index` alone, or nothing if there is none.
    pub fn single(&self, mut index: usize) -> Self {
        let mut single = Self::default();
        for run in &self.runs {
            if index < run.lines.len() {
                let line = run.lines.start + index;
                single.push(Run { block: run.block.clone(), lines: line..line + 1 });
                break;
            }
            index -= run.lines.len();
        }
        single
    }

    /// Adds `other` at the end.
    pub fn append(&mut self, other: Self) {
        other.runs.into_iter().for_each(|run| self.push(run));
    }

    /// How many of the first `most` records fit in `most_bytes`, and their size. At least one does.
    pub(crate) fn fitting(&self, most: usize, most_bytes: usize) -> (usize, usize) {
        let mut count = 0;
        let mut bytes = 0;
        for run in &self.runs {
            let bounds = &run.bounds()[..=run.lines.len().min(most - count)];
            let room = most_bytes.saturating_sub(bytes);
            let has_room = |end: &usize| end - bounds[0] <= room;
            // Searching a run that fits whole would only fetch its bounds from memory.
            let fit = match bounds.last() {
                Some(end) if has_room(end) => bounds.len() - 1,
                _ => bounds[1..].partition_point(has_room),
            };
            let taken = fit.max(usize::from(count == 0 && most > 0));
            count += taken;
            bytes += bounds[taken] - bounds[0];
            if taken < run.lines.len() {
                break;
            }
        }
        (count, bytes)
    }

    /// What they count against the pool's memory. However they are cut, the weights add up.
    pub(crate) fn weight(&self) -> usize {
        const BLOCK_BYTES: usize = 192;
        let blocks = self.runs.iter().filter(|run| run.lines.start == 0).count();
        self.bytes + self.count * size_of::<usize>() + blocks * BLOCK_BYTES
    }

    fn push(&mut self, run: Run) {
        if !run.lines.is_empty() {
            self.count += run.lines.len();
            self.bytes += run.span().len();
            self.runs.push_back(run);
        }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} records of {} bytes", self.count, self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_blocks() -> Records {
        let mut records = Records::from_lines("a\nbb\n");
        records.append(Records::from_lines("\ncccc"));
        records
    }

    #[test]
    fn any_cut_keeps_every_record_and_the_weight() {
        for cut in 0..=5 {
            let mut back = two_blocks();
            let front = back.take_front(cut);
            let lines: Vec<_> = front.iter().chain(back.iter()).collect();
            assert_eq!(lines, [&b"a"[..], b"bb", b"", b"cccc"]);
            assert_eq!(front.len(), cut.min(4));
            assert_eq!(front.weight() + back.weight(), two_blocks().weight());
            let text: Vec<_> = front.segments().chain(back.segments()).collect();
            assert_eq!(text.concat(), b"a\nbb\n\ncccc\n");
        }
    }

    #[test]
    fn a_record_larger_than_the_room_still_fits_alone() {
        let records = two_blocks();
        assert_eq!(records.fitting(9, 0), (1, 2));
        assert_eq!(records.fitting(9, 6), (3, 6));
        assert_eq!(records.fitting(2, 99), (2, 5));
        assert_eq!(records.fitting(9, 99), (4, 11));
        assert_eq!(records.single(3).iter().collect::<Vec<_>>(), [b"cccc"]);
    }
}
