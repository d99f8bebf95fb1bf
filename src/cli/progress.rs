//! Shows how a run is going: a bar and a line per server on a terminal, and log lines elsewhere.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chunkrelay_actors::{Pool, ServerState, ServerStatus};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::logging::DISPLAY;
use super::words::count;
use crate::batch::Tally;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
pub(super) const LOG_EVERY: Duration = Duration::from_secs(10);
const MOST_SERVER_LINES: usize = 16;
pub(super) const PERCENT_BAR: &str = "[{bar:24.cyan}] {percent:>3}% {wide_msg}";

/// Stops, and clears the terminal's lines, when it is dropped.
pub(super) struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn start(tally: Arc<Tally>, pool: Pool, is_interactive: bool) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let show = move || {
            if is_interactive {
                keep_drawing(&tally, &pool, &stopped)
            } else {
                keep_logging(&tally, &stopped)
            }
        };
        let thread = thread::Builder::new().name("chunkrelay-progress".into()).spawn(show)?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn keep_drawing(tally: &Tally, pool: &Pool, stopped: &Receiver<()>) {
    let started = Instant::now();
    let mut screen = Screen { bar: line("{spinner} {wide_msg}"), server_lines: Vec::new() };
    while stopped.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
        screen.draw_bar(tally, started.elapsed());
        screen.draw_servers(pool.status().servers);
    }
}

fn keep_logging(tally: &Tally, stopped: &Receiver<()>) {
    let started = Instant::now();
    while stopped.recv_timeout(LOG_EVERY) == Err(RecvTimeoutError::Timeout) {
        let records = tally.counts().settled();
        let expected = tally.expected_records();
        let headline = headline(tally, started.elapsed());
        tracing::info!(event = "progress", records, expected, "{headline}");
    }
}

fn headline(tally: &Tally, elapsed: Duration) -> String {
    let counts = tally.counts();
    let settled = counts.settled();
    let rate = (settled - counts.resumed) as f64 / elapsed.as_secs_f64();
    let rate_text = if rate < 10.0 { format!("{rate:.1}") } else { count(rate as u64) };
    let mut text = format!("{} records, {rate_text}/s", count(settled));
    if counts.rejected > 0 {
        text += &format!(", {} rejected", count(counts.rejected));
    }
    if let Some(all) = tally.expected_records()
        && let Ok(left) = Duration::try_from_secs_f64(all.saturating_sub(settled) as f64 / rate)
    {
        text += &format!(", {} left", HumanDuration(left));
    }
    text
}

/// Adds a line to the display.
pub(super) fn line(template: &str) -> ProgressBar {
    DISPLAY.add(ProgressBar::no_length().with_style(style(template)))
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("=> ")
}

struct Screen {
    bar: ProgressBar,
    server_lines: Vec<ProgressBar>,
}

impl Screen {
    fn draw_bar(&self, tally: &Tally, elapsed: Duration) {
        if let Some(expected) = tally.expected_records() {
            if self.bar.length().is_none() {
                self.bar.set_style(style(PERCENT_BAR));
            }
            self.bar.set_length(expected);
        }
        self.bar.set_position(tally.counts().settled());
        self.bar.set_message(headline(tally, elapsed));
        self.bar.tick();
    }

    fn draw_servers(&mut self, mut servers: Vec<ServerStatus>) {
        if servers.len() > MOST_SERVER_LINES {
            // With no room for all, those in trouble are the ones to show.
            servers.sort_by_key(|server| server.state == ServerState::Up);
            servers.truncate(MOST_SERVER_LINES);
        }
        self.server_lines.resize_with(servers.len(), || line("{wide_msg}"));
        let width = servers.iter().map(|server| server.name.len()).max().unwrap_or(0);
        for (line, server) in self.server_lines.iter().zip(servers) {
            let ServerStatus { number, name, state, in_flight, .. } = server;
            let trouble = server.last_error.filter(|_| state != ServerState::Up);
            let detail = trouble.unwrap_or_else(|| format!("{in_flight} in flight"));
            let state = state.name();
            let records = count(server.records_in);
            line.set_message(format!(
                "{number:>3}  {name:width$}  {state:8} {records:>11} done  {detail}"
            ));
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.server_lines.iter().chain([&self.bar]).for_each(ProgressBar::finish_and_clear);
    }
}
