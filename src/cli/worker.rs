//! `chunkrelay worker`.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::mpsc;

use super::{Abort, Exit, General, logging, signals};
use crate::settings::{DoorSettings, FilterSettings, TrackingSettings, listen_address};
use crate::tracking::source_name;
use crate::worker::Worker;

/// Serve a shell command or a jq filter as a worker
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkrelay worker --jq '.title |= ascii_upcase'
  chunkrelay worker --listen 127.0.0.1:7402 --exec 'python3 model.py' --persistent")]
pub(super) struct Arguments {
    /// Where to listen; beyond loopback it needs a token or --no-auth
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7401", value_parser = listen_address)]
    listen: SocketAddr,

    /// Chunks processed at once, while the rest wait [default: one per core; 1 with --persistent]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroUsize>,

    /// The bearer token to demand; CHUNKRELAY_TOKEN keeps it out of the process list
    #[arg(long)]
    token: Option<String>,

    #[command(flatten)]
    door: DoorSettings,

    /// It was started by a run, which passes the listening socket as standard input.
    #[arg(long, hide = true)]
    local: bool,

    #[command(flatten)]
    filter: FilterSettings,

    #[command(flatten)]
    tracking: TrackingSettings,

    #[command(flatten)]
    general: General,
}

pub(super) fn main(arguments: &Arguments) -> Result<Exit, Abort> {
    let log = &arguments.general.logging;
    log.start_as(if arguments.local { logging::Format::Bare } else { log.log_format });
    let filter =
        arguments.filter.filter()?.ok_or("say what to do with --exec CMD or --jq FILTER")?;
    let mut door = arguments.door.door(arguments.listen, arguments.token.clone())?;
    if arguments.local {
        door.listener = Some(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    let door = door.open().map_err(|error| error.to_string())?;
    let source = source_name("worker", Some(door.address));
    let tracker = arguments.tracking.start(source.clone(), format!("{source}.spool").as_ref())?;
    let (stop, stopped) = mpsc::channel::<()>();
    signals::on_first(move || drop(stop))?;
    let worker =
        Worker::of_filter(&filter, door, arguments.slots.map(usize::from), tracker.clone())
            .map_err(|error| error.to_string())?;
    if !arguments.local {
        let url = worker.url();
        tracing::info!(event = "listening", url, "listening on {url}");
    }
    let _ = stopped.recv();
    if !arguments.local {
        tracing::info!(
            event = "stopping",
            "stopping after the chunks in hand; a second signal stops at once"
        );
    }
    drop(worker);
    tracker.inspect(|tracker| tracker.close());
    Ok(Exit::Done)
}
