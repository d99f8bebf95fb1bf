//! Joins an iterator of single records to a lane. The iterator may block at any record, so one thread
//! gathers its records and another sends whatever has gathered.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use chunkrelay_actors::{Feed, Results};
use futures_executor::{block_on, block_on_stream};
use tokio::sync::mpsc;

use super::Error;
use super::stream::{BLOCK_BYTES, add_line, batches, send_block};

/// After a small block, the next gets this long to grow.
const GATHERING_TIME: Duration = Duration::from_micros(200);

pub(super) fn results_for<I>(
    records: I,
    feed: Feed,
    results: Results,
) -> impl Iterator<Item = Result<Bytes, Error>>
where
    I: IntoIterator + Send + 'static,
    I::Item: AsRef<[u8]>,
{
    let mut reader = Some(thread::spawn(move || {
        let block = Mutex::default();
        let (bell, rings) = mpsc::channel(1);
        thread::scope(|scope| {
            scope.spawn(|| block_on(forward(&block, rings, feed)));
            gather(records, &block, bell)
        })
    }));
    let mut results = block_on_stream(Box::pin(batches(async { Ok(()) }, results))).flatten();
    std::iter::from_fn(move || match results.next() {
        // A panic in the input must not look like its end.
        None => reader
            .take()?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .err()
            .map(Err),
        Some(Err(stopped @ Error::Stopped(_))) => {
            // The input may block for ever.
            reader = None;
            Some(Err(stopped))
        }
        result => result,
    })
}

/// Rings for a block's first record. It rings again for a full block, which waits for it to be taken.
fn gather(
    records: impl IntoIterator<Item = impl AsRef<[u8]>>,
    block: &Mutex<Vec<u8>>,
    bell: mpsc::Sender<()>,
) -> Result<(), Error> {
    for (index, record) in (0..).zip(records) {
        let mut block = lock(block);
        let was_empty = block.is_empty();
        add_line(&mut block, record.as_ref(), index)?;
        let is_full = block.len() >= BLOCK_BYTES;
        drop(block);
        // A ring that has not been heard yet serves for this record too.
        if is_full {
            let _ = bell.blocking_send(());
        } else if was_empty {
            let _ = bell.try_send(());
        }
        if bell.is_closed() {
            break;
        }
    }
    Ok(())
}

async fn forward(block: &Mutex<Vec<u8>>, mut rings: mpsc::Receiver<()>, mut feed: Feed) {
    loop {
        tokio::select! {
            ring = rings.recv() => if ring.is_none() { return },
            () = feed.abandoned() => return,
        }
        let lines = std::mem::take(&mut *lock(block));
        let is_small = lines.len() < BLOCK_BYTES / 4;
        if send_block(&mut feed, lines).await.is_err() {
            return;
        }
        if is_small {
            thread::sleep(GATHERING_TIME);
        }
    }
}

fn lock(block: &Mutex<Vec<u8>>) -> MutexGuard<'_, Vec<u8>> {
    block.lock().unwrap_or_else(PoisonError::into_inner)
}
