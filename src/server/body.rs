//! Hands a request's body to code that reads it on another thread.

use std::io::{self, Read};
use std::time::Duration;

use actix_web::web::Payload;
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tokio::sync::{Semaphore, mpsc};

use crate::records::Compression;
use crate::serving::next_frame;

/// How long the rest of a refused body is read and dropped, so that its sender gets to the answer.
const DISCARD_TIME: Duration = Duration::from_secs(30);
/// Up to this much is read before any thread is taken, so a slow client with little to say costs
/// none.
const SMALL_BYTES: usize = 256 << 10;
const FRAMES_AHEAD: usize = 8;

/// An empty frame ends the body. If they stop without one, it was cut off.
type Frame = io::Result<Bytes>;

pub(super) struct Reader {
    current: Bytes,
    rest: Option<mpsc::Receiver<Frame>>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty()
            && let Some(rest) = &mut self.rest
        {
            self.current = rest
                .blocking_recv()
                .unwrap_or_else(|| Err(io::Error::other("its sender has left")))?;
            if self.current.is_empty() {
                self.rest = None;
            }
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// Gives `work` a reader of the body, and feeds that until `work` has ended. A large or packed body
/// first waits for one of `streams`.
pub(super) async fn read_with<T>(
    mut body: Payload,
    streams: &Semaphore,
    work: impl AsyncFnOnce(Reader) -> T,
) -> T {
    let mut start = Vec::new();
    let mut frame = next_frame(&mut body).await;
    while let Ok(bytes) = &frame
        && !bytes.is_empty()
        && start.len() < SMALL_BYTES
    {
        start.extend_from_slice(bytes);
        frame = next_frame(&mut body).await;
    }
    if frame.as_ref().is_ok_and(Bytes::is_empty) && Compression::of_start(&start).is_none() {
        return work(Reader { current: start.into(), rest: None }).await;
    }
    let _stream = streams.acquire().await;
    let (frames, rest) = mpsc::channel(FRAMES_AHEAD);
    let feed = async {
        loop {
            let is_last = frame.as_ref().map_or(true, Bytes::is_empty);
            if frames.send(frame).await.is_err() || is_last {
                return is_last;
            }
            frame = next_frame(&mut body).await;
        }
    };
    let (outcome, is_all_read) =
        tokio::join!(work(Reader { current: start.into(), rest: Some(rest) }), feed);
    if !is_all_read {
        discard(body).await;
    }
    outcome
}

async fn discard(body: Payload) {
    let to_the_end = body.take_while(|frame| std::future::ready(frame.is_ok())).count();
    let _ = tokio::time::timeout(DISCARD_TIME, to_the_end).await;
}
