//! How a server of this program is protected.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::serving::Door;

#[derive(clap::Args)]
pub struct DoorSettings {
    /// Serve anyone who can reach the address, with no token
    #[arg(long)]
    no_auth: bool,

    /// Serve HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert [default: in the same file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl DoorSettings {
    pub fn door(&self, address: SocketAddr, token: Option<String>) -> Result<Door, String> {
        let tls = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (None, Some(_)) => return Err("--tls-key needs --tls-cert".into()),
            (chain, key) => chain.map(|chain| [chain.clone(), key.unwrap_or(chain)]),
        };
        Ok(Door { address: Some(address), listener: None, token, no_auth: self.no_auth, tls })
    }
}
