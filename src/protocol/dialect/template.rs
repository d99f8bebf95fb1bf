//! Text with a record's fields in it, written `{title}` or `{{title}}`. Braces round a double quote
//! or a colon are plain text, so that a prompt can show JSON.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::result_field::fields_of;
use crate::records::{Fields, text_of};

/// An escaped brace, `{{name}}` or `{name}`.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"([^{}"':\s](?:[^{}":\n]*[^{}":\s])?)"#;
    Regex::new(&format!(r"\\\{{|\{{\{{ *{name} *\}}\}}|\{{{name}\}}")).expect("a valid pattern")
});

const MOST_NAMES_LISTED: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Field(String),
}

impl Template {
    pub fn parse(text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut done = 0;
        for found in PLACEHOLDER.captures_iter(text) {
            pieces.push(Piece::Text(text[done..found.get_match().start()].into()));
            pieces.push(match found.get(1).or(found.get(2)) {
                Some(name) => Piece::Field(name.as_str().into()),
                None => Piece::Text("{".into()),
            });
            done = found.get_match().end();
        }
        pieces.push(Piece::Text(text[done..].into()));
        Self(pieces)
    }

    pub fn of_field(name: &str) -> Self {
        Self(vec![Piece::Field(name.into())])
    }

    pub fn has_fields(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Field(_)))
    }

    pub fn into_field_names(self) -> impl Iterator<Item = String> {
        self.0.into_iter().filter_map(|piece| match piece {
            Piece::Field(name) => Some(name),
            Piece::Text(_) => None,
        })
    }

    pub(super) fn fixed_text(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(text.as_str()),
            Piece::Field(_) => None,
        })
    }

    /// `escape` is applied to what comes from the record, and to nothing else.
    pub(super) fn fill(
        &self,
        fields: &Fields<'_>,
        escape: impl Fn(&str) -> Cow<'_, str>,
    ) -> Result<String, String> {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(plain) => text += plain,
                Piece::Field(name) => text += &escape(&text_in(fields, name)?),
            }
        }
        Ok(text)
    }

    /// The text for a model. APIs refuse an empty one, and a whole batch with it.
    pub(super) fn text_for(&self, record: &[u8]) -> Result<String, String> {
        let text = self.fill(&fields_of(record)?, |text| text.into())?;
        if text.trim().is_empty() { Err("its text is empty".into()) } else { Ok(text) }
    }
}

fn text_in<'a>(fields: &'a Fields<'_>, name: &str) -> Result<Cow<'a, str>, String> {
    match fields.get(name) {
        Some(value) if value.get() == "null" => Err(format!("its field {name:?} is null")),
        Some(value) => Ok(text_of(value)),
        None => {
            let names: Vec<_> =
                fields.0.iter().map(|(name, _)| name).take(MOST_NAMES_LISTED).collect();
            Err(format!("it has no field {name:?}, only {names:?}"))
        }
    }
}
