//! Which servers there are, and how to speak to them.

use std::path::PathBuf;

use super::secret;
use crate::protocol::{Address, Header, Protocol};

#[derive(clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct ServerSettings {
    /// A server; they are numbered from 1 in the order given. dns+http://NAME:PORT is all that NAME has
    #[arg(long = "server", value_name = "URL", value_parser = secret::<Address>())]
    pub servers: Vec<Address>,

    /// A header for every request, as 'Name: value'
    #[arg(long = "header", value_name = "HEADER", value_parser = secret::<Header>())]
    pub headers: Vec<Header>,

    #[command(flatten)]
    pub trust: TrustSettings,
}

/// What a client proves, and whom it believes.
#[derive(clap::Args)]
pub struct TrustSettings {
    /// The bearer token to send; CHUNKRELAY_TOKEN keeps it out of the process list
    #[arg(long)]
    pub token: Option<String>,

    /// Trust the certificate authorities in this PEM file, beside the system's
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl ServerSettings {
    pub fn protocol(&self) -> Protocol {
        Protocol { headers: self.headers.clone(), ..self.trust.protocol() }
    }
}

impl TrustSettings {
    pub fn protocol(&self) -> Protocol {
        let token = self.token.clone().filter(|token| !token.is_empty());
        Protocol { token, ca_cert: self.ca_cert.clone(), ..Protocol::default() }
    }
}
