//! Joins a stream of single records to a lane, which takes and gives them in bulk.

use std::pin::pin;

use bytes::Bytes;
use chunkrelay_actors::{Feed, Part, Records, Reply, Results};
use futures_util::future::{Either, select};
use futures_util::{FutureExt, Stream, StreamExt, stream};

use super::{Error, Rejected};
use crate::records::{LineBreak, push_line};

const BLOCK_BYTES: usize = 256 << 10;

pub(super) fn through<S>(
    (feed, results): (Feed, Results),
    records: S,
) -> impl Stream<Item = Result<Bytes, Error>>
where
    S: Stream,
    S::Item: AsRef<[u8]>,
{
    let feeding = Box::pin(futures_util::future::maybe_done(feed_from(records, feed)));
    let batches = stream::unfold(Some((feeding, results)), |state| async {
        let (mut feeding, mut results) = state?;
        let next = match select(feeding.as_mut(), pin!(results.next())).await {
            Either::Left(((), next)) => next.await,
            Either::Right((next, _)) => next,
        };
        match next {
            Ok(Some(parts)) => Some((results_of(parts), Some((feeding, results)))),
            Ok(None) => feeding.as_mut().take_output()?.err().map(|error| (vec![Err(error)], None)),
            Err(error) => Some((vec![Err(error.into())], None)),
        }
    });
    batches.flat_map(stream::iter).fuse()
}

/// Sends whatever is ready as one block, so a fast input moves in bulk and a slow one at once.
async fn feed_from<S>(records: S, mut feed: Feed) -> Result<(), Error>
where
    S: Stream,
    S::Item: AsRef<[u8]>,
{
    let mut records = pin!(records.zip(stream::iter(0..)).fuse());
    while let Some(first) = records.next().await {
        let mut block = Vec::new();
        let mut added = add_line(&mut block, first);
        while added.is_ok()
            && block.len() < BLOCK_BYTES
            && let Some(Some(next)) = records.next().now_or_never()
        {
            added = add_line(&mut block, next);
        }
        block.shrink_to_fit();
        feed.send(Records::from_lines(block)).await?;
        added?;
    }
    Ok(())
}

fn add_line(block: &mut Vec<u8>, (record, index): (impl AsRef<[u8]>, u64)) -> Result<(), Error> {
    push_line(block, record.as_ref()).map_err(|LineBreak| Error::LineBreak { index })
}

fn results_of(parts: Vec<Part>) -> Vec<Result<Bytes, Error>> {
    let mut results = Vec::new();
    for Part { first, records, result } in parts {
        match result {
            Ok(Reply { text, .. }) => {
                let mut start = 0;
                for end in memchr::memchr_iter(b'\n', &text) {
                    results.push(Ok(text.slice(start..end)));
                    start = end + 1;
                }
            }
            Err(rejection) => results.push(Err(Error::Rejected(Rejected {
                index: first,
                record: records.iter().flatten().copied().collect(),
                server: rejection.server,
                error: rejection.failure.message,
            }))),
        }
    }
    results
}
