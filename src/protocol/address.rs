//! A server's URL, with its credentials kept apart so that they are never printed.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use reqwest::Url;

#[derive(Clone)]
pub struct Address {
    url: Url,
    /// The user name and password that the URL came with.
    pub(super) login: Option<(String, String)>,
    pub(super) reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    /// One server, wherever its name leads.
    ByName,
    /// A server at each address that the name has.
    EveryAddress,
    /// One of those. The name is still what requests and certificates go by.
    Only(SocketAddr),
}

impl Address {
    /// The URL's own path if it has one, and otherwise `default`.
    pub(super) fn url_or(&self, default: &str) -> Url {
        let mut url = self.url.clone();
        if url.path() == "/" {
            url.set_path(default);
        }
        url
    }

    /// The same server at another path.
    pub(super) fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }

    /// `path` under the root of an API, whether the URL is that root or ends in `/v1` or `endpoint`.
    pub(super) fn api_root(&self, endpoint: &str, path: &str) -> Url {
        self.at(&format!("{}{path}", self.path_before(endpoint).trim_end_matches("/v1")))
    }

    /// A bare URL gets `/v1`. Any other is a base URL as OpenAI's own clients take it.
    pub(super) fn openai(&self, endpoint: &str) -> Url {
        let base = if self.url.path() == "/" { "/v1" } else { self.path_before(endpoint) };
        self.at(&format!("{base}{endpoint}"))
    }

    fn path_before(&self, endpoint: &str) -> &str {
        self.url.path().trim_end_matches('/').trim_end_matches(endpoint)
    }

    /// `path` after the URL's own, and `query` after its own query. Both are already escaped.
    pub(super) fn below(&self, path: &str, query: Vec<String>) -> Url {
        let mut url = self.url.clone();
        if !path.is_empty() {
            let own = self.url.path().trim_end_matches('/');
            url.set_path(&format!("{own}/{}", path.strip_prefix('/').unwrap_or(path)));
        }
        let pairs: Vec<_> = self.url.query().map(String::from).into_iter().chain(query).collect();
        let query = pairs.join("&");
        url.set_query(if query.is_empty() { None } else { Some(&query) });
        url
    }

    /// The password and the query's values, as a server might quote them back.
    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        let pairs = self.url.query().unwrap_or_default().split('&');
        let as_sent = pairs.filter_map(|pair| pair.split('=').next_back()).map(String::from);
        let decoded = self.url.query_pairs().map(|(_, value)| value.into_owned());
        let password = self.login.as_ref().map(|(_, password)| password.clone());
        as_sent.chain(decoded).chain(password)
    }

    /// Whether it is a `dns+` URL.
    pub fn names_a_fleet(&self) -> bool {
        self.reach == Reach::EveryAddress
    }

    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub(super) fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        self.url.socket_addrs(|| None)
    }

    pub(super) fn reached(&self, reach: Reach) -> Self {
        Self { reach, ..self.clone() }
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.url.host_str().is_some_and(names_loopback)
    }
}

/// Whether a host, as it is written in a URL, can only be this machine.
pub fn names_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, reach) = match text.trim().strip_prefix("dns+") {
            Some(url) => (url, Reach::EveryAddress),
            None => (text.trim(), Reach::ByName),
        };
        let parsed =
            if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
        let example = "write a server as http://HOST:PORT";
        let mut url: Url = parsed.map_err(|error| format!("{error}; {example}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("only http and https are spoken; {example}"));
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some())
            .then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
        // These fail only for schemes that have no host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        Ok(Self { url, login, reach })
    }
}

/// Leaves out the query too, where keys are often put.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.url.path() == "/" { "" } else { self.url.path() };
        match self.reach {
            Reach::Only(place) => write!(formatter, "{}://{place}{path}", self.url.scheme()),
            _ => write!(formatter, "{}{path}", self.url.origin().ascii_serialization()),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
