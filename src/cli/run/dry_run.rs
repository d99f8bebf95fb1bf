//! `run --dry-run`: shows the first request, and touches no server and no file.

use std::num::NonZeroUsize;

use chunkrelay_actors::Records;

use crate::batch::{self, Plan};
use crate::cli::{Abort, Exit, stdout};
use crate::protocol::{Address, Protocol};
use crate::records;

/// As many as a tuned run starts with.
const USUAL_RECORDS: usize = 8;

pub(super) fn main(
    plan: Plan,
    protocol: &Protocol,
    server: Option<&Address>,
    size: Option<NonZeroUsize>,
) -> Result<Exit, Abort> {
    let size = size
        .map_or(USUAL_RECORDS, usize::from)
        .min(protocol.dialect.most_records().unwrap_or(usize::MAX));
    let mut blocks = records::unless_nothing_is_readable(records::read(
        plan.inputs,
        plan.reading,
        Default::default(),
    ));
    let mut chunk = Records::default();
    while chunk.len() < size
        && let Some(mut block) = blocks.next().transpose().map_err(batch::Error::from)?
    {
        chunk.append(block.records.take_front(size - chunk.len()));
    }
    if chunk.is_empty() {
        return Err("the input holds no record, so there is no request".into());
    }
    let local = "http://127.0.0.1".parse()?;
    stdout::print(&protocol.describe(server.unwrap_or(&local), &chunk)?)?;
    Ok(Exit::Done)
}
