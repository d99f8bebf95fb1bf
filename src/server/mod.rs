//! The HTTP API in front of a hub, and the dashboard of a hub or a run. It only translates: requests
//! to calls, and errors to statuses.

mod body;
mod measure;
mod monitor;
mod page;
mod problem;
mod routes;
mod snapshot;
mod subject;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use actix_web::{HttpRequest, web};
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;

use self::monitor::Monitor;
pub(crate) use self::problem::Problem;
pub(crate) use self::subject::Subject;
use crate::hub::{Hub, HubError};
use crate::serving::{DRAIN_TIME, Door, Guard, Listening, OpenDoor, Site};

/// Requests that are worked on at once, each on a thread. The rest wait.
const MOST_REQUESTS: u32 = 256;
/// Of those, pushes too large to be read in one go, each of which takes about 10 MB.
const MOST_STREAMS: usize = 6;

/// A [`Hub`]'s HTTP API. Dropping it lets its requests finish, and stops it; the hub runs on.
///
/// ```
/// # use chunkrelay::{Hub, HubServer, HubSettings};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let settings = HubSettings::from_toml("child = [{ name = 'a', kind = 'file', path = '/dev/null' }]")?;
/// # let hub = Hub::open(&settings.data_dir(folder.path()))?;
/// let server = HubServer::builder().token("secret").serve(hub)?;
/// println!("push to {}/v1/jobs", server.url());
/// # Ok(()) }
/// ```
pub struct HubServer(Listening);

/// The settings of a [`HubServer`]. By default it listens on a free loopback port.
#[derive(Default)]
#[must_use]
pub struct HubServerBuilder(pub(crate) Door);

impl HubServer {
    /// Starts on the settings for a server.
    pub fn builder() -> HubServerBuilder {
        HubServerBuilder::default()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The URL to give to `--hub`.
    pub fn url(&self) -> String {
        self.0.url()
    }

    pub(crate) fn start(door: OpenDoor, hub: Hub) -> io::Result<Self> {
        let api = Api {
            hub,
            guard: door.guard.clone(),
            requests: Semaphore::new(MOST_REQUESTS as usize),
            streams: Semaphore::new(MOST_STREAMS),
            is_stopping: false.into(),
        };
        Listening::start(door, Arc::new(api)).map(Self)
    }
}

impl HubServerBuilder {
    /// Where to listen. Beyond loopback it needs a [`token`](Self::token) or
    /// [`no_auth`](Self::no_auth).
    pub fn listen(self, address: SocketAddr) -> Self {
        Self(Door { address: Some(address), ..self.0 })
    }

    /// Demands this bearer token of every request.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self(Door { token: Some(token.into()), ..self.0 })
    }

    /// Lets anyone who can reach the address use the hub.
    pub fn no_auth(self) -> Self {
        Self(Door { no_auth: true, ..self.0 })
    }

    /// Serves HTTPS, with the certificate chain and the private key in these PEM files.
    pub fn tls(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self(Door { tls: Some([chain.into(), key.into()]), ..self.0 })
    }

    /// Starts serving.
    ///
    /// # Errors
    /// If the address cannot be bound, or is open to others with no token.
    pub fn serve(self, hub: Hub) -> io::Result<HubServer> {
        HubServer::start(self.0.open()?, hub)
    }
}

/// Serves the dashboard and the metrics alone.
pub(crate) fn watch(door: OpenDoor, subject: Subject) -> io::Result<Listening> {
    let guard = door.guard.clone();
    Listening::start(door, Arc::new(Monitor { guard, subject }))
}

struct Api {
    hub: Hub,
    guard: Guard,
    requests: Semaphore,
    streams: Semaphore,
    is_stopping: AtomicBool,
}

impl Api {
    fn admit(&self, request: &HttpRequest) -> Result<(), Problem> {
        self.guard.check(request)?;
        if self.is_stopping.load(Relaxed) { Err(HubError::Stopped.into()) } else { Ok(()) }
    }

    /// Calls the hub on a thread that may block.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Hub) -> Result<T, HubError> + Send + 'static,
    ) -> Result<T, Problem> {
        let _turn = self.requests.acquire().await;
        let hub = self.hub.clone();
        let crashed = |_| Err(HubError::Storage("the request crashed".into()));
        Ok(web::block(move || work(&hub)).await.unwrap_or_else(crashed)?)
    }
}

impl Site for Api {
    fn add_routes(self: Arc<Self>, routes: &mut web::ServiceConfig) {
        let monitor =
            Monitor { guard: self.guard.clone(), subject: Subject::Hub(self.hub.clone()) };
        Arc::new(monitor).add_routes(routes);
        routes::add(routes.app_data(web::Data::from(self)));
    }

    fn drain(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            self.is_stopping.store(true, Relaxed);
            let _idle =
                tokio::time::timeout(DRAIN_TIME, self.requests.acquire_many(MOST_REQUESTS)).await;
        })
    }
}
