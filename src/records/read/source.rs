//! An input's bytes as UTF-8 text: counted, unpacked and decoded.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{BLOCK_BYTES, Source, bad_usage};
use crate::records::Compression;

pub(super) fn decoded(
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
pub(super) fn skip_line(text: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let ahead = text.fill_buf()?;
        if ahead.is_empty() {
            return Ok(false);
        }
        let Some(end) = memchr::memchr2(b'\n', b'\r', ahead) else {
            let length = ahead.len();
            text.consume(length);
            continue;
        };
        let is_return = ahead[end] == b'\r';
        text.consume(end + 1);
        if is_return && text.fill_buf()?.starts_with(b"\n") {
            text.consume(1);
        }
        return Ok(true);
    }
}

/// By its first bytes and not its name, so that a pipe can be compressed too.
pub(super) fn decompressed(source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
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
            return Err(bad_usage(
                "it is xz, bzip2, zip or a workbook; only gzip and zstd are unpacked".into(),
            ));
        }
        _ => Box::new(source),
    })
}

/// Words the errors of a decoder for users.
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

/// Adds what is read to `bytes_read`.
pub(super) struct Counted<R> {
    pub file: R,
    pub bytes_read: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.bytes_read.fetch_add(read as u64, Relaxed);
        Ok(read)
    }
}
