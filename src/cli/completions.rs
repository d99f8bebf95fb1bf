//! `chunkrelay completions`.

use clap::CommandFactory;

use super::{Abort, Cli, Exit, stdout};

/// Print a script that completes this program's commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkrelay completions bash > ~/.local/share/bash-completion/completions/chunkrelay
  chunkrelay completions fish > ~/.config/fish/completions/chunkrelay.fish")]
pub(super) struct Arguments {
    /// The shell to write it for
    shell: clap_complete::Shell,
}

pub(super) fn main(arguments: &Arguments) -> Result<Exit, Abort> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "chunkrelay", &mut script);
    stdout::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Done)
}
