//! Checks the settings of a run against each other, and works out what they ask for.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use super::Arguments;
use crate::batch::Plan;
use crate::files::folder_of;
use crate::protocol::dialect::{Dialect, Framing, Template};
use crate::protocol::{Header, Protocol};
use crate::records::{Format, Input, ReadOptions, Screen, Shard};
use crate::settings::TEXT_FIELD;
use crate::tracking::Backend;
use crate::worker::Filter;

pub(super) struct Job {
    pub plan: Plan,
    pub protocol: Protocol,
    /// What local workers do, if there are no servers.
    pub filter: Option<Filter>,
}

impl Arguments {
    pub(super) fn job(&self) -> Result<Job, String> {
        let filter = self.local_filter()?;
        let inputs = self.find_inputs()?;
        let has_lines = inputs.iter().any(|input| input.format == Format::Lines);
        let plain_lines =
            self.api.is_native() && (has_lines || self.files.format == Some(Format::Lines));
        let inputs = match self.shard {
            Some(_) if self.files.read_options().limit.is_some() => {
                return Err("give --shard or --limit, not both".into());
            }
            Some(shard) => shard.of(inputs)?,
            None => inputs,
        };
        let mut protocol = self.servers.protocol();
        protocol.rules.clone_from(&self.pool.classify);
        self.api.apply(&mut protocol, Framing { plain_lines, one_to_one: self.one_to_one })?;
        let screen = screen(protocol.dialect.clone(), has_lines);
        let reading = match self.replay {
            None => ReadOptions { screen, ..self.files.read_options() },
            Some(_) => ReadOptions {
                screen,
                limit: self.files.read_options().limit,
                ..ReadOptions::default()
            },
        };
        let events = self.tracking.track.as_ref().and_then(Backend::path);
        // A back end may be away at first.
        let events = events.filter(|path| folder_of(path).is_dir());
        let conversion = self.writing.conversion(self.output.as_deref(), plain_lines)?;
        if self.shard.is_some()
            && conversion.is_some_and(|conversion| conversion.format.is_a_table())
        {
            return Err(
                "each shard would choose its own columns; write JSON Lines, and make the table \
                        once, with `chunkrelay run out-*.jsonl -o TABLE --exec cat`"
                    .into(),
            );
        }
        let plan = Plan {
            inputs,
            reading,
            conversion,
            output: self.output.clone(),
            rejects: self.rejects.clone(),
            also_written: self.report.iter().cloned().chain(events).collect(),
            restart: self.restart,
            max_rejects: self.max_rejects,
            // Only the start of the whole input shows whether it is being read wrongly.
            guards_setup: self.guards_setup() && self.shard.is_none_or(Shard::is_first),
            processing: self.processing(filter.as_ref(), plain_lines),
        };
        Ok(Job { plan, protocol, filter })
    }

    /// The settings that a resumed run must have the same. The other reading flags show in the
    /// records, whose hash is checked.
    fn processing(
        &self,
        filter: Option<&Filter>,
        plain_lines: bool,
    ) -> BTreeMap<&'static str, String> {
        let templated =
            self.servers.headers.iter().map(Header::template).filter(Template::has_fields);
        let fields: Vec<_> = templated.flat_map(Template::into_field_names).collect();
        let headers_have_fields = !self.api.is_native() && !fields.is_empty();
        let own = [
            ("--format", plain_lines.then(|| "lines".to_owned())),
            ("--shard", self.shard.map(|shard| shard.to_string())),
            ("--one-to-one", self.one_to_one.then(String::new)),
            ("--rejects", self.rejects.as_ref().map(|path| path.display().to_string())),
            ("--exec or --jq", filter.map(Filter::identity)),
            ("--header", headers_have_fields.then(|| fields.join("\n"))),
        ];
        let given = own.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        self.api.identity().chain(given).collect()
    }

    /// Records that are replayed have all failed before, so it is no surprise if they all do again.
    pub(super) fn guards_setup(&self) -> bool {
        self.max_rejects.is_none() && self.replay.is_none()
    }

    fn local_filter(&self) -> Result<Option<Filter>, String> {
        match (self.filter.filter()?, self.servers.servers.is_empty()) {
            (Some(_), _) if !self.api.is_native() => {
                Err("--api needs --server, and not --exec or --jq".into())
            }
            (None, true) => {
                Err("say who does the work, with --server URL, --exec CMD or --jq FILTER".into())
            }
            (Some(_), false) => {
                Err("give --server, or --exec or --jq for local workers, not both".into())
            }
            (filter, _) => Ok(filter),
        }
    }

    fn find_inputs(&self) -> Result<Vec<Input>, String> {
        let inputs = match &self.replay {
            None => Input::find(&self.inputs, self.files.format)?,
            Some(_) if !self.inputs.is_empty() => {
                return Err("give INPUT or --replay, not both".into());
            }
            Some(rejects) => Input::find(std::slice::from_ref(rejects), Some(Format::Rejects))?,
        };
        if inputs.iter().any(Input::is_standard) && io::stdin().is_terminal() {
            tracing::info!("reading records from the keyboard; Ctrl-D ends them");
        }
        Ok(inputs)
    }
}

/// A dialect that looks inside records gets a line of plain text as an object with one field.
fn screen(dialect: Arc<dyn Dialect>, has_lines: bool) -> Option<Screen> {
    if dialect.only_moves_bytes() {
        return None;
    }
    Some(Arc::new(move |record| {
        if !has_lines {
            return dialect.check(record).map(|()| None);
        }
        let text = str::from_utf8(record)
            .map_err(|_| "it is not UTF-8; name the encoding with --encoding")?;
        let object =
            serde_json::json!({TEXT_FIELD: text.trim_end_matches('\r')}).to_string().into_bytes();
        dialect.check(&object).map(|()| Some(object))
    }))
}
