//! Parquet rows as JSON objects. A row's "line" is its number.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow_array::RecordBatch;
use arrow_json::writer::{LineDelimited, WriterBuilder};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;

use super::part::with_progress;
use super::source::decompressed;
use super::{BLOCK_BYTES, Blocks, Screen, screened};
use crate::records::shard::in_proportion;
use crate::records::{Block, Input, Origin};

/// A dictionary can make rows far larger than the file says, so a batch is never very long.
const MOST_BATCH_ROWS: u64 = 1024;
/// What Arrow writes in place of a value that it cannot print.
const UNPRINTABLE: &[u8] = b"\"ERROR: Cast error: Failed to convert";

pub(super) fn open(input: &Input, bytes_read: Arc<AtomicU64>) -> io::Result<Blocks> {
    let file = seekable(input)?;
    let metadata = metadata_of(&file)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let rows = builder.metadata().file_metadata().num_rows().unsigned_abs();
    let bytes: u64 = builder
        .metadata()
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size().unsigned_abs())
        .sum();
    let batch_rows = (BLOCK_BYTES as u64 / (bytes / rows.max(1)).max(1)).clamp(1, MOST_BATCH_ROWS);
    let wanted = input
        .part
        .as_ref()
        .map_or(0..rows, |bytes| in_proportion(bytes, input.metadata.len(), rows));
    let builder = if input.part.is_some() { only_rows(builder, &wanted) } else { builder };
    let batches = builder.with_batch_size(batch_rows as usize).build().map_err(io::Error::other)?;
    let mut next = Origin::new(input.name(), wanted.start + 1);
    let blocks = batches.map(move |batch| {
        let block =
            batch.and_then(|rows| block_of(&rows, next.clone())).map_err(io::Error::other)?;
        next.line += block.count() as u64;
        Ok(block)
    });
    Ok(with_progress(blocks, wanted.end - wanted.start, input, bytes_read))
}

fn metadata_of(file: &File) -> io::Result<ArrowReaderMetadata> {
    let found = ArrowReaderMetadata::load(file, Default::default())?;
    let mut leaves = found.parquet_schema().columns().iter().map(|column| column.physical_type());
    let fields: Fields =
        found.schema().fields().iter().map(|field| widen_old_times(field, &mut leaves)).collect();
    if fields == *found.schema().fields() {
        return Ok(found);
    }
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    Ok(ArrowReaderMetadata::try_new(found.metadata().clone(), options)?)
}

fn block_of(rows: &RecordBatch, first: Origin) -> Result<Block, ArrowError> {
    let mut writer =
        WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(rows)?;
    let mut text = writer.into_inner();
    text.shrink_to_fit();
    let screen = is_unprintable(&text).then(|| Arc::new(refuse_unprintable) as Screen);
    Ok(screened(Block::of_lines(text, first), screen.as_ref()))
}

fn is_unprintable(json: &[u8]) -> bool {
    memchr::memmem::find(json, UNPRINTABLE).is_some()
}

fn refuse_unprintable(row: &[u8]) -> Result<Option<Vec<u8>>, String> {
    if is_unprintable(row) { Err("a date or time is out of range".into()) } else { Ok(None) }
}

/// Leaves out the row groups before `rows`, which an offset alone would still page through.
fn only_rows(
    builder: ParquetRecordBatchReaderBuilder<File>,
    rows: &Range<u64>,
) -> ParquetRecordBatchReaderBuilder<File> {
    let groups = builder.metadata().row_groups();
    let mut first = 0;
    let mut offset = rows.start;
    while let Some(rest) =
        groups.get(first).and_then(|group| offset.checked_sub(group.num_rows().unsigned_abs()))
    {
        first += 1;
        offset = rest;
    }
    let kept = (first..groups.len()).collect();
    builder
        .with_row_groups(kept)
        .with_offset(offset as usize)
        .with_limit((rows.end - rows.start) as usize)
}

/// Spark's and Hive's INT96 times are read as nanoseconds by default, which wrap round silently
/// before the usual "end of time", the year 9999. `leaves` gives each column's stored type in turn.
fn widen_old_times(field: &FieldRef, leaves: &mut impl Iterator<Item = Type>) -> FieldRef {
    let mut widen = |inner| widen_old_times(inner, leaves);
    let kind = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(widen).collect()),
        DataType::List(item) => DataType::List(widen(item)),
        DataType::LargeList(item) => DataType::LargeList(widen(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(widen(item), *size),
        DataType::Map(entry, is_sorted) => DataType::Map(widen(entry), *is_sorted),
        leaf => match (leaf, leaves.next()) {
            (DataType::Timestamp(_, zone), Some(Type::INT96)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => leaf.clone(),
        },
    };
    field.as_ref().clone().with_data_type(kind).into()
}

/// Parquet is read from its end, so a pipe or a compressed file is first copied to a temporary one.
fn seekable(input: &Input) -> io::Result<File> {
    let mut file = input.open()?;
    let mut magic = [0; 4];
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
