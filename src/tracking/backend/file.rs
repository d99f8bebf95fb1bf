//! Events as a file of JSON Lines. Whoever changes it holds its lock.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use serde_json::json;

use super::{Access, Connection, Filter, Take};
use crate::files::{append_to_lines, folder_of, is_at, sync_folder};
use crate::tracking::event::{Entry, Event};
use crate::tracking::segment::Segment;
use crate::units::Timestamp;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct EventFile(PathBuf);

/// What is before and after the reference, in each line of an entry.
fn frame(entry: &Entry, source: &str) -> [Vec<u8>; 2] {
    let Entry { time, kind, batch, job, detail, .. } = entry;
    let before = format!(r#"{{"time":"{time}","reference":"#);
    let rest =
        json!({"event": kind, "source": source, "batch": batch, "job": job, "detail": detail});
    // The rest goes on in the same object, so a comma takes the place of its brace.
    let after = format!(",{}\n", &rest.to_string()[1..]);
    [before.into(), after.into()]
}

impl EventFile {
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        match access {
            Access::Read => File::open(path)?,
            Access::Write => append_to_lines(path)?,
        };
        Ok(Self(path.into()))
    }

    fn each_line(
        &self,
        mut take: impl FnMut(&[u8]) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        let mut lines = BufReader::with_capacity(BUFFER_BYTES, File::open(&self.0)?);
        let mut line = Vec::new();
        // A last line with no newline is still being written.
        while lines.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
            && take(&line)?.is_continue()
        {
            line.clear();
        }
        Ok(())
    }

    /// How many of the segment's lines are there. Nothing comes between them, since their writer had
    /// the lock.
    fn lines_stored(&self, segment: &Segment) -> io::Result<usize> {
        let wanted = segment.entries.iter().flat_map(|entry| {
            let [before, after] = frame(entry, &segment.source);
            entry.references.iter().map(move |reference| [&before, reference, &after].concat())
        });
        let mut wanted = wanted.peekable();
        let mut stored = 0;
        self.each_line(|line| {
            stored += usize::from(wanted.next_if(|wanted| wanted == line).is_some());
            Ok(if wanted.peek().is_some() { Continue(()) } else { Break(()) })
        })?;
        Ok(stored)
    }
}

impl Connection for EventFile {
    fn commit(&mut self, _: &str, segment: &Segment, is_in_doubt: bool) -> io::Result<()> {
        let file = append_to_lines(&self.0)?;
        // A device or a pipe can be neither read back nor synced.
        let is_a_file = file.metadata()?.is_file();
        let mut stored = if is_in_doubt && is_a_file { self.lines_stored(segment)? } else { 0 };
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &file);
        for entry in &segment.entries {
            let [before, after] = frame(entry, &segment.source);
            for reference in entry.references.iter().skip(stored) {
                [&before, reference, &after].iter().try_for_each(|piece| out.write_all(piece))?;
            }
            stored = stored.saturating_sub(entry.references.len());
        }
        out.flush()?;
        if is_a_file { file.sync_data() } else { Ok(()) }
    }

    fn each(&mut self, filter: &Filter, take: Take<'_>) -> io::Result<()> {
        // Inside a string every quote is escaped, so this text can only be the field itself.
        let needle = |(field, value): (&str, String)| {
            Finder::new(&format!("\"{field}\":{}", json!(value))).into_owned()
        };
        let needles: Vec<_> = filter.conditions().into_iter().map(needle).collect();
        let mut number = 0;
        self.each_line(|line| {
            number += 1;
            if !needles.iter().all(|needle| needle.find(line).is_some()) {
                return Ok(Continue(()));
            }
            let event = serde_json::from_slice(line)
                .map_err(|error| io::Error::other(format!("line {number} is no event: {error}")))?;
            Ok(take(event))
        })
    }

    fn prune(&mut self, before: Timestamp) -> io::Result<u64> {
        let locked = append_to_lines(&self.0)?;
        let path = fs::canonicalize(&self.0)?;
        let draft = tempfile::NamedTempFile::new_in(folder_of(&path))?;
        let mut kept = BufWriter::with_capacity(BUFFER_BYTES, draft.as_file());
        let mut pruned = 0;
        let limit = before.to_string();
        self.each_line(|line| {
            if is_an_event_before(line, &limit) {
                pruned += 1;
            } else {
                kept.write_all(line)?;
            }
            Ok(Continue(()))
        })?;
        kept.into_inner()?.sync_data()?;
        if pruned > 0 && is_at(&locked, &path) {
            fs::set_permissions(draft.path(), locked.metadata()?.permissions())?;
            draft.persist(&path)?;
            sync_folder(folder_of(&path))?;
        }
        Ok(pruned)
    }
}

/// The file may hold lines that are not ours, and those are never pruned.
fn is_an_event_before(line: &[u8], limit: &str) -> bool {
    line.strip_prefix(br#"{"time":""#).is_some_and(|time| time < limit.as_bytes())
        && serde_json::from_slice::<Event>(line).is_ok()
}
