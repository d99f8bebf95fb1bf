//! What this machine offers.

use std::io;
use std::thread::ScopedJoinHandle;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many things can usefully run at once.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Waits for a thread, and passes on its panic.
pub fn outcome_of<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// `bytes` bytes that nobody can guess, in hexadecimal.
pub fn random_hex(bytes: usize) -> io::Result<String> {
    let mut secret = vec![0; bytes];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(secret.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The usual soft limit of 1,024 is less than a large fleet needs in connections.
pub fn allow_all_open_files() {
    let limit = getrlimit(Resource::Nofile);
    // Where it is refused, the limit stays as it was.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
