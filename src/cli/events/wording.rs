//! Events, traces and summaries, in words.

use clap::ValueEnum;

use crate::cli::table::Table;
use crate::cli::words::{count, plain, tabbed};
use crate::tracking::{Event, Kind, Outcome, SourceSummary, Standing, Step, Trace};
use crate::units::time_between;

pub(super) fn event_in_words(event: &Event) -> String {
    let Event { time, reference, event, source, batch, job, detail } = event.clone();
    let [batch, job, detail] = [batch, job, detail].map(Option::unwrap_or_default);
    tabbed([time, reference, event.to_string(), source, batch, job, detail])
}

pub(super) fn trace_in_words(trace: &Trace) -> String {
    let start = trace.events.first().map_or("", |first| &first.time);
    let mut table = Table::new(["time", ">after", "source", "event", "batch", "job", "detail"]);
    for Step { times, event } in &trace.steps {
        let Event { time, event, source, batch, job, detail, .. } = event.clone();
        let after = time_between(start, &time).map(|after| format!("{:.3} s", after.as_secs_f64()));
        let event = if *times > 1 { format!("{event} {times} times") } else { event.to_string() };
        let [after, batch, job, detail] =
            [after, batch, job, detail].map(Option::unwrap_or_default);
        table.add([time, after, source, event, batch, job, detail]);
    }
    let outcomes: String = trace.outcomes.iter().map(outcome_in_words).collect();
    format!("{table}\n{outcomes}")
}

fn outcome_in_words(outcome: &Outcome) -> String {
    let Event { event, source, detail, .. } = &outcome.last;
    let subject = if outcome.is_a_delete { "its delete" } else { "it" };
    let mut text = match outcome.state {
        Standing::Stopped => format!("{source}: {subject} has got no further than {event}"),
        Standing::Done | Standing::Rejected => format!("{source}: {subject} was {event}"),
    };
    if let Some(detail) = detail {
        text += &format!(" ({detail})");
    }
    plain(&text) + "\n"
}

pub(super) fn summary_in_words(sources: &[SourceSummary]) -> String {
    if sources.is_empty() {
        return "no events\n".into();
    }
    let kinds = Kind::value_variants();
    let mut headings = vec!["source".to_owned()];
    headings.extend(kinds.iter().map(|kind| format!(">{kind}")));
    headings.extend([">seconds".into(), ">documents/s".into()]);
    let mut table = Table::new(headings);
    for summary in sources {
        let took = time_between(&summary.first, &summary.last);
        let mut cells = vec![Some(summary.source.clone())];
        cells.extend(kinds.iter().map(|kind| summary.documents.get(kind).copied().map(count)));
        cells.push(took.map(|took| format!("{:.2}", took.as_secs_f64())));
        cells.push(summary.documents_per_second.map(|rate| count(rate.round() as u64)));
        table.add(cells.into_iter().map(Option::unwrap_or_default));
    }
    table.to_string()
}
