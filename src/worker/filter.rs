//! What a worker started from the command line does to its chunks.

use std::sync::Arc;

use super::Processor;
use super::exec::Exec;
use super::function::Function;
use super::persistent::Persistent;
use crate::jq;

#[derive(Clone, Debug)]
pub enum Filter {
    /// A shell command, started for each chunk. These exit codes mean success, besides 0.
    Exec {
        command: String,
        ok_exits: Vec<u8>,
    },
    /// A shell command that is kept alive, and writes one line for each that it reads.
    Persistent {
        command: String,
    },
    Jq(String),
}

impl Filter {
    /// Finds the mistakes that can be found without running it.
    pub fn check(&self) -> Result<(), String> {
        self.processor().map(drop)
    }

    /// The flags that make `chunkrelay worker` run it.
    pub fn to_flags(&self) -> Vec<String> {
        match self {
            Self::Exec { command, ok_exits } => {
                let ok_exits = ok_exits.iter().map(|code| format!("--ok-exit={code}"));
                std::iter::once(format!("--exec={command}")).chain(ok_exits).collect()
            }
            Self::Persistent { command } => {
                vec![format!("--exec={command}"), "--persistent".into()]
            }
            Self::Jq(code) => vec![format!("--jq={code}")],
        }
    }

    /// What a resumed run must have the same. Checkpoints hold its hash, so it must never change.
    pub fn identity(&self) -> String {
        match self {
            Self::Exec { command, .. } | Self::Persistent { command } => format!("exec {command}"),
            Self::Jq(code) => format!("jq {code}"),
        }
    }

    /// Whether it fails whenever a chunk happens to have no match.
    pub fn is_bare_grep(&self) -> bool {
        let Self::Exec { command, ok_exits } = self else { return false };
        let program = command.rsplit(" | ").next().and_then(|last| last.split_whitespace().next());
        let goes_on = ["&&", "||", ";", "\n"].iter().any(|joint| command.contains(joint));
        ok_exits.is_empty()
            && !goes_on
            && matches!(program, Some("grep" | "egrep" | "fgrep" | "rg"))
    }

    /// A process is kept alive because it is costly, so there is one unless the user asks for more.
    pub(super) fn usual_slots(&self) -> Option<usize> {
        matches!(self, Self::Persistent { .. }).then_some(1)
    }

    pub(super) fn processor(&self) -> Result<Arc<dyn Processor>, String> {
        Ok(match self {
            Self::Exec { command, ok_exits } => Arc::new(Exec::new(command, ok_exits)),
            Self::Persistent { command } => Arc::new(Persistent::new(command)),
            Self::Jq(code) => Arc::new(Function::of_jq(jq::Filter::compile(code, &[])?)),
        })
    }
}
