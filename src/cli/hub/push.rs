//! `chunkrelay push`.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::Bytes;
use indicatif::ProgressBar;
use reqwest::Body;
use reqwest::header::{CONTENT_TYPE, HeaderValue};

use super::client::{HubFlags, Refused, post};
use crate::cli::words::counted;
use crate::cli::{Abort, Exit};
use crate::hub::Job;
use crate::protocol::RemoteCall;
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
    /// The lines of the push from this one on, counted from 1, came from `origin`.
    From {
        first_line: u64,
        origin: Origin,
    },
    Failed(Abort),
}

impl Push {
    pub fn main(&self) -> Result<Exit, Abort> {
        let client = self.hub.connect()?;
        let inputs = Input::find(&self.inputs, self.files.format)?;
        let mut push = self.call()?;
        let bar = client.progress_bar("[{bar:24.cyan}] {bytes} sent");
        let (body, notes) = Reader::start(inputs, self.files.read_options(), bar)?;
        push.body = Some(body);
        let job: Job = client.ask(push).map_err(|refused| explain(refused, notes.try_iter()))?;
        if !self.sync {
            return client.leave(&job);
        }
        tracing::info!(
            event = "stored",
            job = job.id,
            "job {} is stored, with {}",
            job.id,
            counted(job.documents, "document")
        );
        client.sync_and_follow(&job)
    }

    /// All of it but the body.
    fn call(&self) -> Result<RemoteCall, Abort> {
        let labels = [("batch", self.batch.as_deref()), ("connector", self.connector.as_deref())];
        let mut call = post(&["jobs"], &labels);
        call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        if let Some(key) = &self.idempotency_key {
            let key = key.parse().map_err(|_| "--idempotency-key holds a control character")?;
            call.headers.insert("idempotency-key", key);
        }
        Ok(call)
    }
}

/// Turns the inputs into a request's body, on a thread of its own.
struct Reader {
    lines: tokio::sync::mpsc::Sender<io::Result<Bytes>>,
    notes: mpsc::Sender<Note>,
    bar: ProgressBar,
}

impl Reader {
    fn start(
        inputs: Vec<Input>,
        options: ReadOptions,
        bar: ProgressBar,
    ) -> io::Result<(Body, mpsc::Receiver<Note>)> {
        let (lines, mut unsent) = tokio::sync::mpsc::channel(BLOCKS_AHEAD);
        let (notes, noted) = mpsc::channel();
        let reader = Self { lines, notes, bar };
        // It is never joined, since a read from a pipe cannot be interrupted.
        thread::Builder::new().name("chunkrelay-read".into()).spawn(move || {
            if let Err(why) = reader.read(inputs, options) {
                reader.break_off(&why);
            }
        })?;
        let body = futures_util::stream::poll_fn(move |task| unsent.poll_recv(task));
        Ok((Body::wrap_stream(body), noted))
    }

    fn read(&self, inputs: Vec<Input>, options: ReadOptions) -> Result<(), String> {
        let bytes_read = Arc::new(AtomicU64::new(0));
        let mut lines_sent = 0;
        self.bar.set_length(inputs.iter().map(|input| input.metadata.len()).sum());
        for block in records::read(inputs, options, bytes_read.clone()) {
            let block = block.map_err(|error| error.to_string())?;
            if let Some(text) = block.unreadable.first() {
                return Err(at(&text.origin, &text.error));
            }
            for (index, origin) in block.origins {
                let first_line = lines_sent + index as u64 + 1;
                let _ = self.notes.send(Note::From { first_line, origin });
            }
            lines_sent += block.records.len() as u64;
            for segment in block.records.segments() {
                if self.lines.blocking_send(Ok(segment)).is_err() {
                    return Ok(());
                }
            }
            self.bar.set_position(bytes_read.load(Relaxed));
        }
        Ok(())
    }

    /// A hub refuses all of a body that breaks off.
    fn break_off(&self, why: &str) {
        let message = format!("{why}; nothing of the push was stored");
        let _ = self.notes.send(Note::Failed(message.into()));
        let _ = self.lines.blocking_send(Err(io::Error::other("the input cannot be read")));
    }
}

fn at(origin: &Origin, why: &str) -> String {
    format!("line {} of {}: {why}", origin.line(), origin.input)
}

/// Puts a refusal in terms of the files.
fn explain(Refused { mut abort, line }: Refused, notes: impl Iterator<Item = Note>) -> Abort {
    let mut place = None;
    for note in notes {
        match (note, line) {
            (Note::From { first_line, origin }, Some(line)) if first_line <= line => {
                place = Some(origin.plus(line - first_line));
            }
            (Note::Failed(own), None) => return own,
            _ => {}
        }
    }
    if let Some(origin) = place
        && let Some((_, why)) = abort.message.split_once(": ")
    {
        let is_encoding = why.starts_with("it is not UTF-8");
        let advice = if is_encoding { "; name the encoding with --encoding" } else { "" };
        abort.message = at(&origin, why) + advice;
    }
    abort
}
