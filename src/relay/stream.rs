//! Joins a stream of single records to a lane, which takes and gives them in bulk.

use std::collections::VecDeque;
use std::pin::pin;

use bytes::{Buf, Bytes};
use chunkrelay_actors::{Feed, Part, Records, Results};
use futures_util::future::{Either, maybe_done, select};
use futures_util::{FutureExt, Stream, StreamExt, stream};

use super::{Error, Rejected};
use crate::records::{LineBreak, push_line};

pub(super) const BLOCK_BYTES: usize = 256 << 10;

/// A lane's results. Asking for them also drives `feeding`, whose error comes last.
pub(super) fn batches(
    feeding: impl Future<Output = Result<(), Error>>,
    results: Results,
) -> impl Stream<Item = Batch> {
    let feeding = Box::pin(maybe_done(feeding));
    let batches = stream::unfold(Some((feeding, results)), |state| async {
        let (mut feeding, mut results) = state?;
        let next = match select(feeding.as_mut(), pin!(results.next())).await {
            Either::Left(((), next)) => next.await,
            Either::Right((next, _)) => next,
        };
        let error = match next {
            Ok(Some(parts)) => {
                return Some((
                    Batch(parts.into_iter().map(lines_of).collect()),
                    Some((feeding, results)),
                ));
            }
            Ok(None) => feeding.as_mut().take_output()?.err()?,
            Err(error) => error.into(),
        };
        Some((Batch([Err(error)].into()), None))
    });
    batches.fuse()
}

/// Sends whatever is ready as one block, so a fast input moves in bulk and a slow one at once.
pub(super) async fn feed_from<S>(records: S, mut feed: Feed) -> Result<(), Error>
where
    S: Stream,
    S::Item: AsRef<[u8]>,
{
    let mut records = pin!(records.fuse());
    let mut index = 0;
    let mut add = |block: &mut Vec<u8>, record: S::Item| {
        index += 1;
        add_line(block, record.as_ref(), index - 1)
    };
    while let Some(first) = records.next().await {
        let mut block = Vec::new();
        let mut added = add(&mut block, first);
        while added.is_ok()
            && block.len() < BLOCK_BYTES
            && let Some(Some(next)) = records.next().now_or_never()
        {
            added = add(&mut block, next);
        }
        send_block(&mut feed, block).await?;
        added?;
    }
    Ok(())
}

pub(super) fn add_line(block: &mut Vec<u8>, record: &[u8], index: u64) -> Result<(), Error> {
    push_line(block, record).map_err(|LineBreak| Error::LineBreak { index })
}

pub(super) async fn send_block(feed: &mut Feed, mut block: Vec<u8>) -> Result<(), Error> {
    // Spare room would escape the pool's bound on memory.
    block.shrink_to_fit();
    Ok(feed.send(Records::from_lines(block)).await?)
}

fn lines_of(Part { first, records, result }: Part) -> Result<Bytes, Error> {
    result.map(|reply| reply.text).map_err(|rejection| {
        Error::Rejected(Rejected {
            index: first,
            record: records.iter().flatten().copied().collect(),
            server: rejection.server,
            error: rejection.failure.message,
        })
    })
}

/// Replies and errors. It cuts each reply into lines only as they are asked for.
pub(super) struct Batch(VecDeque<Result<Bytes, Error>>);

impl Iterator for Batch {
    type Item = Result<Bytes, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Ok(lines) = self.0.front_mut()? {
            if let Some(end) = memchr::memchr(b'\n', lines) {
                let line = lines.split_to(end);
                lines.advance(1);
                return Some(Ok(line));
            }
            self.0.pop_front();
        }
        self.0.pop_front()
    }
}
