//! A server that speaks the worker protocol, as the pool sees it.

use std::convert::Infallible;
use std::sync::Arc;

use chunkrelay_actors::{Endpoint, Failure, FailureKind, Records, Reply, Request};
use futures_util::future::LocalBoxFuture;
use futures_util::stream;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use reqwest::{Body, Method, StatusCode, Url};

use super::client::{Client, read_body};
use super::{Address, Protocol, job};

/// Pieces smaller than this are cheaper to join than to write one by one.
const LEAST_SEGMENT_BYTES: usize = 16 << 10;

pub(super) struct Server {
    address: Address,
    process_url: Url,
    client: Client,
    protocol: Arc<Protocol>,
}

impl Server {
    pub fn new(address: Address, client: Client, protocol: Arc<Protocol>) -> Self {
        Self { process_url: address.url_or("/process"), address, client, protocol }
    }

    fn http_request(&self, chunk: &Request) -> reqwest::Request {
        let mut request = reqwest::Request::new(Method::POST, self.process_url.clone());
        let headers = request.headers_mut();
        if !self.protocol.headers.iter().any(|header| header.name == CONTENT_TYPE) {
            headers.insert(
                CONTENT_TYPE,
                HeaderValue::from_static(self.protocol.framing.content_type()),
            );
        }
        // Many small servers cannot read a chunked body.
        headers.insert(CONTENT_LENGTH, chunk.records.byte_len().into());
        if let Ok(key) = HeaderValue::from_str(&chunk.key) {
            headers.insert("idempotency-key", key);
        }
        *request.body_mut() = Some(body_of(&chunk.records));
        request
    }

    async fn exchange(&self, chunk: Request) -> Result<Reply, Failure> {
        let mut response = self.client.send(|| self.http_request(&chunk)).await?;
        if response.status() == StatusCode::ACCEPTED {
            response = job::result_of(&self.client, response).await?;
        }
        if response.status() != StatusCode::OK {
            return Err(self.client.refusal(response).await);
        }
        let body = read_body(response).await?;
        self.protocol.framing.check(body, chunk.records.len()).map_err(|(what, text)| {
            let message = match self.client.quote(&String::from_utf8_lossy(&text)) {
                quote if quote.is_empty() => what,
                quote => format!("{what}: {quote}"),
            };
            Failure::new(FailureKind::Fault, message)
        })
    }
}

fn body_of(records: &Records) -> Body {
    let mut segments: Vec<_> = records.segments().collect();
    if segments.len() == 1 {
        segments.swap_remove(0).into()
    } else if records.byte_len() < segments.len() * LEAST_SEGMENT_BYTES {
        segments.concat().into()
    } else {
        Body::wrap_stream(stream::iter(segments.into_iter().map(Ok::<_, Infallible>)))
    }
}

impl Endpoint for Server {
    fn name(&self) -> String {
        self.address.to_string()
    }

    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let response = self.client.get_afresh(self.address.at("/ping")).await?;
            // These three mean that it has no ping, and its chunks will show its health.
            match response.status().as_u16() {
                200..=299 | 404 | 405 | 501 => Ok(()),
                _ => Err(self.client.refusal(response).await),
            }
        })
    }

    fn process(&self, request: Request) -> LocalBoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(self.exchange(request))
    }
}
