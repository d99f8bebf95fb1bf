//! Where a server listens, and for whom.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;

use super::Guard;
use crate::tls;

/// By default that is a free loopback port.
#[derive(Default)]
pub struct Door {
    pub address: Option<SocketAddr>,
    pub listener: Option<TcpListener>,
    pub token: Option<String>,
    pub no_auth: bool,
    /// The files of the certificate chain and of its key.
    pub tls: Option<[PathBuf; 2]>,
}

/// A door whose settings have been checked, and whose address is bound.
pub struct OpenDoor {
    pub address: SocketAddr,
    pub guard: Guard,
    pub(super) listener: TcpListener,
    pub(super) tls: Option<rustls::ServerConfig>,
}

impl Door {
    pub fn open(self) -> io::Result<OpenDoor> {
        let address = match &self.listener {
            Some(listener) => listener.local_addr()?,
            None => self.address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
        };
        let guard = Guard::new(address, self.token, self.no_auth)?;
        let tls = self.tls.map(|[chain, key]| tls::for_a_server(&chain, &key)).transpose();
        let tls = tls.map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        let listener =
            self.listener.map_or_else(|| TcpListener::bind(address), Ok).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
            })?;
        Ok(OpenDoor { address: listener.local_addr()?, guard, listener, tls })
    }
}
