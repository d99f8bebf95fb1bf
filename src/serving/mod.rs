//! What every HTTP server of this program shares: who may call it, its socket and its thread. It
//! knows no route.

mod guard;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use actix_web::web::ServiceConfig;
use actix_web::{App, HttpRequest, HttpServer};
use futures_util::future::LocalBoxFuture;
use percent_encoding::percent_decode_str;
use tokio::sync::oneshot;

pub use guard::{Guard, Refusal};

use crate::protocol::BATCH_HEADER;

const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// How long a stopping server waits for the work that it has.
pub const DRAIN_TIME: Duration = Duration::from_secs(20);

/// Where to listen, and for whom. By default that is a free loopback port.
#[derive(Default)]
pub struct Door {
    pub address: Option<SocketAddr>,
    pub listener: Option<TcpListener>,
    pub token: Option<String>,
    pub no_auth: bool,
}

impl Door {
    pub fn open(self) -> io::Result<(TcpListener, Guard)> {
        let address = match &self.listener {
            Some(listener) => listener.local_addr()?,
            None => self.address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
        };
        let guard = Guard::new(address, self.token, self.no_auth)?;
        let listener =
            self.listener.map_or_else(|| TcpListener::bind(address), Ok).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
            })?;
        Ok((listener, guard))
    }
}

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
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listening {
    pub fn start(listener: TcpListener, site: Arc<impl Site>) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::channel();
        let thread = thread::Builder::new().name("chunkrelay-http".into()).spawn(move || {
            actix_web::rt::System::new().block_on(async {
                let server = match listen(listener, site.clone()) {
                    Ok(server) => server,
                    Err(error) => return drop(report.send(error)),
                };
                drop(report);
                let handle = server.handle();
                let stop_when_told = async {
                    let _ = stopped.await;
                    site.drain().await;
                    handle.stop(false).await;
                };
                if let (Err(error), ()) = tokio::join!(server, stop_when_told) {
                    tracing::error!("the server on {address} failed: {error}");
                }
            });
        })?;
        started.recv().map_or(Ok(Self { address, running: Some((stop, thread)) }), Err)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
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
fn listen(listener: TcpListener, site: Arc<impl Site>) -> io::Result<actix_web::dev::Server> {
    let app = move || App::new().configure(|routes| site.clone().add_routes(routes));
    let server = HttpServer::new(app)
        .workers(1)
        .disable_signals()
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        // So that work stops when its client has left.
        .h1_allow_half_closed(false);
    Ok(server.listen(listener)?.run())
}
