//! `chunkrelay push`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use bytes::Bytes;
use indicatif::ProgressBar;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Method};
use tokio::sync::mpsc::{self, Sender};

use super::client::{HubFlags, Refused, call};
use crate::cli::{Abort, Exit};
use crate::hub::Job;
use crate::records::{self, Input, Origin, ReadOptions};
use crate::settings::ReadSettings;

const BLOCKS_AHEAD: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkrelay push products.jsonl --sync
  chunkrelay push export.csv.gz --batch nightly --hub http://hub:7400

Either all of it is stored or none. With --sync, the exit code is 0 only if everything arrived.")]
pub(in crate::cli) struct Push {
    /// The files and folders to read, in order [default: standard input]
    #[arg(value_name = "FILE")]
    inputs: Vec<PathBuf>,

    /// A tag for the job, which follows its documents to hubs further down
    #[arg(long, value_name = "TAG")]
    batch: Option<String>,

    /// The name of the source, for hubs that consolidate only some
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,

    /// Make a repeat of this push give the same job, and store nothing
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,

    /// Wait until this and all earlier work has reached the children
    #[arg(long)]
    sync: bool,

    #[command(flatten)]
    hub: HubFlags,

    #[command(flatten)]
    files: ReadSettings,
}

/// What the reading thread has to tell, besides the lines.
enum Note {
    /// The line of the push with this number, from 1, and those after it, came from here.
    From(u64, Origin),
    Failed(Abort),
}

impl Push {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let (inputs, options) =
            (Input::find(&self.inputs, self.files.format)?, self.files.read_options());
        let labels = [("batch", self.batch.as_deref()), ("connector", self.connector.as_deref())];
        let mut push = call(Method::POST, &["jobs"], &labels);
        push.headers.insert(
            CONTENT_TYPE,
            reqwest::header::HeaderValue::from_static("application/x-ndjson"),
        );
        if let Some(key) = &self.idempotency_key {
            push.headers.insert(
                "idempotency-key",
                key.parse().map_err(|_| "--idempotency-key holds a control character")?,
            );
        }
        let ((lines, mut sending), (note, notes)) =
            (mpsc::channel(BLOCKS_AHEAD), std::sync::mpsc::channel());
        let bar = client.progress_bar("[{bar:24.cyan}] {bytes} sent");
        // It is never joined, since a read from a pipe cannot be interrupted.
        thread::Builder::new().name("chunkrelay-read".into()).spawn(move || {
            if let Err(abort) = read_into(inputs, options, &lines, &bar, |first, origin| {
                drop(note.send(Note::From(first, origin)))
            }) {
                let _ = note.send(Note::Failed(abort));
                // A body that breaks off is refused whole.
                let _ = lines.blocking_send(Err(io::Error::other("the input cannot be read")));
            }
        })?;
        push.body = Some(Body::wrap_stream(futures_util::stream::poll_fn(move |task| {
            sending.poll_recv(task)
        })));
        let job: Job = client.ask(push).map_err(|refused| explain(refused, notes.try_iter()))?;
        if !self.sync {
            return client.print(&job, || format!("{}\n", job.id)).map(|()| Exit::Done);
        }
        tracing::info!(
            event = "stored",
            job = job.id,
            "job {} is stored, with {} documents",
            job.id,
            job.documents
        );
        client.sync_and_follow(&job)
    }
}

fn read_into(
    inputs: Vec<Input>,
    options: ReadOptions,
    lines: &Sender<io::Result<Bytes>>,
    bar: &ProgressBar,
    note: impl Fn(u64, Origin),
) -> Result<(), Abort> {
    let (bytes_read, mut sent) = (Arc::new(AtomicU64::new(0)), 0);
    bar.set_length(inputs.iter().map(|input| input.metadata.len()).sum());
    for block in records::read(inputs, options, bytes_read.clone()) {
        let block = block.map_err(|error| format!("{error}; nothing of the push was stored"))?;
        if let Some(text) = block.unreadable.first() {
            return Err(format!(
                "line {} of {}: {}; nothing of the push was stored",
                text.origin.line(),
                text.origin.input,
                text.error
            )
            .into());
        }
        block.origins.into_iter().for_each(|(index, origin)| note(sent + index as u64 + 1, origin));
        sent += block.records.len() as u64;
        if !block.records.segments().all(|segment| lines.blocking_send(Ok(segment)).is_ok()) {
            break;
        }
        bar.set_position(bytes_read.load(Relaxed));
    }
    Ok(())
}

/// Puts a refusal in terms of the files.
fn explain(Refused { mut abort, line }: Refused, notes: impl Iterator<Item = Note>) -> Abort {
    let mut place = None;
    for note in notes {
        match (note, line) {
            (Note::From(first, origin), Some(line)) if first <= line => {
                place = Some(origin.plus(line - first))
            }
            (Note::Failed(own), None) => return own,
            _ => {}
        }
    }
    if let Some((origin, (_, why))) = place.zip(abort.message.split_once(": ")) {
        let (input, line) = (&origin.input, origin.line());
        let advice = if why.starts_with("it is not UTF-8") {
            "; name the encoding with --encoding"
        } else {
            ""
        };
        abort.message = format!("line {line} of {input}: {why}{advice}");
    }
    abort
}
