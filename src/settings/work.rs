//! What a worker does to its chunks.

use crate::worker::Filter;

#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub struct FilterSettings {
    /// A shell command that reads a chunk on standard input and writes its results
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,

    /// Keep the command alive; it must write and flush one line for each line that it reads
    #[arg(long)]
    persistent: bool,

    /// An exit code of the command that means success, besides 0; grep needs 1
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    ok_exit: Vec<u8>,

    /// A jq filter to run on each record
    #[arg(long, value_name = "FILTER", allow_hyphen_values = true)]
    jq: Option<String>,
}

impl FilterSettings {
    pub fn filter(&self) -> Result<Option<Filter>, String> {
        let has_ok_exits = !self.ok_exit.is_empty();
        let filter = match (self.exec.clone(), self.jq.clone()) {
            (Some(_), Some(_)) => return Err("give --exec or --jq, not both".into()),
            (None, _) if self.persistent || has_ok_exits => {
                return Err("--persistent and --ok-exit go with --exec".into());
            }
            (None, None) => return Ok(None),
            (None, Some(code)) => Filter::Jq(code),
            (Some(command), None) if command.trim().is_empty() => {
                return Err("the command for --exec is empty, and would drop every record".into());
            }
            (Some(_), None) if self.persistent && has_ok_exits => {
                return Err(
                    "--ok-exit does not go with --persistent, whose command never exits".into()
                );
            }
            (Some(command), None) if self.persistent => Filter::Persistent { command },
            (Some(command), None) => Filter::Exec { command, ok_exits: self.ok_exit.clone() },
        };
        filter.check()?;
        Ok(Some(filter))
    }
}
