//! How finished results become the output.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use super::Error;
use super::disk::DiskFile;
use super::journal::Sinks;
use super::log::Log;
use crate::records::{Conversion, Converted};

pub(super) enum LastStep {
    /// They are the output already, and at most need its name.
    Rename,
    Convert(Conversion),
    /// They are in a temporary file, since the output is a stream.
    ConvertSpool(Conversion, File, Log),
}

impl LastStep {
    pub fn take(self, sinks: Sinks) -> Result<Converted, Error> {
        match self {
            Self::Rename => sinks.finish().map(|()| Converted::default()),
            Self::Convert(conversion) => {
                sinks.finish_as(|lines, output| conversion.write(lines, Appender(output)))
            }
            Self::ConvertSpool(conversion, spool, mut stream) => {
                let lines = || {
                    let mut lines = spool.try_clone()?;
                    lines.rewind().map(|()| Box::new(lines) as Box<dyn Read>)
                };
                sinks.finish()?;
                conversion
                    .write(&lines, Appender(stream.open()?.as_ref()))
                    .map_err(Error::writing(&stream.path))
            }
        }
    }
}

struct Appender<'a>(&'a dyn DiskFile);

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(&[bytes]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
