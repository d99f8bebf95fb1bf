//! How finished results become the output.

use std::fs::File;
use std::io::{Read, Seek};

use super::Error;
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
                sinks.finish_as(|lines, output| conversion.write(lines, output))
            }
            Self::ConvertSpool(conversion, spool, mut stream) => {
                let lines = || {
                    let mut lines = spool.try_clone()?;
                    lines.rewind().map(|()| Box::new(lines) as Box<dyn Read>)
                };
                sinks.finish()?;
                conversion
                    .write(&lines, &mut stream)
                    .map_err(Error::writing(&stream.path))
                    .map_err(Error::or_output_closed)
            }
        }
    }
}
