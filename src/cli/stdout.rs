//! Prints a command's answer, in words or as JSON. A closed pipe is a normal end, and any other
//! failure to write is an error.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::ops::ControlFlow::{self, Break, Continue};

use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    /// Prints `answer` as a line of JSON if that was asked for, and otherwise `words`.
    pub fn print(self, answer: &impl Serialize, words: impl FnOnce() -> String) -> io::Result<()> {
        let mut printer = self.printer();
        let _ = printer.print(answer, words);
        printer.finish()
    }

    pub fn printer(self) -> Printer {
        Printer { json: self.json, out: BufWriter::new(io::stdout().lock()), written: Ok(()) }
    }
}

/// Prints a list of any length.
pub(super) struct Printer {
    json: bool,
    out: BufWriter<StdoutLock<'static>>,
    written: io::Result<()>,
}

impl Printer {
    /// Breaks when nothing more can be written.
    pub fn print(
        &mut self,
        item: &impl Serialize,
        words: impl FnOnce() -> String,
    ) -> ControlFlow<()> {
        self.written = self.write(item, words);
        if self.written.is_ok() { Continue(()) } else { Break(()) }
    }

    fn write(&mut self, item: &impl Serialize, words: impl FnOnce() -> String) -> io::Result<()> {
        let text = if self.json { serde_json::to_string(item)? + "\n" } else { words() };
        self.out.write_all(text.as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.written.and_then(|()| self.out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(io::Error::other(format!("cannot write standard output: {error}")))
            }
            _ => Ok(()),
        }
    }
}

/// Prints text that has no JSON form.
pub(super) fn print(text: &str) -> io::Result<()> {
    Output { json: false }.print(&(), || text.to_owned())
}
