//! JSON text to and from jq values. jaq's own printer writes a superset of JSON, which a later
//! reader would choke on.

use std::borrow::Cow;
use std::io::Write;

use bytes::Bytes;
use jaq_all::json::{Map, Num};

use super::Json;
use crate::records::{Fields, push_string};

/// Parsing recurses, and a stack overflow would end the process.
const MOST_DEPTH: usize = 256;
/// From here up, not every whole number is a distinct float.
const LARGEST_EXACT: f64 = 9_007_199_254_740_992.0;

/// Parses one value. Numbers keep their spelling, and keys their order.
pub fn read(text: &[u8]) -> Result<Json, String> {
    if nests_too_deeply(text) {
        return Err(format!("it nests deeper than the limit of {MOST_DEPTH} levels"));
    }
    let Ok(fields) = Fields::parse(text) else { return parse(text) };
    // jaq makes three allocations for each string. A record's own strings can share one copy of it.
    let shared = Bytes::copy_from_slice(text);
    let slice_of = |part: &str| {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        Json::utf8_str(shared.slice(start..start + part.len()))
    };
    let mut object = Map::with_capacity_and_hasher(fields.0.len(), Default::default());
    for (name, value) in fields.0 {
        let name = match name {
            Cow::Borrowed(plain) => slice_of(plain),
            Cow::Owned(escaped) => escaped.into(),
        };
        let plain = value
            .get()
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .filter(|text| memchr::memchr(b'\\', text.as_bytes()).is_none());
        object.insert(
            name,
            plain.map_or_else(|| parse(value.get().as_bytes()), |plain| Ok(slice_of(plain)))?,
        );
    }
    Ok(Json::obj(object))
}

fn parse(text: &[u8]) -> Result<Json, String> {
    jaq_all::json::read::parse_single(text).map_err(|error| format!("it is not JSON: {error}"))
}

fn nests_too_deeply(text: &[u8]) -> bool {
    if text.len() <= MOST_DEPTH || memchr::memchr2_iter(b'[', b'{', text).nth(MOST_DEPTH).is_none()
    {
        return false;
    }
    let mut depth = 0usize;
    let mut in_string = false;
    let mut bytes = text.iter();
    while depth <= MOST_DEPTH
        && let Some(byte) = bytes.next()
    {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > MOST_DEPTH
}

/// Appends a value on one line, as `jq -c` prints it.
pub fn write(out: &mut Vec<u8>, value: &Json) -> Result<(), String> {
    match value {
        Json::Null => out.extend_from_slice(b"null"),
        Json::Bool(true) => out.extend_from_slice(b"true"),
        Json::Bool(false) => out.extend_from_slice(b"false"),
        Json::Num(number) => write_number(out, number).map_err(|error| error.to_string())?,
        Json::TStr(text) | Json::BStr(text) => {
            let text = simdutf8::basic::from_utf8(text).map_err(
                |_| "it holds text that is not UTF-8; name the encoding with --encoding",
            )?;
            push_string(out, text);
        }
        Json::Arr(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(out, item)?;
            }
            out.push(b']');
        }
        Json::Obj(fields) => {
            out.push(b'{');
            for (index, (key, field)) in fields.iter().enumerate() {
                if !matches!(key, Json::TStr(_)) {
                    return Err(format!("an object's key must be a string, and {key} is not"));
                }
                out.extend((index > 0).then_some(b','));
                write(out, key)?;
                out.push(b':');
                write(out, field)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn write_number(out: &mut Vec<u8>, number: &Num) -> std::io::Result<()> {
    match *number {
        Num::Int(whole) => Ok(serde_json::to_writer(out, &whole)?),
        Num::Float(float) if float.fract() == 0.0 && float.abs() < LARGEST_EXACT => {
            write!(out, "{float}")
        }
        // This writes NaN as null.
        Num::Float(float) => Ok(serde_json::to_writer(out, &float.clamp(f64::MIN, f64::MAX))?),
        Num::BigInt(_) | Num::Dec(_) => write!(out, "{number}"),
    }
}
