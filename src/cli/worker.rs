//! `chunkrelay worker`.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::mpsc;

use super::{Abort, Exit, General, logging, signals};
use crate::Worker;
use crate::serving::Door;
use crate::settings::{FilterSettings, TrackingSettings, listen_address};
use crate::tracking::source_name;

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

    /// Let anyone who can reach the address send work
    #[arg(long)]
    no_auth: bool,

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
    let listener = match arguments.local {
        true => io::stdin().as_fd().try_clone_to_owned()?.into(),
        false => {
            Door {
                address: Some(arguments.listen),
                listener: None,
                token: arguments.token.clone(),
                no_auth: arguments.no_auth,
            }
            .open()
            .map_err(|error| error.to_string())?
            .0
        }
    };
    let source = source_name("worker", Some(listener.local_addr()?));
    let tracker = arguments.tracking.start(source.clone(), format!("{source}.spool").as_ref())?;
    let mut builder = Worker::builder().listener(listener).tracker(tracker.clone());
    if let Some(slots) = arguments.slots {
        builder = builder.slots(slots.get());
    }
    if let Some(token) = &arguments.token {
        builder = builder.token(token);
    }
    if arguments.no_auth {
        builder = builder.no_auth();
    }
    let (stop, stopped) = mpsc::channel::<()>();
    signals::on_first(move || drop(stop))?;
    let worker = builder.serve_filter(&filter).map_err(|error| error.to_string())?;
    if !arguments.local {
        let url = worker.url();
        tracing::info!(event = "listening", url, "listening on {url}");
    }
    let _ = stopped.recv();
    drop(worker);
    tracker.inspect(|tracker| tracker.close());
    Ok(Exit::Done)
}
