//! One HTTP exchange with one server: connections, credentials, limits and the wording of errors.

use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chunkrelay_actors::{Failure, FailureKind};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Request, Response, Url};

use super::address::Reach;
use super::classify::{classify, retry_after};
use super::{Address, Header, MOST_BODY_BYTES, Protocol, Rule};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that the server had already closed fails within a round trip.
const STALE_WITHIN: Duration = Duration::from_secs(1);

const MOST_ERROR_BYTES: usize = 64 << 10;
const MOST_QUOTED_CHARS: usize = 600;
/// A shorter header value is no secret, and hiding it would garble messages.
pub(super) const LEAST_SECRET_CHARS: usize = 6;

/// What the clients of one pool share.
pub(super) struct Clients {
    tls: rustls::ClientConfig,
}

impl Clients {
    pub fn new(addresses: &[Address], protocol: &Protocol) -> Result<Self, String> {
        let own_roots = protocol.ca_cert.as_deref().map(tls::certificates_in).transpose()?;
        // Reading the system's certificates takes longer than a small run does.
        let is_needed = addresses.iter().any(Address::uses_tls);
        Ok(Self { tls: tls::for_clients(is_needed.then(|| own_roots.unwrap_or_default()))? })
    }

    pub fn for_server(&self, address: &Address, protocol: &Protocol) -> Result<Client, String> {
        let headers = headers_for(address, protocol)?;
        let build = |idle_connections| {
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(self.tls.clone())
                .user_agent(concat!("chunkrelay/", env!("CARGO_PKG_VERSION")))
                .default_headers(headers.clone())
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(CONNECT_TIMEOUT)
                // A server that is too busy to read a request is not dead.
                .tcp_user_timeout(None)
                .pool_max_idle_per_host(idle_connections);
            let builder = match address.reach {
                // A proxy would choose the server for itself.
                Reach::Only(place) => builder.no_proxy().resolve(address.host(), place),
                _ if address.is_loopback() => builder.no_proxy(),
                _ => builder,
            };
            builder.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))
        };
        let values =
            headers.values().filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        let secrets =
            values.map(String::from).chain(address.secrets()).chain(protocol.dialect.secrets());
        Ok(Client {
            keeping: build(usize::MAX)?,
            fresh: build(0)?,
            kept: AtomicUsize::new(0),
            secrets: secrets.filter(|secret| secret.len() >= LEAST_SECRET_CHARS).collect(),
            rules: protocol.rules.clone(),
        })
    }
}

