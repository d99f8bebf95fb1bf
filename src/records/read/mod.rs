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

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::lines::Lines;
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
    /// Whether it is a flag that has to change, and not the file.
    pub fn needs_a_flag(&self) -> bool {
        self.cause.kind() == io::ErrorKind::Unsupported
    }
}

pub(super) fn needs_a_flag(message: String) -> io::Error {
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
    let (screen, mut wanted) = (options.screen.clone(), options.limit.unwrap_or(usize::MAX));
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
        let (mut held, mut unreadable) = (Vec::<Block>::new(), Vec::<Unreadable>::new());
        let mut next = blocks.next();
        while let Some(Ok(block)) =
            next.take_if(|next| next.as_ref().is_ok_and(|block| block.records.is_empty()))
        {
            unreadable.extend(block.unreadable.iter().take(1).cloned());
            held.push(block);
            let count: usize = held.iter().map(|block| block.unreadable.len()).sum();
            next = (count < UNREADABLE_TO_GIVE_UP).then(|| blocks.next()).flatten();
        }
        if let (None, Some(Unreadable { origin, error, .. })) = (&next, unreadable.first()) {
            let advice =
                "if the records really are at fault, --max-rejects N rejects up to N of them";
            let cause = needs_a_flag(format!(
                "no record can be used; at line {}, {error}\n{advice}",
                origin.line()
            ));
            (held, next) =
                (Vec::new(), Some(Err(ReadError { input: origin.input.clone(), cause })));
        }
        held.into_iter().map(Ok).chain(next).chain(blocks)
    };
    std::iter::once_with(look_ahead).flatten()
}

fn screened(block: Block, screen: Option<&Screen>) -> Block {
    let Some(screen) = screen else { return block };
    let (mut passed, mut unreadable) =
        (BlockBuilder::default(), block.unreadable.iter().peekable());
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
        Format::Parquet => return Err(needs_a_flag("this build has no `parquet` feature".into())),
    })
}

/// The blocks of a stream of JSON Lines, read as a file of them would be.
pub fn read_json_lines(
    stream: impl Read + Send + 'static,
) -> io::Result<impl Iterator<Item = io::Result<Block>>> {
    lines::json_lines(decoded(stream, None)?, Origin::new("-".into(), 1))
}

fn decoded(
    bytes: impl Read + Send + 'static,
    encoding: Option<&'static encoding_rs::Encoding>,
) -> io::Result<Source> {
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(encoding.filter(|&encoding| encoding != encoding_rs::UTF_8))
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(decompressed(bytes)?);
    Ok(Box::new(BufReader::with_capacity(BLOCK_BYTES / 4, text)))
}

/// Returns whether there was a line. It may end in a carriage return alone.
fn skip_line(text: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let ahead = text.fill_buf()?;
        let (length, end) =
            (ahead.len(), memchr::memchr2(b'\n', b'\r', ahead).map(|end| (end, ahead[end])));
        text.consume(end.map_or(length, |(end, _)| end + 1));
        if end.is_some_and(|(_, byte)| byte == b'\r') && text.fill_buf()?.starts_with(b"\n") {
            text.consume(1);
        }
        if end.is_some() || length == 0 {
            return Ok(end.is_some());
        }
    }
}

/// By its first bytes and not its name, so that a pipe can be compressed too.
fn decompressed(source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut source = BufReader::with_capacity(BLOCK_BYTES / 4, source);
    let start = source.fill_buf()?;
    Ok(match (Compression::of_start(start), start) {
        (Some(Compression::Gzip), _) => {
            Box::new(Unpacked(flate2::bufread::MultiGzDecoder::new(source)))
        }
        (Some(Compression::Zstd), _) => Box::new(Unpacked(zstd::Decoder::with_buffer(source)?)),
        (
            None,
            [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [b'B', b'Z', b'h', _, 0x31, 0x41, ..]
            | [b'P', b'K', 3, 4, ..],
        ) => {
            return Err(needs_a_flag(
                "it is xz, bzip2, zip or a workbook; only gzip and zstd are unpacked".into(),
            ));
        }
        _ => Box::new(source),
    })
}

struct Unpacked<R>(R);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => {
                io::Error::other(format!("the compressed data is cut off or damaged ({error})"))
            }
        })
    }
}

struct Counted<R> {
    file: R,
    bytes_read: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.bytes_read.fetch_add(read as u64, Relaxed);
        Ok(read)
    }
}
