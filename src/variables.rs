//! This program's own environment variables, which may hold secrets.

use std::ffi::OsStr;
use std::process::Command;

pub const PREFIX: &str = "CHUNKRELAY_";

pub fn is_ours(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Keeps them from a program that this one starts.
pub fn hide_from(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_ours(name)) {
        command.env_remove(name);
    }
}