/// A server's own login outranks a header for all servers, which outranks the token.
pub(super) fn headers_for(address: &Address, protocol: &Protocol) -> Result<HeaderMap, String> {
    let authorization = |value: String| Header::new(AUTHORIZATION.as_str(), &value);
    let token = protocol.token.as_ref().map(|token| authorization(format!("Bearer {token}")));
    let login = address.login.as_ref().map(|(user, password)| match user.as_str() {
        "" => authorization(format!("Bearer {password}")),
        _ => {
            authorization(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
        }
    });
    let mut headers = HeaderMap::new();
    for header in token.into_iter().chain(protocol.headers.iter().cloned().map(Ok)).chain(login) {
        let Header { name, value } = header?;
        headers.insert(name, value);
    }
    Ok(headers)
}

pub(super) struct Client {
    keeping: reqwest::Client,
    fresh: reqwest::Client,
    /// About how many idle connections are kept. reqwest does not say when it reuses one.
    kept: AtomicUsize,
    secrets: Vec<String>,
    rules: Vec<Rule>,
}

impl Client {
    /// Sends a request on a kept connection, and again on a new one if that had gone stale.
    pub async fn send(&self, request: impl Fn() -> Request) -> Result<Response, Failure> {
        let may_reuse =
            self.kept.fetch_update(Relaxed, Relaxed, |kept| kept.checked_sub(1)).is_ok();
        let started = Instant::now();
        match self.keeping.execute(request()).await {
            Ok(response) => {
                self.kept.fetch_add(1, Relaxed);
                Ok(response)
            }
            Err(error) if may_reuse && !error.is_connect() && started.elapsed() < STALE_WITHIN => {
                // If it now refuses, it was not stale: it died, with this request in flight.
                self.fresh.execute(request()).await.map_err(|_| broken(&error))
            }
            Err(error) => Err(broken(&error)),
        }
    }

    /// For a request that cannot be sent twice.
    pub async fn send_once(&self, request: Request) -> Result<Response, Failure> {
        self.fresh.execute(request).await.map_err(|error| broken(&error))
    }

    /// A `GET` on a new connection, which shows whether the server accepts any.
    pub async fn get_afresh(&self, url: Url) -> Result<Response, Failure> {
        self.send_once(Request::new(reqwest::Method::GET, url)).await
    }

    /// Classifies a reply that is not a success, and quotes it.
    pub async fn refusal(&self, mut response: Response) -> Failure {
        let mut body = Vec::new();
        while body.len() < MOST_ERROR_BYTES
            && let Ok(Some(frame)) = response.chunk().await
        {
            body.extend_from_slice(&frame);
        }
        let status = response.status();
        let body = String::from_utf8_lossy(&body);
        let mut kind = classify(status.as_u16(), &body, &self.rules);
        if let FailureKind::Busy { retry_after: pause } = &mut kind {
            *pause = retry_after(response.headers());
        }
        let words = match self.quote(&body) {
            words if words.is_empty() => status.canonical_reason().unwrap_or_default().to_owned(),
            words => words,
        };
        Failure::new(kind, format!("HTTP {}: {words}", status.as_u16()))
    }

    /// Classifies an error that the server reported inside a successful reply.
    pub fn reported(&self, what: &str, words: &str) -> Failure {
        Failure::new(classify(0, words, &self.rules), format!("{what}: {}", self.quote(words)))
    }

    /// The server's words on one short line, without our secrets or its control characters.
    pub fn quote(&self, words: &str) -> String {
        on_one_short_line(&self.hide_secrets(words.to_owned()))
    }

    pub fn hide_secrets(&self, words: String) -> String {
        self.secrets.iter().fold(words, |words, secret| words.replace(secret, "***"))
    }
}

/// Secrets must be hidden first, since one that is cut in two is no longer found.
pub(super) fn on_one_short_line(words: &str) -> String {
    let pieces = words.split(|c: char| c.is_whitespace() || c.is_control());
    let line = pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join(" ");
    let excess = line.chars().count().saturating_sub(MOST_QUOTED_CHARS);
    if excess == 0 {
        return line;
    }
    // A traceback has its cause at the end, and most other errors at the start.
    let head: String = line.chars().take(MOST_QUOTED_CHARS / 2).collect();
    let tail: String = line.chars().skip(MOST_QUOTED_CHARS / 2 + excess).collect();
    format!("{head} [...] {tail}")
}

/// The whole body. Copying it lets hyper reuse one read buffer, which is both quicker and smaller
/// than keeping its frames, each of which holds on to a buffer of its own.
pub(super) async fn read_body(mut response: Response) -> Result<Vec<u8>, Failure> {
    let announced = response.content_length().unwrap_or(0).min(MOST_BODY_BYTES as u64);
    let mut body = Vec::with_capacity(announced as usize);
    while let Some(frame) = response.chunk().await.map_err(|error| broken(&error))? {
        if body.len() + frame.len() > MOST_BODY_BYTES {
            let message = format!("the reply is over the limit of {} MiB", MOST_BODY_BYTES >> 20);
            return Err(Failure::new(FailureKind::Memory, message));
        }
        body.extend_from_slice(&frame);
    }
    Ok(body)
}

fn causes<'a>(error: &'a reqwest::Error) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `source` on an I/O error skips the error that it wraps.
    std::iter::successors(error.source(), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &dyn Error),
        None => cause.source(),
    })
}

/// The outer layers only repeat the URL, which may hold a key.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

fn broken(error: &reqwest::Error) -> Failure {
    let cause = root_cause(error);
    if !error.is_connect() {
        Failure::new(FailureKind::Broken, format!("the connection broke: {cause}"))
    } else if causes(error).any(|cause| cause.is::<rustls::Error>()) {
        Failure::new(FailureKind::Misconfigured, format!("TLS failed: {}", tls::explained(&cause)))
    } else {
        Failure::new(FailureKind::Unreachable, format!("cannot connect: {cause}"))
    }
}
