//! One actor for each server. It makes single attempts, in parallel, and never retries or decides.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use actix::{Actor, ActorFuture, Addr, AsyncContext, Context, Handler, Message};
use futures_util::future::{AbortHandle, Abortable, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::schedule::{AttemptId, Input, Order};
use crate::supervisor::{Notice, Supervisor};
use crate::{Endpoint, Failure, FailureKind, PING_TIMEOUT, Request, ServerNumber};

pub(crate) struct Worker {
    server: ServerNumber,
    endpoint: Arc<dyn Endpoint>,
    supervisor: Addr<Supervisor>,
    /// A cancelled attempt ends with `None`.
    running: FuturesUnordered<LocalBoxFuture<'static, Option<Input>>>,
    cancellers: HashMap<AttemptId, AbortHandle>,
}

impl Worker {
    pub fn spawn(
        server: ServerNumber,
        endpoint: Arc<dyn Endpoint>,
        supervisor: Addr<Supervisor>,
    ) -> Addr<Self> {
        let running = FuturesUnordered::new();
        Self { server, endpoint, supervisor, running, cancellers: HashMap::new() }.start()
    }

    fn attempt(&mut self, attempt: AttemptId, request: Request) {
        let endpoint = self.endpoint.clone();
        let (canceller, registration) = AbortHandle::new_pair();
        self.cancellers.insert(attempt, canceller);
        let work =
            async move { Input::AttemptEnded { attempt, result: endpoint.process(request).await } };
        self.running.push(Abortable::new(work, registration).map(Result::ok).boxed_local());
    }

    fn ping(&mut self) {
        let server = self.server;
        let endpoint = self.endpoint.clone();
        self.running.push(Box::pin(async move {
            let answer = tokio::time::timeout(PING_TIMEOUT, endpoint.ping()).await;
            let missed = |_| Err(Failure::new(FailureKind::TimedOut, "no answer to a ping"));
            Some(Input::PingEnded { server, result: answer.unwrap_or_else(missed) })
        }));
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(ReportEndings);
    }
}

/// A panic runs no actix hook, but it does drop the actor.
impl Drop for Worker {
    fn drop(&mut self) {
        self.supervisor.do_send(Notice::WorkerStopped(self.server));
    }
}

impl Message for Order {
    type Result = ();
}

impl Handler<Order> for Worker {
    type Result = ();

    fn handle(&mut self, order: Order, _: &mut Context<Self>) {
        match order {
            Order::Send { attempt, request } => self.attempt(attempt, request),
            Order::Cancel { attempt } => {
                if let Some(canceller) = self.cancellers.remove(&attempt) {
                    canceller.abort();
                }
            }
            Order::Ping => self.ping(),
        }
    }
}

/// Drives the running attempts as one future, since actix polls all of its own on every wake-up.
struct ReportEndings;

impl ActorFuture<Worker> for ReportEndings {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        worker: &mut Worker,
        _: &mut Context<Worker>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        while let Poll::Ready(Some(ending)) = worker.running.poll_next_unpin(task) {
            let Some(input) = ending else { continue };
            if let Input::AttemptEnded { attempt, .. } = &input {
                worker.cancellers.remove(attempt);
            }
            worker.supervisor.do_send(Notice::Happened(input));
        }
        Poll::Pending
    }
}
