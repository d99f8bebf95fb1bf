//! `chunkrelay trace` and `events`.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use indicatif::HumanCount;

use super::table::{Table, counted, plain, show};
use super::{Abort, Exit, General};
use crate::settings::secret;
use crate::tracking::{
    Backend, Event, Filter, Kind, Outcome, Settings, Shipper, SourceSummary, Step, source_name,
};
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

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    general: General,
}

impl Shared {
    fn start(&self) -> Result<(&Backend, Filter), Abort> {
        self.general.logging.start();
        let backend = self.track.as_ref().ok_or(
            "name the back end with --track, or with -c and settings that have [tracking]",
        )?;
        Ok((
            backend,
            Filter { batch: self.batch.clone(), source: self.source.clone(), ..Filter::default() },
        ))
    }
}

fn unreadable(backend: &Backend) -> impl FnOnce(io::Error) -> Abort {
    move |error| {
        let exit =
            if error.kind() == io::ErrorKind::NotFound { Exit::BadUsage } else { Exit::Stopped };
        Abort { exit, message: format!("cannot use the events in {backend}: {error}") }
    }
}

/// A bare number would be seconds, and a forgotten `d` would delete everything.
fn age(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(_) => Err("give it a unit, as in 30d".into()),
        Err(_) => units::duration(text),
    }
}

fn json_line(value: &impl serde::Serialize) -> String {
    format!("{}\n", serde_json::json!(value))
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
        let (backend, filter) = self.shared.start()?;
        let trace = backend
            .trace(&Filter { reference: Some(self.document.clone()), ..filter })
            .map_err(unreadable(backend))?;
        let Some(first) = trace.events.first() else {
            let message = format!(
                "{backend} has no event of `{}`; one from the last second may still be in its spool",
                plain(&self.document)
            );
            return Err(Abort { exit: Exit::Stopped, message });
        };
        let mut table = Table::new(["time", ">after", "source", "event", "batch", "job", "detail"]);
        for Step { times, event } in &trace.steps {
            let Event { time, event, source, batch, job, detail, .. } = event.clone();
            let event =
                if *times > 1 { format!("{event} {times} times") } else { event.to_string() };
            let [batch, job, detail] = [batch, job, detail].map(Option::unwrap_or_default);
            let after = units::time_between(&first.time, &time)
                .map(|after| format!("{:.3} s", after.as_secs_f64()));
            table.add([time, after.unwrap_or_default(), source, event, batch, job, detail]);
        }
        let words = || {
            format!("{table}\n{}", trace.outcomes.iter().map(outcome_in_words).collect::<String>())
        };
        show(&if self.shared.json { json_line(&trace) } else { words() });
        Ok(Exit::Done)
    }
}

fn outcome_in_words(
    Outcome { state, last: Event { event, source, detail, .. } }: &Outcome,
) -> String {
    let what = match *state {
        "stopped" => format!("it has got no further than {event}"),
        _ => format!("it was {event}"),
    };
    plain(&format!(
        "{source}: {what}{}",
        detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default()
    )) + "\n"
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
        let (backend, filter) = self.shared.start()?;
        if let Some(spool) = &self.deliver {
            return deliver(backend, spool);
        }
        let mut out = Printer { out: BufWriter::new(io::stdout().lock()), written: Ok(()) };
        self.answer(backend, &Filter { event: self.event, ..filter }, &mut out)
            .map_err(unreadable(backend))?;
        out.finish().map(|()| Exit::Done)
    }

    fn answer(&self, backend: &Backend, filter: &Filter, out: &mut Printer) -> io::Result<()> {
        let json = self.shared.json;
        let line_of = |event: Event| if json { json_line(&event) } else { event_in_words(event) };
        if let Some(age) = self.prune {
            let pruned = backend.prune(Timestamp::now().minus(age))?;
            let _ = out.print(if json {
                json_line(&serde_json::json!({ "pruned": pruned }))
            } else {
                format!("{} pruned\n", counted(pruned, "event"))
            });
        } else if self.summary {
            warn_of_discards(backend)?;
            let sources = backend.summary(filter)?;
            let _ = out.print(if json {
                json_line(&serde_json::json!({ "sources": sources }))
            } else {
                summary_in_words(&sources)
            });
        } else if let Some(kind) = self.missing {
            if first_event(backend, filter)?.is_none() {
                return Err(io::Error::new(
                    io::ErrorKind::NotFound,
                    "none matches, so none can be missed; check --batch and --source",
                ));
            }
            warn_of_discards(backend)?;
            let _ = backend
                .missing(filter, kind)?
                .into_iter()
                .try_for_each(|event| out.print(line_of(event)));
        } else {
            backend.each(filter, |event| out.print(line_of(event)))?;
        }
        Ok(())
    }
}

