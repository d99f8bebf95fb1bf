//! Spark and Hive keep a partition's columns in its folder's name, as in `country=de/`, and leave
//! them out of its files.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Screen;
use crate::records::{Fields, Format, Input};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Gives those columns back to each of the input's records, as strings.
pub(super) fn screen(input: &Input) -> Option<Screen> {
    let column = |step: &std::ffi::OsStr| {
        let (name, value) = step.to_str()?.split_once('=')?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some((decode(name), if value == NULL { Value::Null } else { decode(value).into() }))
    };
    let columns: Vec<_> = input.folders_below_the_named()?.iter().filter_map(column).collect();
    if columns.is_empty() || input.format == Format::Lines {
        return None;
    }
    Some(Arc::new(move |record| {
        let (Ok(fields), Some(open)) =
            (Fields::parse(record), record.trim_ascii_end().strip_suffix(b"}"))
        else {
            return Ok(None);
        };
        let mut object = open.to_vec();
        for (index, (name, value)) in
            columns.iter().filter(|(name, _)| fields.get(name).is_none()).enumerate()
        {
            let comma = if fields.0.is_empty() && index == 0 { "" } else { "," };
            object.extend(format!("{comma}{}:{value}", Value::from(name.as_str())).bytes());
        }
        object.push(b'}');
        Ok(Some(object))
    }))
}
