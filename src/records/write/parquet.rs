//! Parquet, with a column for every field that any record has.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_buffer::NullBufferBuilder;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::columns::Columns;
use super::rows::{Batch, Rows};
use super::shape::{Shape, Shapes};
use super::{VALUE_COLUMN, check_width};

/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 48 << 20;
/// Until the last record, nested fields may yet give way to text, so they get this many times the room.
const NESTED_SLACK: usize = 8;

pub(super) fn write(rows: &Rows<'_>, output: &mut (dyn Write + Send)) -> io::Result<()> {
    let mut shapes = Shapes::default();
    rows.map(1, shapes_in, |found| {
        shapes.merge(found);
        check_width(shapes.0.len().max(shapes.leaves() / NESTED_SLACK))
    })?;
    check_width(shapes.leaves())?;
    if shapes.0.is_empty() {
        // Other readers refuse a file with no columns.
        shapes.0.insert(VALUE_COLUMN.into(), Shape::Null);
    }
    let schema = finish(Columns::new(&shapes))?.schema();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(output, schema, Some(properties))?;
    let write_arrays = |arrays| {
        writer.write(&arrays).map_err(cause_of)?;
        if writer.in_progress_size() >= ROW_GROUP_BYTES {
            writer.flush().map_err(cause_of)?;
        }
        Ok(())
    };
    rows.map(shapes.leaves(), |batch| arrays_of(batch, &shapes), write_arrays)?;
    writer.close().map_err(cause_of)?;
    Ok(())
}

/// The output's own error, if that is what it holds, so that a closed pipe is known for one.
fn cause_of(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |own| *own),
        other => other.into(),
    }
}

fn shapes_in(batch: &Batch) -> io::Result<Shapes> {
    let mut shapes = Shapes::default();
    batch.each(|fields| {
        shapes.widen(fields, 0);
        check_width(shapes.0.len())
    })?;
    Ok(shapes)
}

fn arrays_of(batch: &Batch, shapes: &Shapes) -> io::Result<RecordBatch> {
    let mut columns = Columns::new(shapes);
    batch.each(|fields| {
        columns.push(fields);
        Ok(())
    })?;
    finish(columns)
}

fn finish(columns: Columns) -> io::Result<RecordBatch> {
    columns.finish(NullBufferBuilder::new(0)).map(RecordBatch::from).map_err(io::Error::other)
}
