//! Ctrl-C and SIGTERM: the first asks for an orderly stop, and the second ends the process.

use std::io;
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::Exit;

/// Calls `stop`, on a thread of its own, at the first signal.
pub(super) fn on_first(stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // Catching SIGXFSZ turns a limit on file size into a write error, like a full disk.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    thread::Builder::new().name("chunkrelay-signals".into()).spawn(move || {
        let mut requests = signals.forever().filter(|&signal| signal != SIGXFSZ);
        requests.next();
        thread::spawn(stop);
        requests.next();
        stop_at_once();
    })?;
    Ok(())
}

pub(super) fn stop_at_once() -> ! {
    std::process::exit(Exit::Stopped as i32)
}
