//! jaq's JSON value with jq's behaviour: assignment creates missing parents, deletion keeps the
//! order of keys, `4 / 2` is `2` wherever it is used, and dividing by zero is an error.

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_all::jaq_core::box_iter::BoxIter;
use jaq_all::jaq_core::path::Opt;
use jaq_all::jaq_core::val::Range;
use jaq_all::jaq_core::{Error, Exn, ValR, ValT, ValX};
use jaq_all::jaq_std::ValT as StdValT;
use jaq_all::json::{Num, Rc};

use super::{Json, budget};

/// Assigning past the end of an array pads it with nulls, up to this length.
const MOST_PADDING: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value(pub Json);

fn lift(result: ValR<Json>) -> ValR<Value> {
    result.map(Value).map_err(|error| Error::new(Value(error.into_val())))
}

impl Value {
    pub fn text(&self) -> Result<&str, Error<Self>> {
        let text = self.0.as_utf8_bytes().and_then(|bytes| simdutf8::basic::from_utf8(bytes).ok());
        text.ok_or_else(|| Error::typ(self.clone(), "string"))
    }

    /// As an index: jaq takes only integers, and any division gives a float.
    fn whole(&self) -> Json {
        match self.0 {
            Json::Num(Num::Float(_) | Num::Dec(_)) => {
                (self.0.as_f64().unwrap_or_default().floor() as isize).into()
            }
            _ => self.0.clone(),
        }
    }

    /// The place in an array of `length` that this names, counting from the end if it is negative.
    pub fn place_in(&self, length: usize) -> Option<usize> {
        let index = self.whole().as_isize()?;
        usize::try_from(index).ok().or_else(|| length.checked_add_signed(index))
    }
}

