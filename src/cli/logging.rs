//! The log, on standard error, as plain lines or as JSON.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use tracing::field::Field;
use tracing::{Level, dispatcher};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// The progress display, which steps aside for each line of the log.
pub(super) static DISPLAY: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Settings {
    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,

    /// Log only errors, with no progress and no summary
    #[arg(short, long)]
    pub quiet: bool,

    /// Log every retry, halving and ping too
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    /// Messages alone, for a run to put in its own log.
    #[value(skip)]
    Bare,
}

impl Settings {
    /// Whether a person is watching.
    pub fn is_interactive(&self) -> bool {
        self.log_format == Format::Text && !self.quiet && io::stderr().is_terminal()
    }

    pub fn start(&self) {
        self.start_as(self.log_format);
    }

    pub fn start_as(&self, format: Format) {
        let level = if self.verbose {
            Level::DEBUG
        } else if self.quiet {
            Level::ERROR
        } else {
            Level::INFO
        };
        let lines =
            fmt::layer().with_writer(|| Stderr).with_target(false).log_internal_errors(false);
        let in_colour = self.is_interactive() && std::env::var_os("NO_COLOR").is_none();
        let layer = match format {
            Format::Json => lines.json().flatten_event(true).boxed(),
            Format::Text if self.is_interactive() => {
                lines.fmt_fields(debug_fn(message_only)).with_ansi(in_colour).without_time().boxed()
            }
            Format::Text => lines.fmt_fields(debug_fn(message_only)).with_ansi(false).boxed(),
            Format::Bare => lines
                .fmt_fields(debug_fn(message_only))
                .with_ansi(false)
                .without_time()
                .with_level(false)
                .boxed(),
        };
        let ours = Targets::new().with_target("chunkrelay", level);
        let _ = tracing_subscriber::registry().with(layer).with(ours).try_init();
    }
}

/// An event's message, or a span's name. The other fields repeat the message, for programs.
fn message_only(
    writer: &mut Writer<'_>,
    field: &Field,
    value: &dyn std::fmt::Debug,
) -> std::fmt::Result {
    if matches!(field.name(), "message" | "name") { write!(writer, "{value:?}") } else { Ok(()) }
}

/// Reports an error, whether or not the log has been started.
pub(super) fn fatal(message: &str) {
    if dispatcher::has_been_set() {
        tracing::error!("{message}");
    } else {
        print(&format!("error: {message}\n"));
    }
}

/// Unlike `eprint!`, it does not panic when standard error is closed.
pub(super) fn print(text: &str) {
    let _ = Stderr.write_all(text.as_bytes());
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        DISPLAY.suspend(|| io::stderr().write_all(text)).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
