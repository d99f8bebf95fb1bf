//! The worker protocol's two routes, on a thread of their own.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use bytes::Bytes;
use tokio::sync::{Semaphore, oneshot};

use super::guard::Guard;
use super::{Processor, WorkError, WorkerBuilder};
use crate::protocol::MOST_BODY_BYTES;

const MOST_WAITING_CHUNKS: usize = 16;
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// How long a stopping worker waits for the chunks that it has.
const DRAIN_TIME: Duration = Duration::from_secs(20);

/// A running server of the worker protocol. Dropping it lets its chunks finish, and stops it.
pub struct Worker {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Service {
    guard: Guard,
    slots: Arc<Semaphore>,
    /// Bounds the chunks in memory. The rest stay in their senders' hands.
    intake: Semaphore,
    is_stopping: AtomicBool,
    processor: Arc<dyn Processor>,
}

impl Worker {
    /// Starts on the settings for a worker.
    pub fn builder() -> WorkerBuilder {
        WorkerBuilder::default()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL to give to a relay.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(super) fn start(
        listener: TcpListener,
        guard: Guard,
        slots: usize,
        processor: Arc<dyn Processor>,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let service = web::Data::new(Service {
            guard,
            slots: Arc::new(Semaphore::new(slots)),
            intake: Semaphore::new(slots + MOST_WAITING_CHUNKS),
            is_stopping: AtomicBool::new(false),
            processor,
        });
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::channel();
        let thread = thread::Builder::new().name("chunkrelay-worker".into()).spawn(move || {
            actix_web::rt::System::new().block_on(async {
                let server = match listen(listener, service.clone()) {
                    Ok(server) => server,
                    Err(error) => return drop(report.send(error)),
                };
                drop(report);
                let handle = server.handle();
                let stop_when_told = async {
                    let _ = stopped.await;
                    service.drain(slots).await;
                    handle.stop(false).await;
                };
                if let (Err(error), ()) = tokio::join!(server, stop_when_told) {
                    tracing::error!("the worker's server failed: {error}");
                }
            });
        })?;
        started.recv().map_or(Ok(Self { address, running: Some((stop, thread)) }), Err)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// One thread is enough, as it only moves bytes: the work is on other threads or in other processes.
fn listen(
    listener: TcpListener,
    service: web::Data<Service>,
) -> io::Result<actix_web::dev::Server> {
    let app = move || {
        App::new()
            .app_data(service.clone())
            .service(web::resource("/ping").get(ping))
            .service(web::resource("/process").post(process))
    };
    let server = HttpServer::new(app)
        .workers(1)
        .disable_signals()
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        // So that work stops when its client has left.
        .h1_allow_half_closed(false);
    Ok(server.listen(listener)?.run())
}

impl Service {
    fn admit(&self, request: &HttpRequest) -> Result<(), WorkError> {
        self.guard.check(request)?;
        if self.is_stopping.load(Relaxed) {
            return Err(WorkError::busy("this worker is stopping"));
        }
        Ok(())
    }

    async fn work(&self, request: &HttpRequest, body: web::Payload) -> Result<Vec<u8>, WorkError> {
        self.admit(request)?;
        let _room = self.intake.acquire().await?;
        let too_large = |_| {
            let message = format!("a chunk is limited to {} MiB", MOST_BODY_BYTES >> 20);
            WorkError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        let mut chunk = body.to_bytes_limited(MOST_BODY_BYTES).await.map_err(too_large)??;
        match chunk.last() {
            None => return Ok(Vec::new()),
            Some(b'\n') => {}
            Some(_) => chunk = Bytes::from([&chunk[..], b"\n"].concat()),
        }
        let slot = self.slots.clone().acquire_owned().await?;
        self.processor.process(chunk, slot).await
    }

    async fn drain(&self, slots: usize) {
        self.is_stopping.store(true, Relaxed);
        let all = self.slots.acquire_many(u32::try_from(slots).unwrap_or(u32::MAX));
        let _idle = tokio::time::timeout(DRAIN_TIME, all).await;
        self.processor.finish().await;
    }
}

async fn ping(request: HttpRequest, service: web::Data<Service>) -> HttpResponse {
    service.admit(&request).map_or_else(refuse, |()| HttpResponse::Ok().body("ok\n"))
}

async fn process(
    request: HttpRequest,
    body: web::Payload,
    service: web::Data<Service>,
) -> HttpResponse {
    let answer = |lines| HttpResponse::Ok().content_type("application/x-ndjson").body(lines);
    service.work(&request, body).await.map_or_else(refuse, answer)
}

fn refuse(error: WorkError) -> HttpResponse {
    HttpResponse::build(error.status).content_type("text/plain; charset=utf-8").body(error.message)
}
