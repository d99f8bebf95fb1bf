//! `chunkrelay trace` and `events`.

mod wording;

use std::io;
use std::ops::ControlFlow::Break;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use self::wording::{event_in_words, summary_in_words, trace_in_words};
use super::stdout::{Output, Printer};
use super::words::{counted, plain};
use super::{Abort, Exit, General};
use crate::settings::secret;
use crate::tracking::{Backend, Event, Filter, Kind, Settings, Shipper, source_name};
use crate::units::{self, Timestamp};

#[derive(clap::Args)]
struct Shared {
    /// Where the events are: file:events.jsonl, sqlite:events.db or postgres://...
    #[arg(long, value_name = "BACKEND", value_parser = secret::<Backend>())]
    track: Option<Backend>,

    /// Only events with this tag
    #[arg(long, value_name = "TAG")]
    batch: Option<String>,

    /// Only events from this component, such as hub_10.2.0.5_7400
    #[arg(long)]
    source: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    general: General,
}

impl Shared {
    fn start(&self) -> Result<&Backend, Abort> {
        self.general.logging.start();
        let unnamed =
            "name the back end with --track, or with -c and settings that have [tracking]";
        Ok(self.track.as_ref().ok_or(unnamed)?)
    }

    fn filter(&self) -> Filter {
        Filter { batch: self.batch.clone(), source: self.source.clone(), ..Filter::default() }
    }
}

fn unreadable(backend: &Backend, error: &io::Error) -> Abort {
    let exit = if error.kind() == io::ErrorKind::NotFound { Exit::BadUsage } else { Exit::Stopped };
    Abort { exit, message: format!("cannot use the events in {backend}: {error}") }
}

/// A bare number would be seconds, and a forgotten `d` would delete everything.
fn age(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(_) => Err("give it a unit, as in 30d".into()),
        Err(_) => units::duration(text),
    }
}

/// Show a document's path through every component, and where it stopped
#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay trace KT-1042 --track sqlite:events.db")]
pub(super) struct Trace {
    /// The document's reference, or FILE:LINE for a record that has none
    #[arg(value_name = "REFERENCE", allow_negative_numbers = true)]
    document: String,

    #[command(flatten)]
    shared: Shared,
}

impl Trace {
    pub fn main(&self) -> Result<Exit, Abort> {
        let backend = self.shared.start()?;
        let filter = Filter { reference: Some(self.document.clone()), ..self.shared.filter() };
        let trace = backend.trace(&filter).map_err(|error| unreadable(backend, &error))?;
        if trace.events.is_empty() {
            return Err(Abort::stopped(format!(
                "{backend} has no event of `{}`; one from the last second may still be in its \
                 spool, and a run finds references in `id` unless --reference names another field",
                plain(&self.document)
            )));
        }
        self.shared.output.print(&trace, || trace_in_words(&trace))?;
        Ok(Exit::Done)
    }
}

/// List, count or prune tracked events
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkrelay events --track sqlite:events.db --batch nightly --summary
  chunkrelay events --track sqlite:events.db --batch nightly --missing committed
  chunkrelay events --track sqlite:events.db --prune 30d")]
pub(super) struct Events {
    /// Only events of this kind
    #[arg(long)]
    event: Option<Kind>,

    /// Count each source's documents by event, and give its rate
    #[arg(long, group = "question")]
    summary: bool,

    /// List the documents that lack this event, anywhere or at any child, each with its last one
    #[arg(long, value_name = "EVENT", group = "question", hide_possible_values = true)]
    missing: Option<Kind>,

    /// Delete all events that are older than this, such as 30d
    #[arg(long, value_name = "AGE", value_parser = age, group = "question", conflicts_with_all = ["batch", "source", "event"])]
    prune: Option<Duration>,

    /// Deliver what a stopped component has left in this spool
    #[arg(long, value_name = "SPOOL", group = "question")]
    deliver: Option<PathBuf>,

    #[command(flatten)]
    shared: Shared,
}

impl Events {
    pub fn main(&self) -> Result<Exit, Abort> {
        let backend = self.shared.start()?;
        if let Some(spool) = &self.deliver {
            return deliver(backend, spool);
        }
        let mut printer = self.shared.output.printer();
        self.answer(backend, &mut printer).map_err(|error| unreadable(backend, &error))?;
        printer.finish()?;
        Ok(Exit::Done)
    }

    /// Its errors are the back end's. The printer keeps its own.
    fn answer(&self, backend: &Backend, printer: &mut Printer) -> io::Result<()> {
        let filter = Filter { event: self.event, ..self.shared.filter() };
        let mut print_event = |event: Event| printer.print(&event, || event_in_words(&event));
        if let Some(age) = self.prune {
            let pruned = backend.prune(Timestamp::now().minus(age))?;
            let words = || format!("{} pruned\n", counted(pruned, "event"));
            let _ = printer.print(&json!({ "pruned": pruned }), words);
        } else if self.summary {
            warn_of_discards(backend)?;
            let sources = backend.summary(&filter)?;
            let _ = printer.print(&json!({ "sources": sources }), || summary_in_words(&sources));
        } else if let Some(kind) = self.missing {
            let _ = missing(backend, &filter, kind)?.into_iter().try_for_each(&mut print_event);
        } else {
            backend.each(&filter, print_event)?;
        }
        Ok(())
    }
}

/// A filter that matches nothing is refused, since an empty list would say that all is well.
fn missing(backend: &Backend, filter: &Filter, wanted: Kind) -> io::Result<Vec<Event>> {
    if first_event(backend, filter)?.is_none() {
        let why = "none matches, so none can be missed; check --batch and --source";
        return Err(io::Error::new(io::ErrorKind::NotFound, why));
    }
    warn_of_discards(backend)?;
    backend.missing(filter, wanted)
}

fn first_event(backend: &Backend, filter: &Filter) -> io::Result<Option<Event>> {
    let mut first = None;
    backend.each(filter, |event| {
        first = Some(event);
        Break(())
    })?;
    Ok(first)
}

/// A discard belongs to no batch, so no filter would show it.
fn warn_of_discards(backend: &Backend) -> io::Result<()> {
    let discards = Filter {
        reference: Some(String::new()),
        event: Some(Kind::Discarded),
        ..Filter::default()
    };
    if let Some(Event { source, time, .. }) = first_event(backend, &discards)? {
        tracing::warn!(
            "{} discarded events at {time}, so documents may have got further than this shows; \
             --event discarded lists all such losses",
            plain(&source)
        );
    }
    Ok(())
}

fn deliver(backend: &Backend, spool: &Path) -> Result<Exit, Abort> {
    if !spool.join("lock").is_file() {
        return Err(format!("{} is not a spool", spool.display()).into());
    }
    let settings = Settings { backend: Some(backend.clone()), ..Settings::default() };
    if let Some(shipper) = Shipper::start(&settings, source_name("events", None), spool)? {
        shipper.close().map_err(Abort::stopped)?;
    }
    tracing::info!(event = "delivered", "{backend} has all that was in {}", spool.display());
    Ok(Exit::Done)
}
