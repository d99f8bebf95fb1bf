//! Processes that a test starts, watches and always ends.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use super::{Folder, wait_until};

pub struct Running {
    pub child: Child,
    stdout: Capture,
    stderr: Capture,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Default)]
struct Capture(Arc<Mutex<Vec<u8>>>, Option<JoinHandle<()>>);

impl Capture {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let text = Arc::<Mutex<Vec<u8>>>::default();
        let shared = text.clone();
        let reader = thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(read @ 1..) = stream.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..read]);
            }
        });
        Self(text, Some(reader))
    }

    fn so_far(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    fn all(&mut self) -> String {
        self.1.take().map(JoinHandle::join);
        self.so_far()
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stdout = child.stdout.take().map(Capture::of).unwrap_or_default();
        Self { stdout, stderr: Capture::of(child.stderr.take().unwrap()), child }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        self.stdout.so_far()
    }

    pub fn stderr(&self) -> String {
        self.stderr.so_far()
    }

    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.stderr.so_far().contains(text));
    }

    /// Fails the test, and so ends the process, if that has ever held more memory than this.
    pub fn assert_memory_under(&self, megabytes: u64) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        let peak = peak.map_or(0, |kilobytes| kilobytes.parse::<u64>().unwrap() >> 10);
        assert!(peak < megabytes, "it has taken {peak} MB");
    }

    pub fn wait_within(mut self, megabytes: u64) -> Ended {
        wait_until("the program ends", || {
            self.assert_memory_under(megabytes);
            self.child.try_wait().unwrap().is_some()
        });
        self.wait()
    }

    pub fn wait(mut self) -> Ended {
        wait_until("the program ends", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Ended { code, stdout: self.stdout.all(), stderr: self.stderr.all() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if thread::panicking() {
            eprintln!("its log so far:\n{}", self.stderr.so_far());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }
}

/// `chunkrelay worker`, on a port that stays free when it is killed.
pub struct WorkerProcess {
    pub url: String,
    pub process: Running,
    line: String,
}

impl WorkerProcess {
    pub fn start(folder: &Folder, flags: &str) -> Self {
        let address = format!("127.0.0.1:{}", crate::storm::unused_port());
        let line = format!("worker --listen {address} {flags}");
        let process = folder.start(&line);
        process.wait_for_log("listening");
        Self { url: format!("http://{address}"), process, line }
    }

    pub fn restart(&mut self, folder: &Folder) {
        let _ = (self.process.child.kill(), self.process.child.wait());
        self.process = folder.start(&self.line);
        self.process.wait_for_log("listening");
    }
}
