//! How a chunk travels: HTTP requests out, classified replies back. It never retries a failure or
//! chooses a server; the pool does.

mod address;
mod classify;
mod client;
pub mod dialect;
mod fleet;
mod header;
pub mod index;
mod job;
mod remote;
mod server;
mod status;
mod usage;
mod vote;

use std::path::PathBuf;
use std::sync::Arc;

use chunkrelay_actors::Records;

pub use address::{Address, names_loopback};
pub use classify::Rule;
use dialect::Dialect;
pub use fleet::Fleet;
pub use header::Header;
pub use job::poll_pause;
pub use remote::{Remote, RemoteCall};
pub use status::JobStatus;
pub use usage::{Meter, Usage};
pub use vote::VectorLength;

/// The largest chunk that a worker takes, and the largest reply that is read.
pub const MOST_BODY_BYTES: usize = 512 << 20;

/// Carries a batch tag, percent-encoded, from a hub to its children.
pub const BATCH_HEADER: &str = "chunkrelay-batch";

/// What all of a pool's servers have in common.
#[derive(Clone)]
pub struct Protocol {
    pub dialect: Arc<dyn Dialect>,
    pub headers: Vec<Header>,
    /// Sent as a bearer token.
    pub token: Option<String>,
    /// Authorities to trust, beside the system's.
    pub ca_cert: Option<PathBuf>,
    pub rules: Vec<Rule>,
    pub meter: Arc<Meter>,
    pub vector_length: Arc<VectorLength>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self {
            dialect: Arc::new(dialect::Native::default()),
            headers: Vec::new(),
            token: None,
            ca_cert: None,
            rules: Vec::new(),
            meter: Arc::default(),
            vector_length: Arc::default(),
        }
    }
}

impl Protocol {
    /// The request for `records`, as text with no secret in it.
    pub fn describe(&self, address: &Address, records: &Records) -> Result<String, String> {
        let call = self.dialect.build(address, records)?;
        let mut text = format!("{} {}\n", call.method, call.url);
        let shared = client::headers_for(address, self)?;
        for (name, value) in call.headers.iter().filter(|(name, _)| !shared.contains_key(*name)) {
            text += &format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes()));
        }
        let secrets = address.secrets().chain(self.dialect.secrets());
        for secret in secrets.filter(|secret| secret.len() >= client::LEAST_SECRET_CHARS) {
            text = text.replace(&secret, "***");
        }
        for name in shared.keys() {
            text += &format!("{name}: ***\n");
        }
        Ok(format!("{text}\n{}\n", String::from_utf8_lossy(&call.body.concat()).trim_end()))
    }
}
