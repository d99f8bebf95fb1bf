//! Files in, records out. It knows nothing of servers, chunks or checkpoints.

mod block;
mod input;
mod lines;
mod rejects;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use block::{Block, Origin, Unreadable};
pub use input::Input;
pub use rejects::Reject;

/// The longest record that is read. It stops a file with no line breaks from filling the memory.
const MOST_RECORD_BYTES: usize = 256 << 20;

/// How records are laid out in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One JSON value on each line
    #[value(alias = "ndjson")]
    Jsonl,
    /// Any text, passed through line by line
    Lines,
    /// The rejects of an earlier run.
    #[value(skip)]
    Rejects,
}

impl Format {
    /// As `--format` spells it.
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }
}

/// An input that cannot be read any further.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {input}: {cause}")]
pub struct ReadError {
    input: Arc<str>,
    cause: io::Error,
}

type Blocks = Box<dyn Iterator<Item = io::Result<Block>> + Send>;

/// The blocks of all inputs in turn, each opened when it is reached. `bytes_read` follows along.
pub fn read(
    inputs: Vec<Input>,
    format: Format,
    bytes_read: Arc<AtomicU64>,
) -> impl Iterator<Item = Result<Block, ReadError>> + Send {
    inputs.into_iter().flat_map(move |input| {
        let name = input.name();
        let blocks = open(&input, format, &bytes_read);
        let blocks = blocks.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        blocks.map(move |block| block.map_err(|cause| ReadError { input: name.clone(), cause }))
    })
}

fn open(input: &Input, format: Format, bytes_read: &Arc<AtomicU64>) -> io::Result<Blocks> {
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input.open(bytes_read.clone())?);
    let lines = lines::Lines::new(text, input.name());
    Ok(match format {
        Format::Lines => Box::new(lines),
        Format::Jsonl => Box::new(lines.map(|block| block.map(lines::tidy_json))),
        Format::Rejects => Box::new(lines.map(|block| rejects::replay(&lines::tidy_json(block?)))),
    })
}
