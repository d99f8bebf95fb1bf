//! Asks a child, once, how one of its jobs is doing. Any of its servers may answer.

use std::sync::Arc;
use std::time::Duration;

use chunkrelay_actors::{Failure, FailureKind};
use reqwest::{Method, Request, StatusCode};
use serde::Deserialize;

use super::{Blame, Index, Progress, Ticket};
use crate::protocol::client::{Client, Clients, read_body};
use crate::protocol::{Address, JobStatus, Protocol};

const POLL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Poller {
    index: Arc<dyn Index>,
    servers: Vec<(Address, Client)>,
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
        let server =
            |address: &Address| Ok((address.clone(), clients.for_server(address, protocol)?));
        Ok(Self { index, servers: addresses.iter().map(server).collect::<Result<_, String>>()? })
    }

    /// The server that accepted the job is asked first.
    pub async fn progress(&self, ticket: &Ticket) -> Result<Progress, Failure> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        servers.sort_by_key(|(address, _)| {
            address.at("").origin().ascii_serialization() != ticket.origin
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
        self.servers.iter().fold(words, |words, (_, client)| client.quote(&words))
    }

    async fn ask(&self, server: &(Address, Client), ticket: &Ticket) -> Result<Progress, Failure> {
        let Some(body) = get(server, &ticket.path).await? else { return Ok(Progress::forgotten()) };
        let mut progress =
            self.index.progress(ticket, &body).map_err(|why| unreadable(server, &why))?;
        progress.error = server.1.quote(&progress.error);
        if self.index.habits().is_a_hub()
            && matches!(progress.status, JobStatus::Failed | JobStatus::Mixed)
        {
            progress.blame = rejects_at_hub(server, ticket, &body).await?;
        }
        Ok(progress)
    }
}

async fn rejects_at_hub(
    server: &(Address, Client),
    ticket: &Ticket,
    job: &[u8],
) -> Result<Blame, Failure> {
    // What a cancel has dropped is not listed.
    let was_cancelled =
        serde_json::from_slice::<serde_json::Value>(job).is_ok_and(|job| job["cancelled"] == true);
    let (mut named, mut after) = (Vec::new(), (!was_cancelled).then_some(0));
    while let Some(last) = after {
        let path = format!("{}/rejects?after={last}", ticket.path);
        let page = get(server, &path).await?.and_then(|body| serde_json::from_slice(&body).ok());
        let Some(Rejects { rejects, next }) = page else { return Ok(Blame::All) };
        for Reject { reference, error } in rejects {
            let Some(reference) = reference else { return Ok(Blame::All) };
            named.push((reference, server.1.quote(&error)));
        }
        after = next.filter(|&next| next > last);
    }
    Ok(if named.is_empty() { Blame::All } else { Blame::Named(named) })
}

/// `None` if the server knows nothing of `path`.
async fn get(
    (address, client): &(Address, Client),
    path: &str,
) -> Result<Option<Vec<u8>>, Failure> {
    let (path, query) =
        path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
    let mut url = address.at(path);
    if query.is_some() {
        url.set_query(query);
    }
    let response = client.send(|| Request::new(Method::GET, url.clone())).await?;
    match response.status() {
        status if status.is_success() => read_body(response).await.map(Some),
        StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
        _ => Err(client.refusal(response).await),
    }
}

fn unreadable((_, client): &(Address, Client), why: &serde_json::Error) -> Failure {
    client.reported("the job's status cannot be read", &why.to_string())
}
