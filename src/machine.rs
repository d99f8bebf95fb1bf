//! What this machine offers.

use std::io;

/// How many things can usefully run at once.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// `bytes` bytes that nobody can guess, in hexadecimal.
pub fn random_hex(bytes: usize) -> io::Result<String> {
    let mut secret = vec![0; bytes];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(secret.iter().map(|byte| format!("{byte:02x}")).collect())
}
