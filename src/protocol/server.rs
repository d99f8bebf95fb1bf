//! One HTTP server, as the pool sees it.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use chunkrelay_actors::{Endpoint, Failure, FailureKind, Records, Reply, Request};
use futures_util::future::LocalBoxFuture;
use futures_util::stream;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_LENGTH, HeaderValue};
use reqwest::{Body, StatusCode};
use tokio::sync::Semaphore;

use super::client::{Client, read_body};
use super::dialect::{Call, Dialect, Wrong};
use super::{Address, BATCH_HEADER, Protocol, job};
use crate::machine::cores;

/// Pieces smaller than this are cheaper to join than to write one by one.
const LEAST_SEGMENT_BYTES: usize = 16 << 10;

pub(super) struct Server {
    address: Arc<Address>,
    client: Client,
    protocol: Arc<Protocol>,
    /// Its place in the vote on the length of vectors.
    voter: usize,
}

impl Server {
    pub fn new(address: Address, client: Client, protocol: Arc<Protocol>) -> Self {
        Self {
            address: Arc::new(address),
            client,
            voter: protocol.vector_length.add_voter(),
            protocol,
        }
    }

    /// Keeps parsing off the pool's thread.
    async fn translate<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Dialect) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        if self.protocol.dialect.only_moves_bytes() {
            return Ok(work(self.protocol.dialect.as_ref()));
        }
        // A thread for every chunk in flight would be no quicker, and each keeps memory of its own.
        static CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));
        let _core = CORES.acquire().await;
        let dialect = self.protocol.dialect.clone();
        let done = tokio::task::spawn_blocking(move || work(dialect.as_ref())).await;
        done.map_err(|error| Failure::new(FailureKind::Fault, error.to_string()))
    }

    fn http_request(&self, call: &Call, key: &str, tag: Option<&str>) -> reqwest::Request {
        let mut request = reqwest::Request::new(call.method.clone(), call.url.clone());
        let headers = request.headers_mut();
        headers.clone_from(&call.headers);
        // The client adds the user's headers, where the request has none of that name.
        for header in &self.protocol.headers {
            headers.remove(&header.name);
        }
        if let Ok(key) = HeaderValue::from_str(key) {
            headers.insert("idempotency-key", key);
        }
        if let Some(tag) = tag
            && let Ok(tag) = utf8_percent_encode(tag, NON_ALPHANUMERIC).to_string().parse()
        {
            headers.insert(BATCH_HEADER, tag);
        }
        if !call.body.is_empty() {
            // Many small servers cannot read a chunked body.
            headers.insert(CONTENT_LENGTH, length_of(&call.body).into());
            *request.body_mut() = Some(body_of(&call.body));
        }
        request
    }

    async fn call_for(&self, records: Records) -> Result<Call, Failure> {
        let address = self.address.clone();
        let call = self.translate(move |dialect| dialect.build(&address, &records)).await?;
        call.map_err(|why| Failure::new(FailureKind::BadData, self.client.quote(&why)))
    }

    async fn exchange(&self, Request { key, records, tag, .. }: Request) -> Result<Reply, Failure> {
        let ballot = self.protocol.vector_length.ballot(self.voter);
        let call = self.call_for(records.clone()).await?;
        let mut response =
            self.client.send(|| self.http_request(&call, &key, tag.as_deref())).await?;
        if response.status() == StatusCode::ACCEPTED {
            if let Some(index) = self.protocol.dialect.as_index() {
                let location = job::location_of(&response).ok();
                let receipt = index.accepted(&self.address, location, &read_body(response).await?);
                let answer = receipt.and_then(|receipt| receipt.answer(records.len()));
                return answer.map(|answer| answer.reply).map_err(|wrong| self.failure(wrong));
            }
            response = job::result_of(&self.client, response).await?;
        }
        if !self.protocol.dialect.is_success(response.status(), &records) {
            return Err(self.client.refusal(response).await);
        }
        let body = read_body(response).await?;
        let answer = self.translate(move |dialect| dialect.read(&records, body)).await?;
        let answer = answer.map_err(|wrong| self.failure(wrong))?;
        self.protocol.meter.add(answer.usage);
        if let Some(length) = answer.vector_length {
            ballot.cast(length).await?;
        }
        Ok(answer.reply)
    }

    fn failure(&self, Wrong { kind, what, text }: Wrong) -> Failure {
        let what = self.client.quote(&what);
        let quote = self.client.quote(&String::from_utf8_lossy(&text));
        Failure::new(kind, if quote.is_empty() { what } else { format!("{what}: {quote}") })
    }
}

fn length_of(segments: &[Bytes]) -> usize {
    segments.iter().map(Bytes::len).sum()
}

fn body_of(segments: &[Bytes]) -> Body {
    if let [only] = segments {
        only.clone().into()
    } else if length_of(segments) < segments.len() * LEAST_SEGMENT_BYTES {
        segments.concat().into()
    } else {
        Body::wrap_stream(stream::iter(Vec::from(segments).into_iter().map(Ok::<_, Infallible>)))
    }
}

impl Endpoint for Server {
    fn name(&self) -> String {
        self.address.to_string()
    }

    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let dialect = &self.protocol.dialect;
            let response = self.client.get_afresh(dialect.ping_url(&self.address)).await?;
            if response.status().is_success() || dialect.has_no_ping(response.status()) {
                return Ok(());
            }
            Err(self.client.refusal(response).await)
        })
    }

    fn process(&self, request: Request) -> LocalBoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(self.exchange(request))
    }
}
