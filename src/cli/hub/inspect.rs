//! `chunkrelay inspect`.

use reqwest::Method;
use serde_json::value::RawValue;

use super::client::{HubFlags, call};
use crate::cli::table::{Table, plain};
use crate::cli::{Abort, Exit};
use crate::consolidate::{Inspection, Link};

/// `--json` has up to 1,000.
const ITEMS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay inspect album/7")]
pub(in crate::cli) struct Inspect {
    /// The document's reference
    #[arg(value_name = "REFERENCE", allow_negative_numbers = true)]
    document: String,

    #[command(flatten)]
    hub: HubFlags,
}

impl Inspect {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let found =
            client.ask(call(Method::GET, &["inspect"], &[("reference", Some(&self.document))]))?;
        client.print(&found, || in_words(&found)).map(|()| Exit::Done)
    }
}

fn in_words(found: &Inspection) -> String {
    let mut table = Table::new(["reference", &plain(&found.reference)].map(String::from));
    let json = |value: &Option<Box<RawValue>>| value.as_ref().map(|value| value.get().to_owned());
    let mut section = |title: &str, items: Vec<String>, count: usize| {
        let more = count
            .checked_sub(ITEMS_SHOWN)
            .filter(|&more| more > 0)
            .map(|more| format!("and {more} more"));
        let lines = items
            .into_iter()
            .take(ITEMS_SHOWN)
            .chain(more)
            .chain((count == 0).then(|| "nothing".into()));
        lines.enumerate().for_each(|(index, line)| {
            table.add([if index == 0 { title.into() } else { String::new() }, line])
        });
    };
    let link = |Link { link, reference, dangling }: &Link| {
        format!("{reference} ({link}){}", if *dangling { ", which is not stored" } else { "" })
    };
    section("type", vec![found.kind.clone()], 1);
    section("pushed", json(&found.raw).into_iter().collect(), 1);
    if json(&found.document) != json(&found.raw) {
        section(
            "transformed",
            json(&found.document).into_iter().collect(),
            found.document.iter().len(),
        );
    }
    section("links to", found.links.iter().map(link).collect(), found.links.len());
    section("linked from", found.linked_from.iter().map(link).collect(), found.linked_from_count);
    let aggregate: Vec<_> = json(&found.aggregate).or(found.error.clone()).into_iter().collect();
    section("aggregate", aggregate.clone(), aggregate.len());
    section("a change touches", found.touches.clone(), found.touches_count);
    table.to_string()
}
