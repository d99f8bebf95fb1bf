//! The worker processes that a run starts for itself, restarts when they die, and never leaves behind.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::Filter;
use super::tether::Tether;
use crate::variables;

const RESTART_PAUSE: Duration = Duration::from_millis(50);
const EXIT_TIME: Duration = Duration::from_secs(2);

pub struct LocalWorkers {
    pub urls: Vec<String>,
    /// Keeps other users of this machine from sending the workers anything.
    pub token: String,
    fleet: Arc<Fleet>,
    /// Disconnects once every keeper has ended.
    keepers: Receiver<()>,
}

struct Fleet {
    flags: Vec<String>,
    token: String,
    tether: Tether,
    is_stopping: AtomicBool,
}

impl LocalWorkers {
    pub fn start(filter: &Filter, count: usize, slots: usize) -> io::Result<Self> {
        let token = crate::machine::random_hex(16)?;
        let fleet = Arc::new(Fleet {
            flags: [filter.to_flags(), vec![format!("--slots={slots}")]].concat(),
            token: token.clone(),
            tether: Tether::new()?,
            is_stopping: AtomicBool::new(false),
        });
        let (alive, keepers) = mpsc::channel();
        let start_one = |number| {
            // This process holds the port, so it stays the same across restarts.
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let url = format!("http://{}", listener.local_addr()?);
            let worker = fleet.spawn(&listener)?;
            let fleet = fleet.clone();
            let alive = alive.clone();
            thread::Builder::new().spawn(move || fleet.keep(number, worker, &listener, alive))?;
            Ok(url)
        };
        let urls = (1..=count).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self { urls, token, fleet, keepers })
    }
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        self.fleet.is_stopping.store(true, SeqCst);
        for signal in [Signal::TERM, Signal::KILL] {
            self.fleet.tether.signal(signal);
            let _ = self.keepers.recv_timeout(EXIT_TIME);
        }
    }
}

impl Fleet {
    fn spawn(&self, listener: &TcpListener) -> io::Result<Child> {
        let mut command = Command::new(std::env::current_exe()?);
        variables::hide_from(&mut command);
        command.args(["worker", "--local"]).args(&self.flags).env("CHUNKRELAY_TOKEN", &self.token);
        command
            .stdin(OwnedFd::from(listener.try_clone()?))
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        self.tether.tie(&mut command);
        command.spawn()
    }

    fn keep(&self, number: usize, mut worker: Child, listener: &TcpListener, _alive: Sender<()>) {
        loop {
            let log =
                worker.stderr.take().into_iter().flat_map(|log| BufReader::new(log).split(b'\n'));
            for line in log.map_while(Result::ok) {
                tracing::info!(
                    server = number,
                    "server {number}: {}",
                    String::from_utf8_lossy(&line)
                );
            }
            let ending =
                worker.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
            if self.is_stopping.load(SeqCst) {
                return;
            }
            tracing::warn!(
                server = number,
                "the process of server {number} ended ({ending}); starting another"
            );
            thread::sleep(RESTART_PAUSE);
            match self.spawn(listener) {
                Ok(replacement) => worker = replacement,
                Err(error) => {
                    return tracing::error!("server {number} cannot be restarted: {error}");
                }
            }
        }
    }
}
