//! Reads the part of an input that falls to a shard.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::{Encoding, UTF_8};

use super::lines::{Lines, tidy_json};
use super::{BLOCK_BYTES, Blocks, Counted, ReadOptions};
use crate::records::block::LazyCount;
use crate::records::shard::in_proportion;
use crate::records::{Block, Compression, Format, Input, Origin};

pub(super) fn open(
    input: &Input,
    bytes: &Range<u64>,
    options: &ReadOptions,
    bytes_read: Arc<AtomicU64>,
) -> io::Result<Blocks> {
    // Every shard refuses a file whose start is wrong.
    let whole = super::open(input, options, Arc::default())?;
    let mut file = BufReader::new(input.open()?);
    let head = file.fill_buf()?;
    let (encoding, mark) =
        Encoding::for_bom(head).unwrap_or((options.encoding.unwrap_or(UTF_8), 0));
    let is_plain =
        encoding == UTF_8 && Compression::of_start(head).is_none() && options.skip_lines == 0;
    if !(is_plain && matches!(input.format, Format::Jsonl | Format::Lines)) {
        let total = whole.map(|block| Ok(block?.count() as u64)).sum::<io::Result<_>>()?;
        let records = in_proportion(bytes, input.metadata.len(), total);
        let blocks = only(records.clone(), super::open(input, options, Arc::default())?);
        return Ok(with_progress(blocks, records.end - records.start, input, bytes_read));
    }
    let start = next_line_start(&mut file, bytes.start)?.max(mark as u64);
    let end = next_line_start(&mut file, bytes.end)?.max(start);
    let mut file = file.into_inner();
    file.seek(SeekFrom::Start(start))?;
    let above = input.open()?.take(start);
    let lines_unread = Some(Arc::new(LazyCount::new(Box::new(|| count_lines(above)))));
    let first = Origin { lines_unread, ..Origin::new(input.name(), 1) };
    let lines = Lines::new(Counted { file: file.take(end - start), bytes_read }, first);
    Ok(match input.format {
        Format::Jsonl => Box::new(lines.map(|block| block.map(tidy_json))),
        _ => Box::new(lines),
    })
}

/// A line belongs to the shard that has its first byte.
fn next_line_start(file: &mut BufReader<File>, from: u64) -> io::Result<u64> {
    let Some(before) = from.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    Ok(before + file.skip_until(b'\n')? as u64)
}

/// The count only labels a record, so a failure here is no reason to stop.
fn count_lines(text: impl Read) -> u64 {
    let mut text = BufReader::with_capacity(BLOCK_BYTES, text);
    let mut lines = 0;
    while let Ok(bytes @ [_, ..]) = text.fill_buf() {
        let length = bytes.len();
        lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
        text.consume(length);
    }
    lines
}

fn only(records: Range<u64>, mut blocks: Blocks) -> impl Iterator<Item = io::Result<Block>> {
    let mut unwanted = records.start as usize;
    let mut wanted = (records.end - records.start) as usize;
    std::iter::from_fn(move || {
        while wanted > 0 {
            match blocks.next()? {
                Ok(block) if block.count() <= unwanted => unwanted -= block.count(),
                Ok(block) => {
                    let mut block = block.without_first(std::mem::take(&mut unwanted));
                    wanted -= block.keep_first(wanted);
                    return Some(Ok(block));
                }
                Err(error) => return Some(Err(error)),
            }
        }
        None
    })
}

/// Moves `bytes_read` through the input's size as its `records` go by.
pub(super) fn with_progress(
    blocks: impl Iterator<Item = io::Result<Block>> + Send + 'static,
    records: u64,
    input: &Input,
    bytes_read: Arc<AtomicU64>,
) -> Blocks {
    let size = input.size().unwrap_or(0);
    let mut seen = 0;
    Box::new(blocks.inspect(move |block| {
        let end = seen + block.as_ref().map_or(0, Block::count) as u64;
        let bytes = in_proportion(&(seen..end), records, size);
        bytes_read.fetch_add(bytes.end - bytes.start, Relaxed);
        seen = end;
    }))
}
