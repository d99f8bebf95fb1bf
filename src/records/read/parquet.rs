//! Parquet rows as JSON objects. A row's "line" is its number.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_json::writer::{LineDelimited, WriterBuilder};
use chunkrelay_actors::Records;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{BLOCK_BYTES, Blocks, decompressed};
use crate::records::{Block, Input, Origin};

/// A dictionary can make rows far larger than the file says, so a batch is never very long.
const MOST_BATCH_ROWS: u64 = 1024;

pub(super) fn open(input: &Input, bytes_read: Arc<AtomicU64>) -> io::Result<Blocks> {
    let builder =
        ParquetRecordBatchReaderBuilder::try_new(seekable(input)?).map_err(io::Error::other)?;
    let rows = builder.metadata().file_metadata().num_rows().unsigned_abs().max(1);
    let bytes: u64 = builder
        .metadata()
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size().unsigned_abs())
        .sum();
    let batch_rows = (BLOCK_BYTES as u64 / (bytes / rows).max(1)).clamp(1, MOST_BATCH_ROWS);
    let batches = builder.with_batch_size(batch_rows as usize).build().map_err(io::Error::other)?;
    let mut next = Origin { input: input.name(), line: 1 };
    let file_bytes = u128::from(input.metadata.len());
    let bytes_before =
        move |line: u64| (file_bytes * u128::from(line - 1) / u128::from(rows)) as u64;
    Ok(Box::new(batches.map(move |batch| {
        let mut writer =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        batch.and_then(|batch| writer.write(&batch)).map_err(io::Error::other)?;
        let mut text = writer.into_inner();
        text.shrink_to_fit();
        let (records, first) = (Records::from_lines(text), next.clone());
        next.line += records.len() as u64;
        bytes_read.fetch_add(bytes_before(next.line) - bytes_before(first.line), Relaxed);
        Ok(Block { records, origins: vec![(0, first)], unreadable: Vec::new() })
    })))
}

/// Parquet is read from its end, so a pipe or a compressed file is first copied to a temporary one.
fn seekable(input: &Input) -> io::Result<File> {
    let (mut file, mut magic) = (input.open()?, [0; 4]);
    if input.metadata.is_file() {
        let is_plain = file.read_exact(&mut magic).is_ok() && magic == *b"PAR1";
        file.rewind()?;
        if is_plain {
            return Ok(file);
        }
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut decompressed(file)?, &mut copy)?;
    Ok(copy)
}