struct Printer {
    out: BufWriter<io::StdoutLock<'static>>,
    written: io::Result<()>,
}

impl Printer {
    fn print(&mut self, text: String) -> ControlFlow<()> {
        self.written = self.out.write_all(text.as_bytes());
        if self.written.is_ok() { Continue(()) } else { Break(()) }
    }

    /// A closed pipe is a normal end.
    fn finish(mut self) -> Result<(), Abort> {
        match self.written.and_then(|()| self.out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(io::Error::other(format!("cannot write standard output: {error}")).into())
            }
            _ => Ok(()),
        }
    }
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
            "{} discarded events at {time}, so documents may have got further than this shows; --event discarded lists all such losses",
            plain(&source)
        );
    }
    Ok(())
}

fn deliver(backend: &Backend, spool: &std::path::Path) -> Result<Exit, Abort> {
    if !spool.join("lock").is_file() {
        return Err(format!("{} is not a spool", spool.display()).into());
    }
    let shipper = Shipper::start(
        &Settings { backend: Some(backend.clone()), ..Settings::default() },
        source_name("events", None),
        spool,
    )?;
    shipper
        .map_or(Ok(()), |shipper| shipper.close())
        .map_err(|message| Abort { exit: Exit::Stopped, message })?;
    tracing::info!(event = "delivered", "{backend} has all that was in {}", spool.display());
    Ok(Exit::Done)
}

fn event_in_words(Event { time, reference, event, source, batch, job, detail }: Event) -> String {
    let [batch, job, detail] = [batch, job, detail].map(Option::unwrap_or_default);
    [time, reference, event.to_string(), source, batch, job, detail]
        .map(|cell| plain(&cell))
        .join("\t")
        + "\n"
}

fn summary_in_words(sources: &[SourceSummary]) -> String {
    const KINDS: usize = Kind::Discarded as usize + 1;
    let kind_at = |column: usize| Kind::value_variants().get(column.checked_sub(1)?);
    let heading = |column| match (column, kind_at(column)) {
        (0, _) => "source".into(),
        (_, Some(kind)) => format!(">{kind}"),
        (column, None) => [">seconds", ">documents/s"][column - KINDS - 1].into(),
    };
    let mut table = Table::<{ KINDS + 3 }>::new(std::array::from_fn::<String, _, _>(heading));
    for summary in sources {
        let seconds = units::time_between(&summary.first, &summary.last)
            .map(|took| format!("{:.2}", took.as_secs_f64()));
        let rate =
            summary.documents_per_second.map(|rate| HumanCount(rate.round() as u64).to_string());
        table.add(std::array::from_fn(|column| match (column, kind_at(column)) {
            (0, _) => summary.source.clone(),
            (_, Some(kind)) => summary
                .documents
                .get(kind)
                .map(|&count| HumanCount(count).to_string())
                .unwrap_or_default(),
            (column, None) => [&seconds, &rate][column - KINDS - 1].clone().unwrap_or_default(),
        }));
    }
    if sources.is_empty() { "no events\n".into() } else { table.to_string() }
}
