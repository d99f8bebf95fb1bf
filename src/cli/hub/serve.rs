//! `chunkrelay serve` and `retire`, which use a hub's data folder themselves.

use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc;

use crate::cli::words::counted;
use crate::cli::{Abort, Exit, General, signals};
use crate::hub::{Hub, HubError, HubSettings};
use crate::server::HubServer;
use crate::settings::{DoorSettings, listen_address, secret};
use crate::tracking::Backend;

#[derive(clap::Args)]
struct Folder {
    /// Where the hub keeps its data [default: hub-data]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,

    #[command(flatten)]
    general: General,
}

impl Folder {
    fn settings(&self) -> Result<HubSettings, String> {
        self.general.logging.start();
        let Some(file) = &self.general.config else {
            return Err(
                "name the hub's settings with -c FILE; configs/hub-demo.toml is an example".into(),
            );
        };
        let settings = HubSettings::from_file(file)?;
        Ok(match &self.data_dir {
            Some(folder) => settings.data_dir(folder),
            None => settings,
        })
    }
}

impl From<HubError> for Abort {
    fn from(error: HubError) -> Self {
        let exit = match error {
            HubError::Settings(_) | HubError::NotFound(_) => Exit::BadUsage,
            _ => Exit::Stopped,
        };
        Self { exit, message: error.to_string() }
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay serve -c configs/hub-demo.toml")]
pub(in crate::cli) struct Serve {
    /// Where to listen; beyond loopback it needs a token or --no-auth
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7400", value_parser = listen_address)]
    listen: SocketAddr,

    /// The bearer token to demand; CHUNKRELAY_TOKEN keeps it out of the process list
    #[arg(long)]
    token: Option<String>,

    #[command(flatten)]
    door: DoorSettings,

    /// The tracking back end, in place of the one in the settings
    #[arg(long, value_name = "BACKEND", value_parser = secret::<Backend>())]
    track: Option<Backend>,

    #[command(flatten)]
    folder: Folder,
}

impl Serve {
    pub fn main(&self) -> Result<Exit, Abort> {
        let mut settings = self.folder.settings()?;
        settings.hub.token.clone_from(&self.token);
        let door = self.door.door(self.listen, self.token.clone())?;
        let door = door.open().map_err(|error| error.to_string())?;
        settings.address = Some(door.address);
        settings.tracking.backend = self.track.clone().or(settings.tracking.backend);
        let (stop, stopped) = mpsc::channel::<()>();
        signals::on_first(move || drop(stop))?;
        let hub = Hub::open(&settings)?;
        let server = HubServer::start(door, hub.clone())?;
        let url = server.url();
        let overview = hub.overview()?;
        let names: Vec<_> = overview.children.iter().map(|child| child.name.as_str()).collect();
        tracing::info!(
            event = "listening",
            url,
            id = overview.id,
            "listening on {url}; hub {} in {} mode, for {}",
            overview.id,
            overview.mode,
            names.join(", ")
        );
        let _ = stopped.recv();
        tracing::info!(
            event = "stopping",
            "stopping after the requests in hand; a second signal stops at once"
        );
        drop(server);
        hub.shut_down();
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  chunkrelay retire east -c hub.toml > held.jsonl")]
pub(in crate::cli) struct Retire {
    /// The child's name
    #[arg(value_name = "CHILD")]
    child_name: String,

    #[command(flatten)]
    folder: Folder,
}

impl Retire {
    pub fn main(&self) -> Result<Exit, Abort> {
        let name = &self.child_name;
        let list = BufWriter::new(io::stdout());
        let held = counted(Hub::retire(&self.folder.settings()?, name, list)?, "document");
        tracing::info!(
            event = "retired",
            "`{name}` held {held}; take it out of the settings, and push those again if \
             no other child has them"
        );
        Ok(Exit::Done)
    }
}
