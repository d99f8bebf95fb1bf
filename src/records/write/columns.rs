//! Builds Arrow arrays from JSON values whose shape is known.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::column_of;
use super::shape::{Shape, items_of};
use crate::records::{Fields, text_of};

pub(super) enum Column {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    List { items: Box<Column>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Object(Columns, NullBufferBuilder),
}

pub(super) struct Columns(IndexMap<String, Column>);

impl Columns {
    pub fn new(shapes: &IndexMap<String, Shape>) -> Self {
        Self(shapes.iter().map(|(name, shape)| (name.clone(), Column::new(shape))).collect())
    }

    pub fn push(&mut self, fields: &Fields<'_>) {
        let mut values = vec![None; self.0.len()];
        for (guess, (name, value)) in fields.0.iter().enumerate() {
            if let Some(column) = column_of(&self.0, name, guess) {
                values[column] = Some(*value);
            }
        }
        self.0.values_mut().zip(values).for_each(|(column, value)| column.push(value));
    }

    /// Everything pushed since the last call.
    pub fn take(&mut self, nulls: &mut NullBufferBuilder) -> Result<StructArray, ArrowError> {
        let arrays = self.0.values_mut().map(Column::take).collect::<Result<Vec<_>, _>>()?;
        let field =
            |(name, array): (&String, &ArrayRef)| Field::new(name, array.data_type().clone(), true);
        StructArray::try_new(
            self.0.keys().zip(&arrays).map(field).collect(),
            arrays,
            nulls.finish(),
        )
    }
}

impl Column {
    fn new(shape: &Shape) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match shape {
            Shape::Boolean => Self::Boolean(BooleanBuilder::new()),
            Shape::Integer { .. } => Self::Integer(Int64Builder::new()),
            Shape::Float => Self::Float(Float64Builder::new()),
            Shape::List(item) => {
                Self::List { items: Box::new(Self::new(item)), lengths: Vec::new(), nulls }
            }
            // Parquet has no group without fields.
            Shape::Object(shapes) if !shapes.is_empty() => {
                Self::Object(Columns::new(shapes), nulls)
            }
            Shape::Null | Shape::Text | Shape::Object(_) => Self::Text(StringBuilder::new()),
        }
    }

    fn push(&mut self, value: Option<&RawValue>) {
        let value = value.filter(|value| value.get() != "null");
        let json = value.map(RawValue::get);
        match self {
            Self::Boolean(builder) => builder.append_option(json.map(|json| json == "true")),
            Self::Integer(builder) => {
                builder.append_option(json.and_then(|json| json.parse().ok()))
            }
            Self::Float(builder) => builder.append_option(json.and_then(|json| json.parse().ok())),
            Self::Text(builder) => builder.append_option(value.map(text_of)),
            Self::List { items, lengths, nulls } => {
                let values = value.map(items_of).unwrap_or_default();
                nulls.append(value.is_some());
                lengths.push(values.len());
                values.into_iter().for_each(|value| items.push(Some(value)));
            }
            Self::Object(columns, nulls) => {
                nulls.append(value.is_some());
                let fields = json.and_then(|json| Fields::parse(json.as_bytes()).ok());
                columns.push(&fields.unwrap_or(Fields(Vec::new())));
            }
        }
    }

    fn take(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Integer(builder) => Arc::new(builder.finish()),
            Self::Float(builder) => Arc::new(builder.finish()),
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::List { items, lengths, nulls } => {
                let items = items.take()?;
                let field = Field::new_list_field(items.data_type().clone(), true);
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(ListArray::try_new(field.into(), offsets, items, nulls.finish())?)
            }
            Self::Object(columns, nulls) => Arc::new(columns.take(nulls)?),
        })
    }
}
