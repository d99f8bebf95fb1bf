//! The commands that run a hub, and those that talk to one.

mod client;
mod follow;
mod inspect;
mod job;
mod push;
mod serve;
mod status;
mod wording;

use super::{Abort, Exit};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run a hub, which stores pushed documents and distributes them to its children
    Serve(serve::Serve),
    /// Send files of documents to a hub, as one job
    Push(Box<push::Push>),
    /// Show a hub's children and latest jobs, or one job
    Status(status::Status),
    /// Drop what is unsent of a job, and stop polling what was sent
    Cancel(job::Cancel),
    /// Send a job's rejects again, except those whose reference has had a later operation
    Retry(job::Retry),
    /// Show a consolidated document, its links, its aggregate and what a change to it would touch
    Inspect(inspect::Inspect),
    /// Aggregate a hub's stored documents again
    Rebuild(job::Rebuild),
    /// List the references that a child holds, and let it go; the hub must be stopped
    Retire(serve::Retire),
}

impl Command {
    pub fn main(&self) -> Result<Exit, Abort> {
        match self {
            Self::Serve(command) => command.main(),
            Self::Push(command) => command.main(),
            Self::Status(command) => command.main(),
            Self::Cancel(command) => command.main(),
            Self::Retry(command) => command.main(),
            Self::Inspect(command) => command.main(),
            Self::Rebuild(command) => command.main(),
            Self::Retire(command) => command.main(),
        }
    }
}
