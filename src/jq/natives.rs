//! The built-ins that jaq has only for its own value type, and `delpaths` as jq does it.

use std::ffi::OsString;

use jaq_all::jaq_core::native::{self, bome, unary, v};
use jaq_all::jaq_core::path::Opt;
use jaq_all::jaq_core::{Error, RunPtr, ValR, ValT};
use jaq_all::jaq_std::ValT as _;

use super::{Data, Json, Value};

pub(super) type Native = native::Filter<RunPtr<Data>>;

pub(super) fn all() -> impl Iterator<Item = Native> {
    let all: [Native; 11] = [
        ("env", v(0), |_| bome(environment())),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("length", v(0), |(_, value)| bome(length(value))),
        ("utf8bytelength", v(0), |(_, value)| bome(value.text().map(|text| text.len().into()))),
        ("tojson", v(0), |(_, value)| bome(Ok(value.to_string().into()))),
        ("fromjson", v(0), |(_, value)| bome(from_json(&value))),
        ("has", v(1), |call| unary(call, |value, key| has(&value, &key))),
        ("contains", v(1), |call| {
            unary(call, |value, part| Ok(contains(&value.0, &part.0).into()))
        }),
        ("indices", v(1), |call| unary(call, indices)),
        ("delpaths", v(1), |call| unary(call, delete_paths)),
    ];
    all.into_iter()
}

fn environment() -> ValR<Value> {
    let text = |text: OsString| Value::from(text.to_string_lossy().into_owned());
    let variables = std::env::vars_os().filter(|(name, _)| !crate::variables::is_ours(name));
    Value::from_map(variables.map(|(name, value)| (text(name), text(value))))
}

fn length(value: Value) -> ValR<Value> {
    match &value.0 {
        Json::Null => Ok(0usize.into()),
        Json::Num(_) if value < 0isize.into() => -value,
        Json::Num(_) => Ok(value),
        Json::Arr(items) => Ok(items.len().into()),
        Json::Obj(fields) => Ok(fields.len().into()),
        Json::Bool(_) => Err(Error::str(format_args!("{value} has no length"))),
        Json::TStr(_) | Json::BStr(_) => Ok(value.text()?.chars().count().into()),
    }
}

fn from_json(value: &Value) -> ValR<Value> {
    let refuse = |why| Error::str(format_args!("cannot parse {value}: {why}"));
    super::read(value.text()?.as_bytes()).map(Value).map_err(refuse)
}

fn has(value: &Value, key: &Value) -> ValR<Value> {
    match (&value.0, key.as_f64()) {
        (Json::Null, _) => Ok(false.into()),
        (Json::Obj(fields), None) => Ok(fields.contains_key(&key.0).into()),
        (Json::Arr(items), Some(index)) => Ok((0.0..items.len() as f64).contains(&index).into()),
        _ => Err(Error::index(value.clone(), key.clone())),
    }
}

fn contains(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (Json::TStr(whole), Json::TStr(part)) => memchr::memmem::find(whole, part).is_some(),
        (Json::Arr(whole), Json::Arr(part)) => {
            part.iter().all(|part| whole.iter().any(|item| contains(item, part)))
        }
        (Json::Obj(whole), Json::Obj(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|field| contains(field, part)))
        }
        _ => whole == part,
    }
}

fn indices(value: Value, part: Value) -> ValR<Value> {
    fn places<T: PartialEq>(whole: &[T], part: &[T]) -> Value {
        let windows = whole.windows(part.len().max(1)).enumerate();
        windows.filter(|(_, window)| *window == part).map(|(place, _)| place.into()).collect()
    }
    let characters = |value: &Value| Ok(value.text()?.chars().collect::<Vec<_>>());
    Ok(match (&value.0, &part.0) {
        (Json::Null, _) => value,
        (Json::Arr(whole), Json::Arr(part)) => places(whole, part),
        (Json::Arr(whole), item) => places(whole, std::slice::from_ref(item)),
        _ => places(&characters(&value)?, &characters(&part)?),
    })
}

/// Last to first, so that removing one item does not move the others that are to go.
fn delete_paths(value: Value, paths: Value) -> ValR<Value> {
    let as_list =
        |value: Value| value.into_seq::<Vec<_>>().map_err(|value| Error::typ(value, "array"));
    let resolved = |path| Ok(counted_from_the_start(&value, as_list(path)?));
    let mut paths = as_list(paths)?.into_iter().map(resolved).collect::<Result<Vec<_>, _>>()?;
    paths.sort();
    paths.dedup();
    paths
        .iter()
        .rev()
        .try_fold(value, |value, path| Ok(without(value, path)?.unwrap_or(Value(Json::Null))))
}

fn counted_from_the_start(root: &Value, mut path: Vec<Value>) -> Vec<Value> {
    let mut parent = root.clone();
    for step in &mut path {
        if let Json::Arr(items) = &parent.0
            && let Some(place) = step.place_in(items.len())
        {
            *step = place.into();
        }
        parent = parent.index(step).unwrap_or(Value(Json::Null));
    }
    path
}

/// `None` if the path is empty, which removes the value itself.
fn without(value: Value, path: &[Value]) -> Result<Option<Value>, Error<Value>> {
    let Some((step, rest)) = path.split_first() else { return Ok(None) };
    let is_absent =
        value.0 == Json::Null || (!rest.is_empty() && value.clone().index(step)?.0 == Json::Null);
    if is_absent {
        return Ok(Some(value));
    }
    let changed = value.map_index(step, Opt::Essential, |child| {
        without(child, rest).map_err(Into::into).transpose().into_iter()
    });
    changed
        .map(Some)
        .map_err(|exception| exception.get_err().unwrap_or_else(|_| Error::str("halted")))
}
