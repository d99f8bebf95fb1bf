//! What every HTTP server of this program shares: who may call it, its socket and its thread. It
//! knows no route.

mod body;
mod door;
mod guard;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use actix_web::web::ServiceConfig;
use actix_web::{App, HttpRequest, HttpServer};
use futures_util::future::LocalBoxFuture;
use percent_encoding::percent_decode_str;
use tokio::sync::oneshot;

pub use body::next_frame;
pub use door::{Door, OpenDoor};
pub use guard::{Guard, Refusal};

use crate::protocol::BATCH_HEADER;

const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// How long a stopping server waits for the work that it has.
pub const DRAIN_TIME: Duration = Duration::from_secs(20);
/// And then for its replies to be sent. Together they are under the 30 s that Kubernetes gives.
const LAST_REPLY_SECONDS: u64 = 5;

/// A header's text, unless it is missing or empty.
pub fn header(request: &HttpRequest, name: &str) -> Option<String> {
    let value = request.headers().get(name).filter(|value| !value.is_empty())?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// The batch tag that a run or a hub has sent along.
pub fn batch_tag(request: &HttpRequest) -> Option<String> {
    header(request, BATCH_HEADER)
        .map(|tag| percent_decode_str(&tag).decode_utf8_lossy().into_owned())
}

/// What a server serves.
pub trait Site: Send + Sync + 'static {
    fn add_routes(self: Arc<Self>, routes: &mut ServiceConfig);

    /// Refuses new work, and ends when the work in hand has.
    fn drain(&self) -> LocalBoxFuture<'_, ()>;
}

/// A running server. Dropping it drains its site, and stops it.
pub struct Listening {
    pub address: SocketAddr,
    scheme: &'static str,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listening {
    pub fn start(door: OpenDoor, site: Arc<impl Site>) -> io::Result<Self> {
        let address = door.address;
        let scheme = if door.tls.is_some() { "https" } else { "http" };
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::channel();
        let thread = thread::Builder::new().name("chunkrelay-http".into()).spawn(move || {
            actix_web::rt::System::new().block_on(async {
                let server = match listen(door, site.clone()) {
                    Ok(server) => server,
                    Err(error) => return drop(report.send(error)),
                };
                drop(report);
                let handle = server.handle();
                let stop_when_told = async {
                    let _ = stopped.await;
                    site.drain().await;
                    handle.stop(true).await;
                };
                if let (Err(error), ()) = tokio::join!(server, stop_when_told) {
                    tracing::error!("the server on {address} failed: {error}");
                }
            });
        })?;
        started.recv().map_or(Ok(Self { address, scheme, running: Some((stop, thread)) }), Err)
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// One thread is enough, as it only moves bytes: the work is on other threads or in other processes.
fn listen(door: OpenDoor, site: Arc<impl Site>) -> io::Result<actix_web::dev::Server> {
    let app = move || App::new().configure(|routes| site.clone().add_routes(routes));
    let server = HttpServer::new(app)
        .workers(1)
        .disable_signals()
        .shutdown_timeout(LAST_REPLY_SECONDS)
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        // So that work stops when its client has left.
        .h1_allow_half_closed(false);
    let server = match door.tls {
        Some(tls) => server.listen_rustls_0_23(door.listener, tls),
        None => server.listen(door.listener),
    };
    Ok(server?.run())
}
