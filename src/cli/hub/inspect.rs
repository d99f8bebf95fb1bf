//! `chunkrelay inspect`.

use serde_json::value::RawValue;

use super::client::{HubFlags, get};
use crate::cli::table::Table;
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
        let found = client.ask(get(&["inspect"], &[("reference", Some(&self.document))]))?;
        client.output.print(&found, || in_words(&found))?;
        Ok(Exit::Done)
    }
}

fn in_words(found: &Inspection) -> String {
    let text = |value: &Option<Box<RawValue>>| value.as_ref().map(|value| value.get().to_owned());
    let mut table = Table::new(["", ""]);
    add_one(&mut table, "reference", Some(found.reference.clone()));
    add_one(&mut table, "type", Some(found.kind.clone()));
    add_one(&mut table, "pushed", text(&found.raw));
    if text(&found.document) != text(&found.raw) {
        add_one(&mut table, "transformed", text(&found.document));
    }
    add_list(&mut table, "links to", links_in_words(&found.links), found.links.len());
    add_list(
        &mut table,
        "linked from",
        links_in_words(&found.linked_from),
        found.linked_from_count,
    );
    add_one(&mut table, "aggregate", text(&found.aggregate).or_else(|| found.error.clone()));
    add_list(&mut table, "a change touches", found.touches.clone(), found.touches_count);
    table.to_string()
}

fn add_one(table: &mut Table, title: &str, item: Option<String>) {
    table.add([title.into(), item.unwrap_or_else(|| "nothing".into())]);
}

/// `items` are the first of `count`.
fn add_list(table: &mut Table, title: &str, items: Vec<String>, count: usize) {
    let mut shown = items.into_iter().take(ITEMS_SHOWN);
    add_one(table, title, shown.next());
    for item in shown {
        table.add([String::new(), item]);
    }
    if count > ITEMS_SHOWN {
        table.add([String::new(), format!("and {} more", count - ITEMS_SHOWN)]);
    }
}

fn links_in_words(links: &[Link]) -> Vec<String> {
    let in_words = |Link { link, reference, dangling }: &Link| {
        format!("{reference} ({link}){}", if *dangling { ", which is not stored" } else { "" })
    };
    links.iter().map(in_words).collect()
}
