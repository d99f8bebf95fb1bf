//! Which servers there are, and how to speak to them.

use super::secret;
use crate::protocol::{Address, Header, Protocol};

#[derive(clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct ServerSettings {
    /// A server; they are numbered from 1 in the order given
    #[arg(long = "server", value_name = "URL", value_parser = secret::<Address>())]
    pub servers: Vec<Address>,

    /// A header for every request, as 'Name: value'
    #[arg(long = "header", value_name = "HEADER", value_parser = secret::<Header>())]
    pub headers: Vec<Header>,

    /// The bearer token to send; CHUNKRELAY_TOKEN keeps it out of the process list
    #[arg(long)]
    pub token: Option<String>,
}

impl ServerSettings {
    pub fn protocol(&self) -> Protocol {
        let token = self.token.clone().filter(|token| !token.is_empty());
        Protocol { headers: self.headers.clone(), token, ..Protocol::default() }
    }
}
