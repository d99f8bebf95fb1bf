//! Single calls to one server's own API, for commands that talk to a hub.

use chunkrelay_actors::Failure;
use reqwest::header::HeaderMap;
use reqwest::{Body, Method, Request, StatusCode};

use super::client::{Client, Clients, read_body};
use super::{Address, Protocol};

pub struct Remote {
    pub address: Address,
    client: Client,
}

pub struct RemoteCall {
    pub method: Method,
    /// The segments below `/v1`, not yet escaped.
    pub path: Vec<String>,
    pub query: Vec<(&'static str, String)>,
    pub headers: HeaderMap,
    pub body: Option<Body>,
}

impl Remote {
    pub fn new(address: &Address, protocol: &Protocol) -> Result<Self, String> {
        let client =
            Clients::new(std::slice::from_ref(address), protocol)?.for_server(address, protocol)?;
        Ok(Self { address: address.clone(), client })
    }

    /// The server's address may be its root, or end in `/v1/jobs`, as in a parent hub's settings.
    pub async fn call(&self, call: RemoteCall) -> Result<(StatusCode, Vec<u8>), Failure> {
        let RemoteCall { method, path, query, headers, body } = call;
        let mut url = self.address.api_root("/jobs", "/v1");
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = Request::new(method, url);
        *request.headers_mut() = headers;
        *request.body_mut() = body;
        let response = self.client.send_once(request).await?;
        Ok((response.status(), read_body(response).await?))
    }

    pub fn quote(&self, words: &[u8]) -> String {
        self.client.quote(&String::from_utf8_lossy(words))
    }
}
