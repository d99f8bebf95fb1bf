//! Shows how a run is going: a bar and a line per server on a terminal, and log lines elsewhere.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chunkrelay_actors::{Pool, ServerState, ServerStatus};
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use super::logging::DISPLAY;
use crate::batch::Tally;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const LOG_EVERY: Duration = Duration::from_secs(10);
const MOST_SERVER_LINES: usize = 16;

/// Stops, and clears the terminal's lines, when it is dropped.
pub(super) struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn start(tally: Arc<Tally>, pool: Pool, is_interactive: bool) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread =
            thread::Builder::new().name("chunkrelay-progress".into()).spawn(move || {
                let mut screen = is_interactive.then(Screen::new);
                let (started, pause) =
                    (Instant::now(), if is_interactive { REDRAW_EVERY } else { LOG_EVERY });
                while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    let (settled, expected) = (tally.counts().settled(), tally.expected_records());
                    let headline = headline(&tally, started.elapsed());
                    match &mut screen {
                        Some(screen) => {
                            screen.draw(settled, expected, headline, pool.status().servers)
                        }
                        None => tracing::info!(
                            event = "progress",
                            records = settled,
                            expected,
                            "{headline}"
                        ),
                    }
                }
            })?;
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

fn headline(tally: &Tally, elapsed: Duration) -> String {
    let counts = tally.counts();
    let rate = (counts.settled() - counts.resumed) as f64 / elapsed.as_secs_f64();
    let rate_text =
        if rate < 10.0 { format!("{rate:.1}") } else { HumanCount(rate as u64).to_string() };
    let mut text = format!("{} records, {rate_text}/s", HumanCount(counts.settled()));
    if counts.rejected > 0 {
        text += &format!(", {} rejected", HumanCount(counts.rejected));
    }
    let left =
        tally.expected_records().map(|all| all.saturating_sub(counts.settled()) as f64 / rate);
    if let Some(left) = left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        text += &format!(", {} left", HumanDuration(left));
    }
    text
}

struct Screen {
    bar: ProgressBar,
    server_lines: Vec<ProgressBar>,
}

fn line(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    DISPLAY.add(ProgressBar::no_length().with_style(style.progress_chars("=> ")))
}

impl Screen {
    fn new() -> Self {
        Self { bar: line("{spinner} {wide_msg}"), server_lines: Vec::new() }
    }

    fn draw(
        &mut self,
        settled: u64,
        expected: Option<u64>,
        headline: String,
        mut servers: Vec<ServerStatus>,
    ) {
        if let Some(expected) = expected {
            if self.bar.length().is_none()
                && let Ok(style) =
                    ProgressStyle::with_template("[{bar:24.cyan}] {percent:>3}% {wide_msg}")
            {
                self.bar.set_style(style.progress_chars("=> "));
            }
            self.bar.set_length(expected);
        }
        self.bar.set_position(settled);
        self.bar.set_message(headline);
        self.bar.tick();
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
            let (state, records) = (state.name(), HumanCount(server.records_in).to_string());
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
