//! gzip on every core. The pieces are packed apart and joined into one member, since some readers
//! stop, without a word, at the end of the first.

use std::io::{self, Write};
use std::mem;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

use super::parallel::{map_in_order, threads};

/// From RFC 1952: deflate, with no name, no time and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const LEVEL: Compression = Compression::new(4);
/// A piece cannot refer back to the one before, which matters little at this size.
const PIECE_BYTES: usize = 512 << 10;
const PIECES_PER_THREAD: usize = 8;

pub(super) struct Gzip<W> {
    output: W,
    unpacked: Vec<u8>,
    capacity: usize,
    checksum: Crc,
}

impl<W: Write> Gzip<W> {
    pub fn start(mut output: W) -> io::Result<Self> {
        output.write_all(&HEADER)?;
        let capacity = threads() * PIECES_PER_THREAD * PIECE_BYTES;
        Ok(Self { output, unpacked: Vec::new(), capacity, checksum: Crc::new() })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        let mut output = DeflateEncoder::new(self.output, LEVEL).finish()?;
        output.write_all(&self.checksum.sum().to_le_bytes())?;
        output.write_all(&self.checksum.amount().to_le_bytes())
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unpacked.len() == self.capacity {
            self.flush()?;
        }
        let taken = bytes.len().min(self.capacity - self.unpacked.len());
        self.unpacked.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum.update(&self.unpacked);
        let pieces = self.unpacked.chunks(PIECE_BYTES).map(Ok);
        map_in_order(pieces, pack, |packed| self.output.write_all(&packed))?;
        self.unpacked.clear();
        self.output.flush()
    }
}

/// A flush ends the piece on a whole byte, and leaves the stream open.
fn pack(piece: &[u8]) -> io::Result<Vec<u8>> {
    let mut packer = DeflateEncoder::new(Vec::new(), LEVEL);
    packer.write_all(piece)?;
    packer.flush()?;
    Ok(mem::take(packer.get_mut()))
}

#[test]
fn any_length_unpacks_as_one_member() {
    use std::io::Read;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..PIECE_BYTES + 7).map(|_| random.u8(..)).collect();
    let repeats = noise[..1000].repeat(1500);
    for text in [&noise[..0], &noise[..1], &noise[..PIECE_BYTES], &noise.repeat(2), &repeats] {
        let mut packed = Vec::new();
        let mut gzip = Gzip { capacity: PIECE_BYTES + 100, ..Gzip::start(&mut packed).unwrap() };
        gzip.write_all(text).unwrap();
        gzip.finish().unwrap();
        let mut unpacked = Vec::new();
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == text, "{} bytes", text.len());
    }
}
