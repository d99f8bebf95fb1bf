//! The servers that some addresses stand for. A `dns+` address stands for all that its name has,
//! and is looked up again while the pool runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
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

struct Directory {
    clients: Clients,
    protocol: Arc<Protocol>,
    entries: Vec<Entry>,
}

struct Entry {
    address: Address,
    /// From the last look-up that found any. With none, the name itself is the one server, so that
    /// a pool waits for it as it does for any that is down.
    places: Vec<SocketAddr>,
    /// A server that comes back is the same endpoint, and so keeps its number.
    made: BTreeMap<Option<SocketAddr>, Arc<dyn Endpoint>>,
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
        let entry = |address: &Address| Entry {
            address: address.clone(),
            places: Vec::new(),
            made: BTreeMap::new(),
        };
        Ok(Self {
            clients: Clients::new(addresses, &protocol)?,
            protocol: Arc::new(protocol),
            entries: addresses.iter().map(entry).collect(),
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
        for Entry { address, places, made } in &mut self.entries {
            if address.names_a_fleet()
                && let Ok(found) = look_up(address)
                && !found.is_empty()
            {
                *places = one_for_each_server(found);
            }
            for place in places.iter().copied().map(Some).chain(places.is_empty().then_some(None)) {
                let endpoint = match made.entry(place) {
                    Occupied(known) => known.into_mut(),
                    Vacant(new) => {
                        let address = address.reached(place.map_or(Reach::ByName, Reach::Only));
                        let client = self.clients.for_server(&address, &self.protocol)?;
                        new.insert(Arc::new(Server::new(address, client, self.protocol.clone())))
                    }
                };
                endpoints.push(endpoint.clone());
            }
        }
        Ok(endpoints)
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
