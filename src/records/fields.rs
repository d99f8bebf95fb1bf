//! A JSON object's top level, with its values left as they were written.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The fields in their order. Numbers keep their spelling, since no value is parsed.
#[derive(Default)]
pub struct Fields<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

/// A string that is borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Fields<'a> {
    pub fn parse(object: &'a [u8]) -> serde_json::Result<Self> {
        let mut fields = Self(Vec::with_capacity(16));
        // Checking UTF-8 once is much quicker than checking each string.
        match simdutf8::basic::from_utf8(object) {
            Ok(text) => fields.read(text)?,
            Err(_) => fields.read_from(serde_json::Deserializer::from_slice(object))?,
        }
        Ok(fields)
    }

    /// Replaces these with the fields of `object`, in the same memory.
    pub fn read(&mut self, object: &'a str) -> serde_json::Result<()> {
        self.0.clear();
        self.read_from(serde_json::Deserializer::from_str(object))
    }

    fn read_from(
        &mut self,
        mut json: serde_json::Deserializer<impl serde_json::de::Read<'a>>,
    ) -> serde_json::Result<()> {
        json.deserialize_map(self)?;
        json.end()
    }

    /// Each field's name and JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), value.get()))
    }

    /// The field called `name` or, failing that, the one at the path `a.b`.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let own =
            |name: &str| self.0.iter().rev().find(|(key, _)| key == name).map(|(_, value)| *value);
        own(name).or_else(|| {
            let (parent, rest) = name.split_once('.')?;
            Self::parse(own(parent)?.get().as_bytes()).ok()?.get(rest)
        })
    }
}

/// A string's content, and any other value's JSON.
pub fn text_of(value: &RawValue) -> Cow<'_, str> {
    let json = value.get();
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if memchr::memchr(b'\\', plain.as_bytes()).is_none() => plain.into(),
        // Half a surrogate pair has no text, so its escapes are kept.
        Some(escaped) => serde_json::from_str(json).map_or(escaped.into(), |Text(text)| text),
        None => json.into(),
    }
}

/// Appends `text` as a JSON string.
pub fn push_string(json: &mut Vec<u8>, text: &str) {
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if any_byte(text, needs_escape) {
        // Writing a string to memory cannot fail.
        let _ = serde_json::to_writer(json, text);
    } else {
        json.push(b'"');
        json.extend_from_slice(text.as_bytes());
        json.push(b'"');
    }
}

/// It never stops early, so that the compiler can test many bytes at a time.
pub(super) fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | test(byte))
}

impl<'a> Visitor<'a> for &mut Fields<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(())
    }
}
