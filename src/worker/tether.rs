//! A process group that cannot outlive its owner, however the owner ends.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// The group's leader is a shell that waits on a pipe from this process. When the pipe closes,
/// even by SIGKILL, it kills the group.
pub(super) struct Tether {
    leader: Child,
}

impl Tether {
    pub fn new() -> io::Result<Self> {
        let leader = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { leader })
    }

    /// Makes `command`, and whatever it starts, part of the group.
    pub fn tie(&self, command: &mut Command) {
        command.process_group(Pid::from_child(&self.leader).as_raw_nonzero().get());
    }

    /// The id is still ours, since the leader is not reaped before the drop.
    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.leader), signal);
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.leader.wait();
    }
}
