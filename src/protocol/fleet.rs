//! The servers that some addresses stand for. A `dns+` address stands for all that its name has,
//! and is looked up again while the pool runs.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use chunkrelay_actors::{Endpoint, Pool, PoolConfig, Roster};

use super::address::Reach;
use super::client::Clients;
use super::server::Server;
use super::{Address, Protocol};

const LOOK_UP_EVERY: Duration = Duration::from_secs(2);

type Endpoints = Vec<Arc<dyn Endpoint>>;
type LookUp<'a> = &'a dyn Fn(&Address) -> io::Result<Vec<SocketAddr>>;

pub struct Fleet {
    /// As they are now. No connection has been made to them.
    pub endpoints: Endpoints,
    directory: Option<Directory>,
}

/// Turns addresses into endpoints, as often as it is asked.
struct Directory {
    clients: Clients,
    protocol: Arc<Protocol>,
    entries: Vec<Entry>,
}

struct Entry {
    address: Address,
    /// From the last look-up that found any. With none, the name itself is the one server, so that
    /// a pool waits for it as it does for any that is down.
    reaches: Vec<Reach>,
    /// A server that comes back is the same endpoint, and so keeps its number.
    made: HashMap<Reach, Arc<dyn Endpoint>>,
}

impl Fleet {
    pub fn new(protocol: Protocol, addresses: &[Address]) -> Result<Self, String> {
        let mut directory = Directory::new(protocol, addresses)?;
        let endpoints = directory.endpoints(&Address::look_up)?;
        let may_change = addresses.iter().any(Address::names_a_fleet);
        Ok(Self { endpoints, directory: may_change.then_some(directory) })
    }

    pub fn fixed(endpoints: Endpoints) -> Self {
        Self { endpoints, directory: None }
    }

    pub fn start(self, config: PoolConfig) -> io::Result<Pool> {
        let pool = Pool::start(self.endpoints, config)?;
        if let Some(directory) = self.directory {
            let roster = pool.roster();
            // Never joined, since a look-up cannot be interrupted.
            thread::Builder::new()
                .name("chunkrelay-dns".into())
                .spawn(move || directory.follow(&roster))?;
        }
        Ok(pool)
    }
}

impl Directory {
    fn new(protocol: Protocol, addresses: &[Address]) -> Result<Self, String> {
        Ok(Self {
            clients: Clients::new(addresses, &protocol)?,
            protocol: Arc::new(protocol),
            entries: addresses.iter().map(Entry::new).collect(),
        })
    }

    fn follow(mut self, roster: &Roster) {
        loop {
            thread::sleep(LOOK_UP_EVERY);
            if !roster.is_in_use() {
                return;
            }
            match self.endpoints(&Address::look_up) {
                Ok(endpoints) => roster.set(endpoints),
                Err(error) => tracing::warn!("the list of servers stays as it is: {error}"),
            }
        }
    }

    fn endpoints(&mut self, look_up: LookUp<'_>) -> Result<Endpoints, String> {
        let mut endpoints = Vec::new();
        for entry in &mut self.entries {
            entry.refresh(look_up);
            for &reach in &entry.reaches {
                if !entry.made.contains_key(&reach) {
                    let address = entry.address.reached(reach);
                    let client = self.clients.for_server(&address, &self.protocol)?;
                    let server = Server::new(address, client, self.protocol.clone());
                    entry.made.insert(reach, Arc::new(server));
                }
                endpoints.push(entry.made[&reach].clone());
            }
        }
        Ok(endpoints)
    }
}

impl Entry {
    fn new(address: &Address) -> Self {
        Self { address: address.clone(), reaches: vec![Reach::ByName], made: HashMap::new() }
    }

    fn refresh(&mut self, look_up: LookUp<'_>) {
        if self.address.names_a_fleet()
            && let Ok(found) = look_up(&self.address)
            && !found.is_empty()
        {
            self.reaches = one_for_each_server(found).into_iter().map(Reach::Only).collect();
        }
    }
}

/// On a network with both kinds of address, each server has one of each.
fn one_for_each_server(mut places: Vec<SocketAddr>) -> Vec<SocketAddr> {
    if places.iter().any(SocketAddr::is_ipv4) {
        places.retain(SocketAddr::is_ipv4);
    }
    places.sort_unstable();
    places.dedup();
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stands_for_the_addresses_that_it_last_had() {
        let addresses = ["http://one", "dns+http://many:80/work"].map(|url| url.parse().unwrap());
        let mut directory = Directory::new(Protocol::default(), &addresses).unwrap();
        let mut when = |found: &[&str]| {
            let places: Vec<SocketAddr> =
                found.iter().map(|place| place.parse().unwrap()).collect();
            let answer = |_: &Address| Some(places.clone()).filter(|places| !places.is_empty());
            directory.endpoints(&|name| answer(name).ok_or(io::ErrorKind::NotFound.into())).unwrap()
        };
        let names =
            |all: &Endpoints| all.iter().map(|each| each.name()).collect::<Vec<_>>().join(" ");

        assert_eq!(names(&when(&[])), "http://one http://many/work");
        let both = when(&["127.0.0.3:80", "[::1]:80", "127.0.0.2:80", "127.0.0.3:80"]);
        assert_eq!(names(&both), "http://one http://127.0.0.2:80/work http://127.0.0.3:80/work");
        assert_eq!(names(&when(&[])), names(&both));
        assert_eq!(names(&when(&["[::1]:80"])), "http://one http://[::1]:80/work");
        assert!(Arc::ptr_eq(&when(&["127.0.0.3:80"])[1], &both[2]));
    }
}
