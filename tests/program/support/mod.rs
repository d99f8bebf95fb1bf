//! A folder to run the program in, and servers for it to call.

mod http;
mod hub;
mod mock;
mod process;
mod service;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use http::{Reply, request};
pub use hub::{Dial, Documents, HubProcess, MapChild, Shelf, apply, child, lines, reference_of};
pub use mock::{Answer, Mock, Request};
pub use process::{Ended, Running, WorkerProcess};
pub use service::Service;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_chunkrelay");
/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// `count` distinct records.
pub fn records(count: usize) -> String {
    (0..count).map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep_ms(5);
    }
}

pub fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// The URL of a port that refuses connections.
pub fn dead_url() -> String {
    format!("http://127.0.0.1:{}", crate::storm::unused_port())
}

/// A path in the folder that `.ci/services` fills.
pub fn installed(path: &str) -> String {
    format!("{}/{path}", std::env::var("SERVICES").expect("SERVICES is not set"))
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder whose file `in` holds `text`.
    pub fn with_input(text: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write("in", text);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn json_lines(&self, name: &str) -> Vec<serde_json::Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(shlex::split(line).unwrap());
        self.prepare(command)
    }

    /// A shell script, in which `chunkrelay` is the program.
    pub fn script(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let folder = PathBuf::from(PROGRAM).with_file_name("");
        command
            .args(["-c", script])
            .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        self.prepare(command)
    }

    fn prepare(&self, mut command: Command) -> Command {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CHUNKRELAY_")) {
            command.env_remove(name);
        }
        command.current_dir(self.0.path()).stdin(Stdio::null()).stdout(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    pub fn run(&self, line: &str) -> Ended {
        self.start(line).wait()
    }
}
