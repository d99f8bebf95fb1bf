//! The narrowest Parquet type that holds every value of a field without changing any.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::column_of;
use crate::records::Fields;

/// Deeper values, and objects whose keys are data, are kept as JSON text.
const MOST_DEPTH: usize = 16;
const MOST_NESTED_FIELDS: usize = 1000;
/// A double keeps this many digits of a fraction, and whole numbers up to that size.
const FLOAT_DIGITS: usize = 17;
const LARGEST_EXACT: u64 = 1 << 53;

#[derive(Debug, Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Boolean,
    Integer {
        fits_a_float: bool,
    },
    Float,
    /// Strings as they are, and anything else as its JSON.
    Text,
    List(Box<Shape>),
    Object(IndexMap<String, Shape>),
}

pub(super) fn items_of(array: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(array.get()).unwrap_or_default()
}

impl Shape {
    pub fn widen_fields(shapes: &mut IndexMap<String, Self>, fields: &Fields<'_>, depth: usize) {
        for (guess, (name, value)) in fields.0.iter().enumerate() {
            let column = column_of(shapes, name, guess);
            let column =
                column.unwrap_or_else(|| shapes.insert_full(name.to_string(), Self::Null).0);
            shapes[column].widen(value, depth);
        }
    }

    fn widen(&mut self, value: &RawValue, depth: usize) {
        let json = value.get();
        match (&mut *self, json.bytes().next().unwrap_or(b'n')) {
            (Self::Text, _) | (_, b'n') => {}
            (Self::Null | Self::Boolean, b't' | b'f') => *self = Self::Boolean,
            (Self::Null, start @ (b'[' | b'{')) if depth < MOST_DEPTH => {
                *self = if start == b'[' {
                    Self::List(Box::default())
                } else {
                    Self::Object(IndexMap::new())
                };
                self.widen(value, depth);
            }
            (Self::List(shape), b'[') => {
                items_of(value).iter().for_each(|item| shape.widen(item, depth + 1))
            }
            (Self::Object(shapes), b'{') => match Fields::parse(json.as_bytes()) {
                Ok(fields) if shapes.len().max(fields.0.len()) < MOST_NESTED_FIELDS => {
                    Self::widen_fields(shapes, &fields, depth + 1);
                }
                _ => *self = Self::Text,
            },
            (_, b'-' | b'0'..=b'9') => *self = self.with_number(json),
            _ => *self = Self::Text,
        }
    }

    fn with_number(&self, number: &str) -> Self {
        let whole = number.parse::<i64>().ok();
        let fits = whole
            .map_or_else(|| fits_a_float(number), |whole| whole.unsigned_abs() <= LARGEST_EXACT);
        match (self, whole) {
            (Self::Null, Some(_)) => Self::Integer { fits_a_float: fits },
            (Self::Integer { fits_a_float }, Some(_)) => {
                Self::Integer { fits_a_float: *fits_a_float && fits }
            }
            (Self::Null | Self::Float | Self::Integer { fits_a_float: true }, _) if fits => {
                Self::Float
            }
            _ => Self::Text,
        }
    }
}

fn fits_a_float(number: &str) -> bool {
    let (mantissa, has_exponent) =
        number.split_once(['e', 'E']).map_or((number, false), |(mantissa, _)| (mantissa, true));
    let digits = mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let is_in_range = || digits == 0 || number.parse().is_ok_and(f64::is_normal);
    // The last of 17 digits is noise in a small number that was printed from a double, and is the
    // units in a large one.
    let loses_units =
        digits > 15 && number.parse().is_ok_and(|value: f64| (1e14..1e17).contains(&value.abs()));
    let is_short_and_plain = !has_exponent && number.len() < 300;
    (has_exponent || mantissa.contains('.'))
        && digits <= FLOAT_DIGITS
        && !loses_units
        && (is_short_and_plain || is_in_range())
}
