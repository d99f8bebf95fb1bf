//! Reads inputs as blocks of records: bytes, then decompressed, then text, then one of the formats.

mod delimited;
mod header;
mod json;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;
mod part;
mod partitions;
mod rows;
mod source;

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use self::lines::Lines;
use self::source::{Counted, decoded, skip_line};
use super::block::BlockBuilder;
use super::{Block, Compression, Format, Input, Origin, Unreadable, rejects};

/// The longest record that is read. It stops a file with no line breaks from filling the memory.
const MOST_RECORD_BYTES: usize = 256 << 20;
/// Small enough to stay in the processor's cache between being read and being scanned.
const BLOCK_BYTES: usize = 250 << 10;
const UNREADABLE_TO_GIVE_UP: usize = 1000;

/// Says why a record cannot be sent, or gives what to send in its place.
pub type Screen = Arc<dyn Fn(&[u8]) -> Result<Option<Vec<u8>>, String> + Send + Sync>;

#[derive(Clone, Default)]
pub struct ReadOptions {
    /// `None` is UTF-8, or what a byte-order mark says.
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub delimiter: Option<u8>,
    /// Whether a quote can enclose a cell. `None` is yes, unless that is in doubt.
    pub quotes: Option<bool>,
    /// Lines to pass over at the start of each input.
    pub skip_lines: u64,
    /// The most records to read, over all inputs.
    pub limit: Option<usize>,
    pub screen: Option<Screen>,
}

/// An input that cannot be read any further.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {input}: {cause}")]
pub struct ReadError {
    input: Arc<str>,
    cause: io::Error,
}

impl ReadError {
    /// Whether the input was named or described wrongly, as opposed to being damaged or out of reach.
    pub fn is_bad_usage(&self) -> bool {
        self.cause.kind() == io::ErrorKind::Unsupported
    }
}

pub(super) fn bad_usage(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, message)
}

fn too_long(line: u64) -> io::Error {
    io::Error::other(format!(
        "the record at line {line} is longer than the limit of {} MiB",
        MOST_RECORD_BYTES >> 20
    ))
}

type Blocks = Box<dyn Iterator<Item = io::Result<Block>> + Send>;
type Source = Box<dyn BufRead + Send>;

/// The blocks of all inputs in turn, each opened when it is reached. `bytes_read` follows along.
pub fn read(
    inputs: Vec<Input>,
    options: ReadOptions,
    bytes_read: Arc<AtomicU64>,
) -> impl Iterator<Item = Result<Block, ReadError>> + Send {
    let screen = options.screen.clone();
    let mut wanted = options.limit.unwrap_or(usize::MAX);
    let mut blocks = inputs.into_iter().flat_map(move |input| {
        let name = input.name();
        let blocks = match &input.part {
            // Parquet finds its own rows.
            Some(bytes) if input.format != Format::Parquet => {
                part::open(&input, bytes, &options, bytes_read.clone())
            }
            _ => open(&input, &options, bytes_read.clone()),
        };
        let blocks = blocks.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        let partition = partitions::screen(&input);
        let blocks =
            blocks.map(move |block| block.map(|block| screened(block, partition.as_ref())));
        blocks.map(move |block| block.map_err(|cause| ReadError { input: name.clone(), cause }))
    });
    // Nothing more is read once the limit is reached, since a pipe might never give it.
    std::iter::from_fn(move || {
        let block = (wanted > 0).then(|| blocks.next())??;
        Some(block.map(|mut block| {
            wanted -= block.keep_first(wanted);
            screened(block, screen.as_ref())
        }))
    })
}

/// The same blocks, or an error in their place if they start with nothing but unreadable text.
pub fn unless_nothing_is_readable(
    mut blocks: impl Iterator<Item = Result<Block, ReadError>>,
) -> impl Iterator<Item = Result<Block, ReadError>> {
    let look_ahead = move || {
        let mut start = Vec::new();
        let mut unreadable = 0;
        while unreadable < UNREADABLE_TO_GIVE_UP
            && let Some(next) = blocks.next()
        {
            let useless = next.as_ref().ok().filter(|block| block.records.is_empty());
            let useless_count = useless.map(Block::count);
            start.push(next);
            let Some(count) = useless_count else { return start.into_iter().chain(blocks) };
            unreadable += count;
        }
        if let Some(first) = start.iter().flatten().find_map(|block| block.unreadable.first()) {
            start = vec![Err(nothing_is_readable(first))];
        }
        start.into_iter().chain(blocks)
    };
    std::iter::once_with(look_ahead).flatten()
}

fn nothing_is_readable(Unreadable { origin, error, .. }: &Unreadable) -> ReadError {
    let cause = bad_usage(format!(
        "no record can be used; at line {}, {error}\n\
         if the records really are at fault, --max-rejects N rejects up to N of them",
        origin.line()
    ));
    ReadError { input: origin.input.clone(), cause }
}

fn screened(block: Block, screen: Option<&Screen>) -> Block {
    let Some(screen) = screen else { return block };
    let mut passed = BlockBuilder::default();
    let mut unreadable = block.unreadable.iter().peekable();
    for (index, record) in block.iter().map(Some).chain([None]).enumerate() {
        while let Some(text) = unreadable.next_if(|text| text.after <= index) {
            passed.push_unreadable(text.origin.clone(), text.text.clone(), text.error.clone());
        }
        let Some((origin, record)) = record else { break };
        match screen(record) {
            Ok(replacement) => passed.push(&origin, replacement.as_deref().unwrap_or(record)),
            Err(error) => passed.push_unreadable(origin, record.into(), error),
        }
    }
    passed.finish()
}

fn open(input: &Input, options: &ReadOptions, bytes_read: Arc<AtomicU64>) -> io::Result<Blocks> {
    let first = Origin::new(input.name(), 1 + options.skip_lines);
    if input.metadata.is_file()
        && input.metadata.len() == 0
        && Compression::of_name(input.name().as_ref().as_ref()).is_some()
    {
        return Err(io::Error::other("the compressed file is cut off, to nothing"));
    }
    let text = || -> io::Result<Source> {
        let file = Counted { file: input.open()?, bytes_read: bytes_read.clone() };
        let mut text = decoded(file, options.encoding)?;
        for _ in 0..options.skip_lines {
            if !skip_line(&mut text)? {
                tracing::warn!("--skip-lines leaves nothing of {}", input.name());
                break;
            }
        }
        Ok(text)
    };
    Ok(match input.format {
        Format::Lines => Box::new(Lines::new(text()?, first)),
        Format::Jsonl => lines::json_lines(text()?, first)?,
        Format::Json => json::open(text()?, first)?,
        Format::Csv | Format::Tsv => {
            Box::new(delimited::Table::open(text()?, first, input.format, options)?)
        }
        Format::Rejects => {
            Box::new(lines::json_lines(text()?, first)?.map(|block| rejects::replay(&block?)))
        }
        #[cfg(feature = "parquet")]
        Format::Parquet => parquet::open(input, bytes_read)?,
        #[cfg(not(feature = "parquet"))]
        Format::Parquet => return Err(bad_usage("this build has no `parquet` feature".into())),
    })
}

/// The blocks of a stream of JSON Lines, read as a file of them would be.
pub fn read_json_lines(
    stream: impl Read + Send + 'static,
) -> io::Result<impl Iterator<Item = io::Result<Block>>> {
    lines::json_lines(decoded(stream, None)?, Origin::new("-".into(), 1))
}
