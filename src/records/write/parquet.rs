//! Parquet, with a column for every field that any record has.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_buffer::NullBufferBuilder;
use indexmap::IndexMap;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::columns::Columns;
use super::shape::Shape;
use super::{MOST_COLUMNS, Rows, VALUE_COLUMN, too_many_columns};

const BATCH_BYTES: usize = 1 << 20;
/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 48 << 20;

pub(super) fn write(rows: &Rows<'_>, output: &mut (dyn Write + Send)) -> io::Result<()> {
    let mut shapes = IndexMap::new();
    rows.each(|fields, _| {
        Shape::widen_fields(&mut shapes, fields, 0);
        if shapes.len() > MOST_COLUMNS { Err(too_many_columns()) } else { Ok(()) }
    })?;
    if shapes.is_empty() {
        // Other readers refuse a file with no columns.
        shapes.insert(VALUE_COLUMN.into(), Shape::Null);
    }
    let mut columns = Columns::new(&shapes);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer =
        ArrowWriter::try_new(output, take_batch(&mut columns)?.schema(), Some(properties))?;
    let mut batch_bytes = 0;
    rows.each(|fields, bytes| {
        columns.push(fields);
        // A missing field takes room too.
        batch_bytes += bytes + shapes.len() * size_of::<u64>();
        if batch_bytes >= BATCH_BYTES {
            batch_bytes = 0;
            writer.write(&take_batch(&mut columns)?)?;
            if writer.in_progress_size() >= ROW_GROUP_BYTES {
                writer.flush()?;
            }
        }
        Ok(())
    })?;
    writer.write(&take_batch(&mut columns)?)?;
    Ok(writer.close().map(drop)?)
}

fn take_batch(columns: &mut Columns) -> io::Result<RecordBatch> {
    columns.take(&mut NullBufferBuilder::new(0)).map(RecordBatch::from).map_err(io::Error::other)
}
