//! The command line: turns settings into calls, and results into words and exit codes.

mod advice;
mod completions;
mod events;
mod hub;
mod logging;
mod ping;
mod progress;
mod report;
mod run;
mod signals;
mod stdout;
mod table;
mod words;
mod worker;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use crate::settings;

/// Push a large stream of records through a pool of unreliable HTTP servers. Every record comes
/// out once, in order, and a killed run resumes.
#[derive(clap::Parser)]
#[command(name = "chunkrelay", version, max_term_width = 100, after_help = AFTER_HELP)]
enum Cli {
    Run(Box<run::Arguments>),
    Worker(Box<worker::Arguments>),
    Ping(Box<ping::Arguments>),
    #[command(flatten)]
    Hub(Box<hub::Command>),
    Trace(Box<events::Trace>),
    Events(Box<events::Events>),
    Completions(completions::Arguments),
}

const AFTER_HELP: &str = "\
Examples:
  chunkrelay run in.jsonl -o out.jsonl --server http://gpu1:7401 --server http://gpu2:7401
  chunkrelay run in.jsonl -o out.jsonl --exec 'python3 score.py' --persistent

Any flag can also be set as CHUNKRELAY_CHUNK_RECORDS=500 in the environment, or as
chunk_records = 500 in the file given to -c. Flags outrank variables, which outrank the file.

Exit codes: 0 all done; 1 stopped, resumable; 2 bad usage or settings; 3 finished with rejects.";

/// The flags that every command has.
#[derive(clap::Args)]
#[command(next_help_heading = "General")]
struct General {
    /// A TOML file of settings, named as the flags are
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    logging: logging::Settings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Done = 0,
    Stopped = 1,
    BadUsage = 2,
    Rejects = 3,
}

/// Why a command failed.
struct Abort {
    exit: Exit,
    message: String,
}

impl Abort {
    /// For a failure that is no mistake of the user's. A message alone converts to bad usage.
    fn stopped(message: String) -> Self {
        Self { exit: Exit::Stopped, message }
    }
}

impl From<String> for Abort {
    fn from(message: String) -> Self {
        Self { exit: Exit::BadUsage, message }
    }
}

impl From<&str> for Abort {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl From<std::io::Error> for Abort {
    fn from(error: std::io::Error) -> Self {
        Self::stopped(error.to_string())
    }
}

/// Runs the program with this process's arguments and environment.
pub fn main() -> ExitCode {
    crate::machine::allow_all_open_files();
    let exit = parse().and_then(Cli::main).unwrap_or_else(|abort| {
        logging::fatal(&abort.message);
        abort.exit
    });
    ExitCode::from(exit as u8)
}

impl Cli {
    fn main(self) -> Result<Exit, Abort> {
        match self {
            Self::Run(arguments) => run::main(&arguments),
            Self::Worker(arguments) => worker::main(&arguments),
            Self::Ping(arguments) => ping::main(&arguments),
            Self::Hub(command) => command.main(),
            Self::Trace(command) => command.main(),
            Self::Events(command) => command.main(),
            Self::Completions(arguments) => completions::main(&arguments),
        }
    }
}

/// Parses twice: once to find the settings file, and once with the defaults that it gives.
fn parse() -> Result<Cli, Abort> {
    let words = with_a_flag_for_each_server(std::env::args_os());
    let given = Cli::command().get_matches_from(&words);
    let program = settings::with_defaults(Cli::command(), &given)?;
    Cli::from_arg_matches(&program.get_matches_from(words))
        .map_err(|error| error.to_string().into())
}

/// Lets `--server` take several URLs. clap would take a following input file for one too.
fn with_a_flag_for_each_server(given: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<OsString> = Vec::new();
    for word in given {
        let follows_a_server = words.iter().nth_back(1).is_some_and(|flag| flag == "--server");
        if follows_a_server && word.to_str().is_some_and(is_url) {
            words.push("--server".into());
        }
        words.push(word);
    }
    words
}

fn is_url(word: &str) -> bool {
    let url = word.trim_start_matches("dns+");
    url.starts_with("http://") || url.starts_with("https://")
}
