//! Builds Arrow arrays from JSON values whose shape is known.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::shape::{Shape, Shapes, items_of};
use super::{place_in_columns, unless_null};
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
    pub fn new(shapes: &Shapes) -> Self {
        Self(shapes.0.iter().map(|(name, shape)| (name.clone(), Column::new(shape))).collect())
    }

    pub fn push(&mut self, fields: &Fields<'_>) {
        let values = place_in_columns(&self.0, fields);
        self.0.values_mut().zip(values).for_each(|(column, value)| column.push(value));
    }

    pub fn finish(self, mut nulls: NullBufferBuilder) -> Result<StructArray, ArrowError> {
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for (name, column) in self.0 {
            let array = column.finish()?;
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        StructArray::try_new(fields.into(), arrays, nulls.finish())
    }
}

impl Column {
    fn new(shape: &Shape) -> Self {
        // A wide table has few rows in a batch, so nothing is reserved.
        let nulls = NullBufferBuilder::new(0);
        match shape {
            Shape::Boolean => Self::Boolean(BooleanBuilder::with_capacity(0)),
            Shape::Integer { .. } => Self::Integer(Int64Builder::with_capacity(0)),
            Shape::Float => Self::Float(Float64Builder::with_capacity(0)),
            Shape::List(item) => {
                Self::List { items: Box::new(Self::new(item)), lengths: Vec::new(), nulls }
            }
            // Parquet has no group without fields.
            Shape::Object(shapes) if !shapes.0.is_empty() => {
                Self::Object(Columns::new(shapes), nulls)
            }
            Shape::Null | Shape::Text | Shape::Object(_) => {
                Self::Text(StringBuilder::with_capacity(0, 0))
            }
        }
    }

    fn push(&mut self, value: Option<&RawValue>) {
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
                values.into_iter().for_each(|value| items.push(unless_null(value)));
            }
            Self::Object(columns, nulls) => {
                nulls.append(value.is_some());
                let fields = json.and_then(|json| Fields::parse(json.as_bytes()).ok());
                columns.push(&fields.unwrap_or_default());
            }
        }
    }

    fn finish(self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Boolean(mut builder) => Arc::new(builder.finish()),
            Self::Integer(mut builder) => Arc::new(builder.finish()),
            Self::Float(mut builder) => Arc::new(builder.finish()),
            Self::Text(mut builder) => Arc::new(builder.finish()),
            Self::List { items, lengths, mut nulls } => {
                let items = items.finish()?;
                let field = Field::new_list_field(items.data_type().clone(), true);
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(ListArray::try_new(field.into(), offsets, items, nulls.finish())?)
            }
            Self::Object(columns, nulls) => Arc::new(columns.finish(nulls)?),
        })
    }
}
