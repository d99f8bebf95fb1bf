//! Reads settings files. Its errors never quote one, since it may hold a token.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use config::{ConfigError, FileFormat, Map, Source, Value, ValueKind};
use serde::de::DeserializeOwned;

pub type Table = Map<String, Value>;

pub fn read(path: &Path) -> Result<Table, String> {
    let name = path.display().to_string();
    let read = || -> io::Result<String> {
        let mut text = String::new();
        encoding_rs_io::DecodeReaderBytes::new(File::open(path)?).read_to_string(&mut text)?;
        Ok(text)
    };
    parse(&read().map_err(|error| format!("cannot read the settings in {name}: {error}"))?, &name)
}

pub fn parse(text: &str, name: &str) -> Result<Table, String> {
    config::File::from_str(text, FileFormat::Toml).collect().map_err(|error| {
        let error = error.to_string();
        // The lines with a margin quote the file.
        let lines: Vec<_> = error.lines().filter(|line| !line.contains(" |")).collect();
        format!("{name} is not valid: {}", lines.join(": "))
    })
}

/// Whether it was written as `[table]` or `[[table]]`.
pub fn is_table(value: &Value) -> bool {
    match &value.kind {
        ValueKind::Array(items) => items.first().is_some_and(is_table),
        kind => matches!(kind, ValueKind::Table(_)),
    }
}

pub fn typed<T: DeserializeOwned>(table: Table, name: &str) -> Result<T, String> {
    Value::from(table).try_deserialize().map_err(|error| {
        let (key, why) = match error {
            ConfigError::Type { key, expected, .. } => (key, format!("it must be {expected}")),
            ConfigError::At { error, key, .. } => (key, error.to_string()),
            error => (None, error.to_string()),
        };
        let place = key.map(|key| format!("{} in ", key_in_words(&key))).unwrap_or_default();
        format!("{place}{name} is not valid: {}", in_terms_of_toml(&why))
    })
}

/// Rewords an error of serde, and leaves out the value that it found.
fn in_terms_of_toml(why: &str) -> String {
    match why.strip_prefix("invalid type").and_then(|rest| rest.rsplit_once("expected ")) {
        Some((found, "a sequence")) if found.starts_with(": map") => {
            "it must be written in double brackets".into()
        }
        Some((_, "a sequence")) => "it must be a list, in square brackets".into(),
        Some((_, expected)) => format!("it must be {expected}"),
        None => why.replace("unknown field", "unknown key"),
    }
}

/// Words a key such as `child[0].name`. Lists are counted from 1, as a person would.
fn key_in_words(key: &str) -> String {
    let Some((list, rest)) = key.split_once('[') else { return format!("`{key}`") };
    let Some((index, rest)) = rest.split_once(']') else { return format!("`{key}`") };
    let number = index.parse().map_or(0, |index: usize| index + 1);
    match rest.trim_start_matches('.') {
        "" => format!("`{list}` number {number}"),
        inner => format!("`{inner}` of `{list}` number {number}"),
    }
}