impl ValT for Value {
    fn from_num(text: &str) -> ValR<Self> {
        lift(Json::from_num(text))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(fields: I) -> ValR<Self> {
        lift(Json::from_map(fields.into_iter().map(|(key, value)| (key.0, value.0))))
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        Box::new(self.0.key_values().map(|pair| match pair {
            Ok((key, value)) => Ok((Self(key), Self(value))),
            Err(error) => Err(Error::new(Self(error.into_val()))),
        }))
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR<Self>>> {
        Box::new(self.0.values().map(lift))
    }

    fn index(self, index: &Self) -> ValR<Self> {
        lift(if let Json::Num(_) = index.0 {
            self.0.index(&index.whole())
        } else {
            self.0.index(&index.0)
        })
    }

    fn range(self, range: Range<&Self>) -> ValR<Self> {
        if let Json::Null = self.0 {
            return Ok(self);
        }
        lift(
            self.0
                .range(range.start.map(Self::whole).as_ref()..range.end.map(Self::whole).as_ref()),
        )
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match self.0 {
            Json::Arr(items) => {
                Rc::unwrap_or_clone(items).into_iter().flat_map(|item| change(Self(item))).collect()
            }
            Json::Obj(fields) => {
                let changed = |(key, value)| {
                    Some(change(Self(value)).next()?.map(|value: Self| (key, value.0)))
                };
                let fields = Rc::unwrap_or_clone(fields).into_iter().filter_map(changed);
                Ok(Self(Json::obj(fields.collect::<Result<_, _>>()?)))
            }
            _ => opt.fail(self, |value| Exn::from(Error::typ(value, "array or object"))),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        mut self,
        index: &Self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let changed = |old| change(Self(old)).next().transpose();
        match (&mut self.0, &index.0) {
            (Json::Null, Json::TStr(_)) => {
                return Self(Json::obj(Default::default())).map_index(index, opt, change);
            }
            (Json::Null, Json::Num(_)) => {
                return Self(Json::Arr(Rc::default())).map_index(index, opt, change);
            }
            (Json::Obj(fields), Json::TStr(_)) => {
                let fields = Rc::make_mut(fields);
                match changed(fields.get_mut(&index.0).map(std::mem::take).unwrap_or_default())? {
                    Some(value) => fields.insert(index.0.clone(), value.0),
                    None => fields.shift_remove(&index.0),
                };
            }
            (Json::Arr(items), Json::Num(_)) => {
                let place = index
                    .place_in(items.len())
                    .filter(|&place| place < items.len().max(MOST_PADDING));
                let place = place
                    .ok_or_else(|| Error::str(format_args!("index {index} is out of bounds")))?;
                let items = Rc::make_mut(items);
                match changed(items.get_mut(place).map(std::mem::take).unwrap_or_default())? {
                    Some(value) => {
                        items.resize(items.len().max(place + 1), Json::Null);
                        items[place] = value.0;
                    }
                    None if place < items.len() => drop(items.remove(place)),
                    None => {}
                }
            }
            (Json::Arr(_) | Json::TStr(_), Json::Obj(_)) => {
                let [start, end] = index.bounds();
                return self.map_range(start.as_ref()..end.as_ref(), opt, change);
            }
            _ => return opt.fail(self, |value| Exn::from(Error::index(value, index.clone()))),
        }
        Ok(self)
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let start = range.start.map(Self::whole);
        let end = range.end.map(Self::whole);
        let slice = match self.clone().range(range) {
            Ok(slice) => slice,
            Err(error) => return opt.fail(self, |_| Exn::from(error)),
        };
        let new = change(slice).next().transpose()?;
        let spliced = self.0.map_range(start.as_ref()..end.as_ref(), opt, |_| {
            new.clone().map(|new| Ok(new.0)).into_iter()
        });
        let as_error =
            |exception: Exn<'_, Json>| exception.get_err().unwrap_or_else(|_| Error::str("halted"));
        Ok(lift(spliced.map_err(as_error))?)
    }

    fn as_bool(&self) -> bool {
        budget::spend();
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        if let Json::TStr(_) = self.0 { self } else { self.to_string().into() }
    }
}

impl Value {
    /// The two ends of a slice, as a path gives them.
    pub fn bounds(&self) -> [Option<Self>; 2] {
        ["start", "end"].map(|end| {
            self.0
                .clone()
                .index(&Json::utf8_str(end))
                .ok()
                .filter(|end| *end != Json::Null)
                .map(Self)
        })
    }
}

impl StdValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        self.0.into_seq::<Vec<_>>().map(|items| items.into_iter().map(Self).collect()).map_err(Self)
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        let is_whole =
            self.0.as_f64().is_some_and(|number| number.fract() == 0.0 && number.abs() < 1e15);
        if is_whole { self.whole().as_isize() } else { self.0.as_isize() }
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.0.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self(self.0.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(Json::from_utf8_bytes(bytes))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        match super::write(&mut text, &self.0) {
            Ok(()) => formatter.write_str(&String::from_utf8_lossy(&text)),
            Err(_) => self.0.fmt(formatter),
        }
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self(items.into_iter().map(|item| item.0).collect())
    }
}

impl From<Range<Self>> for Value {
    fn from(range: Range<Self>) -> Self {
        Self((range.start.map(|start| start.0)..range.end.map(|end| end.0)).into())
    }
}

macro_rules! from_plain {
    ($($plain:ty),*) => {$(
        impl From<$plain> for Value {
            fn from(plain: $plain) -> Self {
                Self(plain.into())
            }
        }
    )*};
}
from_plain!(bool, isize, usize, f64, String);

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Value {
            type Output = ValR<Self>;

            fn $method(self, other: Self) -> ValR<Self> {
                budget::spend();
                lift(self.0.$method(other.0))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul);

impl Div for Value {
    type Output = ValR<Self>;

    fn div(self, divisor: Self) -> ValR<Self> {
        if divisor.as_f64() == Some(0.0) {
            return Err(Error::str(format_args!("{self} cannot be divided by zero")));
        }
        lift(self.0 / divisor.0)
    }
}

impl Rem for Value {
    type Output = ValR<Self>;

    fn rem(self, divisor: Self) -> ValR<Self> {
        let truncated = |value: Self| match (value.is_int(), value.as_f64()) {
            (false, Some(number)) => Json::from(number as isize),
            _ => value.0,
        };
        lift(truncated(self).rem(truncated(divisor)))
    }
}

impl Neg for Value {
    type Output = ValR<Self>;

    fn neg(self) -> ValR<Self> {
        lift(-self.0)
    }
}
