//! How a chunk travels: HTTP requests out, classified replies back. It never retries a failure or
//! chooses a server; the pool does.

mod address;
mod classify;
mod client;
mod framing;
mod header;
mod job;
mod server;

use std::sync::Arc;

use chunkrelay_actors::Endpoint;

pub use address::{Address, names_loopback};
pub use classify::Rule;
pub use framing::Framing;
pub use header::Header;

/// The largest chunk that a worker takes, and the largest reply that is read.
pub const MOST_BODY_BYTES: usize = 512 << 20;

/// What all of a pool's servers have in common.
#[derive(Clone, Default)]
pub struct Protocol {
    pub framing: Framing,
    pub headers: Vec<Header>,
    pub token: Option<String>,
    pub rules: Vec<Rule>,
}

impl Protocol {
    /// An endpoint for each address. No connection is made yet.
    pub fn endpoints(self, addresses: &[Address]) -> Result<Vec<Arc<dyn Endpoint>>, String> {
        let clients = client::Clients::new(addresses)?;
        let protocol = Arc::new(self);
        let endpoint = |address: &Address| -> Result<Arc<dyn Endpoint>, String> {
            let client = clients.for_server(address, &protocol)?;
            Ok(Arc::new(server::Server::new(address.clone(), client, protocol.clone())))
        };
        addresses.iter().map(endpoint).collect()
    }
}
