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
    Object(Shapes),
}

/// The shape of each field, in the order in which they first came.
#[derive(Debug, Default)]
pub(super) struct Shapes(pub IndexMap<String, Shape>);

pub(super) fn items_of(array: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(array.get()).unwrap_or_default()
}

impl Shapes {
    pub fn widen(&mut self, fields: &Fields<'_>, depth: usize) {
        for (guess, (name, value)) in fields.0.iter().enumerate() {
            let column = column_of(&self.0, name, guess)
                .unwrap_or_else(|| self.0.insert_full(name.to_string(), Shape::Null).0);
            self.0[column].widen(value, depth);
        }
    }

    /// Takes in the shapes of later records.
    pub fn merge(&mut self, later: Self) {
        for (name, shape) in later.0 {
            self.0.entry(name).or_default().merge(shape);
        }
    }

    /// How many columns of plain values they come to.
    pub fn leaves(&self) -> usize {
        self.0.values().map(Shape::leaves).sum()
    }
}

impl Shape {
    fn leaves(&self) -> usize {
        match self {
            Self::Object(shapes) => shapes.leaves().max(1),
            Self::List(item) => item.leaves(),
            _ => 1,
        }
    }

    /// Makes room for `value`.
    fn widen(&mut self, value: &RawValue, depth: usize) {
        if matches!(self, Self::Text) {
            return;
        }
        self.merge(Self::outline_of(value, depth));
        match self {
            Self::List(shape) => {
                items_of(value).iter().for_each(|item| shape.widen(item, depth + 1));
            }
            Self::Object(shapes) if value.get() != "null" => {
                match Fields::parse(value.get().as_bytes()) {
                    Ok(fields) => shapes.widen(&fields, depth + 1),
                    Err(_) => *self = Self::Text,
                }
                self.limit_fields();
            }
            _ => {}
        }
    }

    /// The shape of a value, without what is inside it.
    fn outline_of(value: &RawValue, depth: usize) -> Self {
        let json = value.get();
        match json.bytes().next() {
            None | Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'[') if depth < MOST_DEPTH => Self::List(Box::default()),
            Some(b'{') if depth < MOST_DEPTH => Self::Object(Shapes::default()),
            Some(b'-' | b'0'..=b'9') => match json.parse::<i64>() {
                Ok(whole) => Self::Integer { fits_a_float: whole.unsigned_abs() <= LARGEST_EXACT },
                Err(_) if fits_a_float(json) => Self::Float,
                Err(_) => Self::Text,
            },
            Some(_) => Self::Text,
        }
    }

    /// Becomes the narrowest shape that holds both.
    fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Null)
            | (Self::Boolean, Self::Boolean)
            | (Self::Float, Self::Float | Self::Integer { fits_a_float: true }) => {}
            (Self::Null, other) => *self = other,
            (Self::Integer { fits_a_float }, Self::Integer { fits_a_float: also }) => {
                *fits_a_float &= also;
            }
            (Self::Integer { fits_a_float: true }, Self::Float) => *self = Self::Float,
            (Self::List(shape), Self::List(other)) => shape.merge(*other),
            (Self::Object(shapes), Self::Object(others)) => {
                shapes.merge(others);
                self.limit_fields();
            }
            _ => *self = Self::Text,
        }
    }

    fn limit_fields(&mut self) {
        if matches!(self, Self::Object(shapes) if shapes.0.len() >= MOST_NESTED_FIELDS) {
            *self = Self::Text;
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
