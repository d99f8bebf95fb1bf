//! The rejects file: written by one run, and read back by another.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::block::BlockBuilder;
use super::{Block, Fields, Origin};

/// One line of a rejects file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reject {
    pub input: String,
    pub line: u64,
    pub error: String,
    /// `None` if the record could not be read, and so was never sent.
    pub server: Option<usize>,
    pub record: String,
    /// The exact bytes, when they are not UTF-8 and `record` can only come close.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    record_base64: Option<String>,
}

impl Reject {
    pub fn new(origin: &Origin, error: String, server: Option<usize>, record: &[u8]) -> Self {
        Self {
            input: origin.input.to_string(),
            line: origin.line(),
            error,
            server,
            record: String::from_utf8_lossy(record).into_owned(),
            record_base64: str::from_utf8(record).is_err().then(|| BASE64_STANDARD.encode(record)),
        }
    }

    /// For showing, and no longer for replaying.
    pub fn shortened(self, most_chars: usize) -> Self {
        Self { record: self.record.chars().take(most_chars).collect(), record_base64: None, ..self }
    }

    /// A `record` that has been mended by hand outranks the bytes that it was made from.
    fn bytes(&self) -> Vec<u8> {
        let exact = self.record_base64.as_ref().and_then(|text| BASE64_STANDARD.decode(text).ok());
        exact
            .filter(|bytes| String::from_utf8_lossy(bytes) == self.record)
            .unwrap_or_else(|| self.record.clone().into_bytes())
    }
}

/// The records in a block of rejects, each with its first origin.
pub(super) fn replay(rejects: &Block) -> io::Result<Block> {
    let mut block = BlockBuilder::default();
    for (place, line) in rejects.iter() {
        let reject: Reject = serde_json::from_slice(line).map_err(|error| {
            super::read::bad_usage(format!(
                "line {} is not a reject from an earlier run: {error}",
                place.line()
            ))
        })?;
        let origin = Origin::new(reject.input.as_str().into(), reject.line);
        let record = reject.bytes();
        if (reject.server.is_none() && Fields::parse(&record).is_err()) || record.contains(&b'\n') {
            let error = "it was never read as a record; mend the input, or rewrite `record` as a JSON object on one line";
            block.push_unreadable(origin, record, error.into());
        } else {
            block.push(&origin, &record);
        }
    }
    Ok(block.finish())
}
