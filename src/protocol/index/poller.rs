//! Asks a child, once, how one of its jobs is doing. Any of its servers may answer.

use std::sync::Arc;
use std::time::Duration;

use chunkrelay_actors::{Failure, FailureKind};
use reqwest::{Method, Request, StatusCode};
use serde::Deserialize;

use super::{Blame, Index, Progress, Ticket};
use crate::protocol::client::{Client, Clients, on_one_short_line, read_body};
use crate::protocol::{Address, JobStatus, Protocol};

const POLL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Poller {
    index: Arc<dyn Index>,
    servers: Vec<Server>,
}

struct Server {
    address: Address,
    client: Client,
}

/// A page of a hub's `/rejects`.
#[derive(Deserialize)]
struct Rejects {
    rejects: Vec<Reject>,
    next: Option<u64>,
}

#[derive(Deserialize)]
struct Reject {
    reference: Option<String>,
    error: String,
}

impl Poller {
    pub fn new(
        index: Arc<dyn Index>,
        protocol: &Protocol,
        addresses: &[Address],
    ) -> Result<Self, String> {
        let clients = Clients::new(addresses, protocol)?;
        let mut servers = Vec::new();
        for address in addresses {
            let client = clients.for_server(address, protocol)?;
            servers.push(Server { address: address.clone(), client });
        }
        Ok(Self { index, servers })
    }

    /// The server that accepted the job is asked first.
    pub async fn progress(&self, ticket: &Ticket) -> Result<Progress, Failure> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        servers.sort_by_key(|server| {
            server.address.at("").origin().ascii_serialization() != ticket.origin
        });
        let mut failure =
            Failure::new(FailureKind::TimedOut, format!("no answer within {POLL_TIMEOUT:?}"));
        for server in servers {
            match tokio::time::timeout(POLL_TIMEOUT, self.ask(server, ticket)).await {
                Ok(Ok(progress)) => return Ok(progress),
                Ok(Err(latest)) => failure = latest,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// The child's words on one short line, without the secrets of any of its servers.
    pub fn quote(&self, words: String) -> String {
        let clients = self.servers.iter().map(|server| &server.client);
        on_one_short_line(&clients.fold(words, |words, client| client.hide_secrets(words)))
    }

    async fn ask(&self, server: &Server, ticket: &Ticket) -> Result<Progress, Failure> {
        let Some(body) = server.get(&ticket.path).await? else { return Ok(Progress::forgotten()) };
        let mut progress = self.index.progress(ticket, &body).map_err(|why| {
            server.client.reported("the job's status cannot be read", &why.to_string())
        })?;
        progress.error = server.client.quote(&progress.error);
        let may_list_rejects = self.index.habits().is_a_hub()
            && matches!(progress.status, JobStatus::Failed | JobStatus::Mixed);
        // What a cancel has dropped is not listed.
        if may_list_rejects && !was_cancelled(&body) {
            progress.blame = server.rejects_of(ticket).await?;
        }
        Ok(progress)
    }
}

fn was_cancelled(job: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(job).is_ok_and(|job| job["cancelled"] == true)
}

impl Server {
    /// Reads a hub's list of a job's rejects. If that is not complete, all are blamed.
    async fn rejects_of(&self, ticket: &Ticket) -> Result<Blame, Failure> {
        let mut named = Vec::new();
        let mut after = Some(0);
        while let Some(last) = after {
            let body = self.get(&format!("{}/rejects?after={last}", ticket.path)).await?;
            let page = body.and_then(|body| serde_json::from_slice(&body).ok());
            let Some(Rejects { rejects, next }) = page else { return Ok(Blame::All) };
            for Reject { reference, error } in rejects {
                let Some(reference) = reference else { return Ok(Blame::All) };
                named.push((reference, self.client.quote(&error)));
            }
            after = next.filter(|&next| next > last);
        }
        Ok(if named.is_empty() { Blame::All } else { Blame::Named(named) })
    }

    /// `None` if the server knows nothing of `path`.
    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>, Failure> {
        let url = match path.split_once('?') {
            Some((path, query)) => {
                let mut url = self.address.at(path);
                url.set_query(Some(query));
                url
            }
            None => self.address.at(path),
        };
        let response = self.client.send(|| Request::new(Method::GET, url.clone())).await?;
        match response.status() {
            status if status.is_success() => read_body(response).await.map(Some),
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            _ => Err(self.client.refusal(response).await),
        }
    }
}
