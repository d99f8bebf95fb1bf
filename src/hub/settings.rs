//! A hub's settings, as they are written.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chunkrelay_actors::PoolConfig;
use serde::Deserialize;

use super::error::{HubError, Result};
use crate::protocol::dialect::Dialect;
use crate::protocol::{Address, Header, Protocol};
use crate::units::{Size, Time};
use crate::{consolidate, toml, tracking};

/// The tables of a settings file that are a hub's.
pub const TABLES: [&str; 6] =
    ["hub", "transform", "distribute", "child", "consolidate", "tracking"];

/// What a [`Hub`](super::Hub) does, in the same TOML that `chunkrelay serve` reads.
#[derive(Clone, Deserialize)]
pub struct HubSettings {
    #[serde(default)]
    pub(crate) hub: General,
    pub(super) transform: Option<Servers>,
    #[serde(default)]
    pub(super) distribute: Distribute,
    #[serde(default, rename = "child")]
    pub(super) children: Vec<ChildSettings>,
    pub(super) consolidate: Option<consolidate::Settings>,
    #[serde(default)]
    pub(crate) tracking: tracking::Settings,
    /// Where its API is served, which names it in its events.
    #[serde(skip)]
    pub(crate) address: Option<std::net::SocketAddr>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct General {
    // `serve` reads those that start with `_` with its flags. They are here only to be allowed.
    #[serde(rename = "listen")]
    _listen: Option<String>,
    #[serde(rename = "no_auth")]
    _no_auth: bool,
    #[serde(rename = "tls_cert")]
    _tls_cert: Option<PathBuf>,
    #[serde(rename = "tls_key")]
    _tls_key: Option<PathBuf>,
    ca_cert: Option<PathBuf>,
    pub token: Option<String>,
    pub(super) data_dir: PathBuf,
    pub(super) reference: String,
    pub(super) polling: bool,
    pub(super) poll_children: bool,
    pub(super) queue_limit: Size,
    pub(super) history: Time,
}

impl Default for General {
    fn default() -> Self {
        Self {
            _listen: None,
            token: None,
            _no_auth: false,
            _tls_cert: None,
            _tls_key: None,
            ca_cert: None,
            data_dir: "hub-data".into(),
            reference: "id".into(),
            polling: true,
            poll_children: false,
            queue_limit: Size(64 << 30),
            history: Time(Duration::from_secs(7 * 24 * 3600)),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Distribute {
    pub mode: Mode,
    pub fields: Vec<String>,
    pub salt: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Mode {
    #[default]
    Mirror,
    #[serde(alias = "round_robin")]
    RoundRobin,
    Hash,
    Value,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    #[default]
    Http,
    Meilisearch,
    #[serde(alias = "elasticsearch")]
    OpenSearch,
    File,
}

/// Declares a table that has the keys of a pool of servers, and others. serde cannot both flatten a
/// table and refuse unknown keys with a list of the known ones.
macro_rules! with_pool_keys {
    ($name:ident { $($other:tt)* }) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct $name {
            $($other)*
            servers: Vec<Secret<Address>>,
            headers: Vec<Secret<Header>>,
            #[serde(alias = "api_key")]
            token: Option<String>,
            #[serde(alias = "api_key_env")]
            token_env: Option<String>,
            chunk_records: Option<NonZeroUsize>,
            concurrency: Option<NonZeroUsize>,
            timeout: Option<Time>,
        }
    };
}

with_pool_keys!(Servers {});
with_pool_keys!(ChildSettings {
    pub name: String,
    pub kind: Kind,
    pub index: Option<String>,
    pub path: Option<PathBuf>,
    pub values: Vec<String>,
    pub default: bool,
});

/// A value that errors do not repeat.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String", bound = "T: std::str::FromStr<Err = String>")]
struct Secret<T>(T);

impl<T: std::str::FromStr<Err = String>> TryFrom<String> for Secret<T> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

impl ChildSettings {
    pub fn pool(&self) -> Servers {
        let Self {
            servers, headers, token, token_env, chunk_records, concurrency, timeout, ..
        } = self.clone();
        Servers { servers, headers, token, token_env, chunk_records, concurrency, timeout }
    }
}

impl Servers {
    pub fn addresses(&self) -> Vec<Address> {
        self.servers.iter().map(|address| address.0.clone()).collect()
    }

    /// `shared_token` is sent if these servers have no token or headers of their own.
    pub fn protocol(
        &self,
        dialect: Arc<dyn Dialect>,
        hub: &General,
        shared_token: Option<&str>,
    ) -> Result<Protocol, String> {
        if self.servers.is_empty() {
            return Err("it needs `servers`, a list of URLs".into());
        }
        let token = match (&self.token_env, &self.token) {
            (Some(name), _) => Some(token_in_variable(name)?),
            (None, Some(token)) => Some(token.clone()),
            (None, None) if self.headers.is_empty() => shared_token.map(String::from),
            (None, None) => None,
        };
        Ok(Protocol {
            dialect,
            token: token.filter(|token| !token.is_empty()),
            headers: self.headers.iter().map(|header| header.0.clone()).collect(),
            ca_cert: hub.ca_cert.clone(),
            ..Protocol::default()
        })
    }

    pub fn config(&self) -> PoolConfig {
        let mut config = PoolConfig::default();
        config.chunk_records = self.chunk_records;
        config.concurrency = self.concurrency;
        config.timeout = self.timeout.map_or(config.timeout, |time| time.0);
        config.never_stops = true;
        config
    }

    pub fn has_timeout(&self) -> bool {
        self.timeout.is_some()
    }
}

fn token_in_variable(name: &str) -> Result<String, String> {
    let token = std::env::var(name).ok().filter(|token| !token.is_empty());
    token.ok_or_else(|| format!("`token_env` names the variable {name}, which is not set"))
}

impl HubSettings {
    /// Reads settings from TOML text.
    ///
    /// # Errors
    /// [`HubError::Settings`], naming the key at fault.
    pub fn from_toml(text: &str) -> Result<Self> {
        let table = toml::parse(text, "the hub's settings").map_err(HubError::Settings)?;
        if let Some(key) = table.keys().find(|key| !TABLES.contains(&key.as_str())) {
            return Err(HubError::Settings(format!(
                "`{key}` is not one of a hub's tables, {}",
                TABLES.join(", ")
            )));
        }
        toml::typed(table, "the hub's settings").map_err(HubError::Settings)
    }

    /// Reads the hub's tables from a file, which may hold the flags of any command too.
    pub(crate) fn from_file(path: &Path) -> Result<Self, String> {
        let mut table = toml::read(path)?;
        table.retain(|key, value| toml::is_table(value) && TABLES.contains(&key.as_str()));
        toml::typed(table, &path.display().to_string())
    }

    /// Keeps the hub's data in this folder, whatever the text says.
    #[must_use]
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.hub.data_dir = folder.into();
        self
    }
}
