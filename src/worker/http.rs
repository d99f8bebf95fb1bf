//! The worker protocol's two routes, and the worker's metrics.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;

use super::watch::Watch;
use super::{Processor, WorkError, WorkerBuilder};
use crate::machine::cores;
use crate::protocol::MOST_BODY_BYTES;
use crate::serving::{DRAIN_TIME, Guard, Listening, OpenDoor, Site, header, next_frame};

const MOST_WAITING_CHUNKS: usize = 16;

/// A running server of the worker protocol. Dropping it lets its chunks finish, and stops it.
pub struct Worker(Listening);

struct Service {
    guard: Guard,
    slot_count: usize,
    slots: Arc<Semaphore>,
    /// Bounds the chunks in memory. The rest stay in their senders' hands.
    intake: Semaphore,
    is_stopping: AtomicBool,
    watch: Watch,
    processor: Arc<dyn Processor>,
}

impl Worker {
    /// Starts on the settings for a worker.
    pub fn builder() -> WorkerBuilder {
        WorkerBuilder::default()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The URL to give to a relay.
    pub fn url(&self) -> String {
        self.0.url()
    }

    pub(super) fn start(
        door: OpenDoor,
        slots: Option<usize>,
        watch: Watch,
        processor: Arc<dyn Processor>,
    ) -> io::Result<Self> {
        let slots = slots.unwrap_or_else(cores).clamp(1, u16::MAX.into());
        let service = Service {
            guard: door.guard.clone(),
            slot_count: slots,
            slots: Arc::new(Semaphore::new(slots)),
            intake: Semaphore::new(slots + MOST_WAITING_CHUNKS),
            is_stopping: AtomicBool::new(false),
            watch,
            processor,
        };
        Listening::start(door, Arc::new(service)).map(Self)
    }
}

impl Site for Service {
    fn add_routes(self: Arc<Self>, routes: &mut web::ServiceConfig) {
        routes
            .app_data(web::Data::from(self))
            .service(web::resource("/ping").get(ping))
            .service(web::resource("/metrics").get(metrics))
            .service(web::resource("/process").post(process));
    }

    fn drain(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            self.is_stopping.store(true, Relaxed);
            let room = u32::try_from(self.slot_count + MOST_WAITING_CHUNKS).unwrap_or(u32::MAX);
            if tokio::time::timeout(DRAIN_TIME, self.intake.acquire_many(room)).await.is_err() {
                tracing::warn!("some chunks are unfinished after {DRAIN_TIME:?}, and are dropped");
            }
            self.processor.finish().await;
        })
    }
}

impl Service {
    fn admit(&self, request: &HttpRequest) -> Result<(), WorkError> {
        self.guard
            .check(request)
            .map_err(|refusal| WorkError::new(refusal.status, refusal.message))?;
        if self.is_stopping.load(Relaxed) {
            return Err(WorkError::busy("this worker is stopping"));
        }
        Ok(())
    }

    async fn work(&self, request: &HttpRequest, body: web::Payload) -> Result<Vec<u8>, WorkError> {
        self.admit(request)?;
        let _room = self.intake.acquire().await?;
        let chunk = read_chunk(request, body).await?;
        if chunk.is_empty() {
            return Ok(Vec::new());
        }
        let process = async {
            let slot = self.slots.clone().acquire_owned().await?;
            self.processor.process(chunk.clone(), slot).await
        };
        self.watch.over(request, &chunk, process).await
    }
}

/// Whole lines, or nothing.
async fn read_chunk(request: &HttpRequest, mut body: web::Payload) -> Result<Bytes, WorkError> {
    let announced = header(request, "content-length").and_then(|length| length.parse().ok());
    let mut chunk = Vec::with_capacity(announced.unwrap_or(0).min(MOST_BODY_BYTES));
    loop {
        let frame = next_frame(&mut body).await.map_err(|error| {
            WorkError::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the chunk did not arrive: {error}"),
            )
        })?;
        if frame.is_empty() {
            chunk.extend(chunk.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
            return Ok(chunk.into());
        } else if chunk.len() + frame.len() > MOST_BODY_BYTES {
            let message = format!("a chunk is limited to {} MiB", MOST_BODY_BYTES >> 20);
            return Err(WorkError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        chunk.extend_from_slice(&frame);
    }
}

async fn ping(request: HttpRequest, service: web::Data<Service>) -> HttpResponse {
    service.admit(&request).map_or_else(refuse, |()| HttpResponse::Ok().body("ok\n"))
}

async fn metrics(request: HttpRequest, service: web::Data<Service>) -> HttpResponse {
    service
        .admit(&request)
        .map_or_else(refuse, |()| service.watch.metrics(service.slot_count).into_response())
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
