//! Reads a request's body, without waiting for ever.

use std::io;
use std::time::Duration;

use actix_web::web::Payload;
use bytes::Bytes;
use futures_util::StreamExt;

/// A client that sends nothing for this long is given up on.
const STALL_TIME: Duration = Duration::from_secs(30);

/// An empty frame ends the body.
pub async fn next_frame(body: &mut Payload) -> io::Result<Bytes> {
    loop {
        match tokio::time::timeout(STALL_TIME, body.next()).await {
            Ok(Some(Ok(frame))) if frame.is_empty() => {}
            Ok(frame) => return frame.unwrap_or(Ok(Bytes::new())).map_err(io::Error::other),
            Err(_) => return Err(io::Error::other(format!("nothing came for {STALL_TIME:?}"))),
        }
    }
}
