//! A record as a hub sees it: an operation on the document with some reference.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Fields, push_string, text_of};

pub const ACTION_FIELD: &str = "_op";
pub const MOST_DOCUMENT_BYTES: usize = 64 << 20;
const MOST_REFERENCE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    Add,
    Update,
    Delete,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

pub struct Document<'a> {
    pub fields: Fields<'a>,
    pub reference: Cow<'a, str>,
    /// The reference as it was written, which may be as a number.
    pub spelled: &'a RawValue,
    pub action: Action,
    reference_field: &'a str,
}

impl<'a> Document<'a> {
    pub fn parse(line: &'a [u8], reference_field: &'a str) -> Result<Self, String> {
        if line.len() > MOST_DOCUMENT_BYTES {
            return Err(format!("it is over the limit of {} MiB", MOST_DOCUMENT_BYTES >> 20));
        }
        let fields = Fields::parse(line).map_err(|error| why_not_an_object(line, &error))?;
        let spelled = fields
            .get(reference_field)
            .ok_or_else(|| format!("it has no `{reference_field}`, the hub's reference field"))?;
        let reference = reference_in(spelled).ok_or_else(|| {
            format!("its `{reference_field}` must be a whole number, or text of 1 to {MOST_REFERENCE_BYTES} bytes")
        })?;
        // An empty cell is how a table says nothing.
        let action = match fields.get(ACTION_FIELD).map(text_of).as_deref() {
            None | Some("add" | "" | "null") => Action::Add,
            Some("update") => Action::Update,
            Some("delete") => Action::Delete,
            Some(_) => return Err(format!("its `{ACTION_FIELD}` must be add, update or delete")),
        };
        Ok(Self { fields, reference, spelled, action, reference_field })
    }

    /// Appends the operation that deletes it.
    pub fn push_deletion(&self, json: &mut Vec<u8>) {
        let is_flat = self.fields.iter().any(|(name, _)| name == self.reference_field);
        let path: Vec<_> = if is_flat {
            vec![self.reference_field]
        } else {
            self.reference_field.split('.').collect()
        };
        for name in &path {
            json.push(b'{');
            push_string(json, name);
            json.push(b':');
        }
        json.extend_from_slice(self.spelled.get().as_bytes());
        json.extend(std::iter::repeat_n(b'}', path.len() - 1));
        json.extend(format!(r#","{ACTION_FIELD}":"delete"}}"#).bytes());
    }

    /// Appends the document itself, which does not say what to do with it.
    pub fn push_content(&self, json: &mut Vec<u8>) {
        push_object(json, self.fields.iter().filter(|(name, _)| *name != ACTION_FIELD));
    }
}

/// Appends an object, given each field's name and JSON.
pub fn push_object<'a>(json: &mut Vec<u8>, fields: impl Iterator<Item = (&'a str, &'a str)>) {
    json.push(b'{');
    for (index, (name, value)) in fields.enumerate() {
        json.extend((index > 0).then_some(b','));
        push_string(json, name);
        json.push(b':');
        json.extend_from_slice(value.as_bytes());
    }
    json.push(b'}');
}

/// `1` and `"1"` are one reference. `1.0` is none, since engines disagree on what it names.
pub fn reference_in(value: &RawValue) -> Option<Cow<'_, str>> {
    let json = value.get();
    let is_whole = || json.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    let text = (json.starts_with('"') || is_whole()).then(|| text_of(value));
    text.filter(|text| (1..=MOST_REFERENCE_BYTES).contains(&text.len()))
}

fn why_not_an_object(line: &[u8], error: &serde_json::Error) -> String {
    if str::from_utf8(line).is_err() {
        "it is not UTF-8".into()
    } else if error.is_data() {
        "it is not a JSON object".into()
    } else {
        let why = error.to_string().replace("line 1 column", "column");
        format!("it is not JSON: {why}")
    }
}
