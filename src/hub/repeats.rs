//! A pool tests a server by repeating an operation, and throws the answer away. If that answer is a
//! job, it has to end before a later operation on the same reference may go.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use chunkrelay_actors::{Endpoint, Failure, Reply, Request};
use futures_util::future::LocalBoxFuture;

use super::store::lock;
use crate::protocol::index::{Poller, Receipt, Ticket};
use crate::protocol::poll_pause;
use crate::records::Document;

/// The jobs that tests have started at one child, each with its reference.
pub(super) struct Repeats {
    poller: Arc<Poller>,
    reference_field: String,
    open: Mutex<Vec<(String, Ticket)>>,
}

/// An endpoint that holds a request back while such a job is in its way.
struct Guarded {
    endpoint: Arc<dyn Endpoint>,
    repeats: Arc<Repeats>,
}

impl Repeats {
    /// The same endpoints, which now share a memory of such jobs.
    pub fn guard(
        endpoints: Vec<Arc<dyn Endpoint>>,
        poller: Arc<Poller>,
        reference_field: &str,
    ) -> Vec<Arc<dyn Endpoint>> {
        let repeats = Arc::new(Self {
            poller,
            reference_field: reference_field.into(),
            open: Mutex::default(),
        });
        endpoints
            .into_iter()
            .map(|endpoint| Arc::new(Guarded { endpoint, repeats: repeats.clone() }) as _)
            .collect()
    }

    fn references_in(&self, request: &Request) -> Vec<String> {
        let documents = request
            .records
            .iter()
            .filter_map(|record| Document::parse(record, &self.reference_field).ok());
        documents.map(|document| document.reference.into_owned()).collect()
    }

    /// The pool's deadline bounds the wait. A job that is in nobody's way is asked after once.
    async fn wait_out(&self, request: &Request) {
        let open = lock(&self.open).clone();
        let started = Instant::now();
        let references = if open.is_empty() { Vec::new() } else { self.references_in(request) };
        for (reference, ticket) in open {
            loop {
                let progress = self.poller.progress(&ticket).await;
                if progress.is_ok_and(|progress| progress.status.is_permanent()) {
                    lock(&self.open).retain(|(_, other)| *other != ticket);
                    break;
                }
                if !references.contains(&reference) {
                    break;
                }
                tokio::time::sleep(poll_pause(started.elapsed())).await;
            }
        }
    }
}

impl Endpoint for Guarded {
    fn name(&self) -> String {
        self.endpoint.name()
    }

    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        self.endpoint.ping()
    }

    fn process(&self, request: Request) -> LocalBoxFuture<'_, Result<Reply, Failure>> {
        let Self { endpoint, repeats } = self;
        Box::pin(async move {
            if !request.is_control {
                repeats.wait_out(&request).await;
                return endpoint.process(request).await;
            }
            let reference = repeats.references_in(&request).pop();
            let reply = endpoint.process(request).await?;
            lock(&repeats.open).extend(reference.zip(Receipt::in_reply(&reply).ticket));
            Ok(reply)
        })
    }
}
