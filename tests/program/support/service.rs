//! A real server from the folder that `.ci/services` fills.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use super::{Folder, Running, dead_url, installed, request, wait_until};

pub struct Service {
    pub url: String,
    kind: &'static str,
    process: Option<Running>,
    folder: Folder,
}

impl Service {
    pub fn start(kind: &'static str) -> Self {
        let mut service = Self { url: dead_url(), kind, process: None, folder: Folder::new() };
        service.revive();
        service
    }

    pub fn port(&self) -> &str {
        self.url.rsplit(':').next().unwrap()
    }

    /// With no chance to tidy up. PostgreSQL's own way to that ends its child processes too.
    pub fn crash(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(if self.kind == "postgresql" { Signal::QUIT } else { Signal::KILL });
            process.wait();
        }
    }

    pub fn revive(&mut self) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/server"));
        command.args([self.kind, &installed(self.kind), self.port()]).arg(self.folder.path(""));
        let mut process = Running::start(command.stdout(Stdio::null()));
        wait_until("the service is up", || {
            assert_eq!(process.child.try_wait().unwrap(), None);
            match self.kind {
                "postgresql" => process.stderr().contains("ready to accept connections"),
                _ => request(&self.url, "GET /", &[], "").is_ok_and(|reply| reply.status == 200),
            }
        });
        self.process = Some(process);
    }

    pub fn ask(&self, line: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = request(&self.url, line, &["content-type: application/json"], body).unwrap();
        serde_json::from_str(&reply.text).unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.crash();
    }
}
