//! Where bytes come from: a file, a pipe, a folder's files or standard input.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Format;

#[derive(Clone, Debug)]
pub struct Input {
    /// `None` is standard input.
    path: Option<PathBuf>,
    /// The folder that was named, if it was found in one.
    pub folder: Option<PathBuf>,
    pub metadata: Metadata,
    pub format: Format,
    /// The bytes that fall to a shard, unless all do.
    pub(super) part: Option<Range<u64>>,
}

impl Input {
    /// The inputs that `paths` name, where `-`, or no path at all, is standard input. A mistake in
    /// the last is found before any work is done on the first.
    pub fn find(paths: &[PathBuf], format: Option<Format>) -> Result<Vec<Self>, String> {
        let standard = [PathBuf::from("-")];
        let mut inputs = Vec::new();
        for path in if paths.is_empty() { &standard } else { paths } {
            let folder = path.is_dir().then_some(path);
            let files =
                folder.map_or_else(|| Ok(vec![path.clone()]), |folder| files_in(folder, format))?;
            for file in files {
                let input = Self::at(&file, folder.cloned(), format);
                inputs.push(
                    input.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
                );
            }
        }
        let with_lines =
            |wanted| inputs.iter().find(|input| (input.format == Format::Lines) == wanted);
        if let (Some(text), Some(other)) = (with_lines(true), with_lines(false)) {
            let text = text.name();
            let other = other.name();
            return Err(format!(
                "{text} is plain text and {other} is not; leave one out, or pass --format"
            ));
        }
        Ok(inputs)
    }

    fn at(path: &Path, folder: Option<PathBuf>, format: Option<Format>) -> io::Result<Self> {
        let format = format.or_else(|| Format::of_name(path)).unwrap_or(Format::Jsonl);
        if path.as_os_str() == "-" {
            return Ok(Self {
                path: None,
                folder,
                metadata: standard_input()?.metadata()?,
                format,
                part: None,
            });
        }
        let metadata = fs::metadata(path)?;
        // Opening a pipe would block, and closing it again would end its writer.
        if metadata.is_file() {
            File::open(path)?;
        }
        Ok(Self { path: Some(path.into()), folder, metadata, format, part: None })
    }

    pub(super) fn folders_below_the_named(&self) -> Option<&Path> {
        self.path.as_ref()?.parent()?.strip_prefix(self.folder.as_ref()?).ok()
    }

    /// How many bytes are to be read, unless it is a pipe.
    pub fn size(&self) -> Option<u64> {
        let part = self.part.clone().unwrap_or(0..self.metadata.len());
        self.metadata.is_file().then_some(part.end - part.start)
    }

    pub fn is_standard(&self) -> bool {
        self.path.is_none()
    }

    /// As rejects and messages give it.
    pub fn name(&self) -> Arc<str> {
        self.path.as_ref().map_or("-".into(), |path| path.to_string_lossy().into())
    }

    pub(super) fn open(&self) -> io::Result<File> {
        self.path.as_ref().map_or_else(standard_input, File::open)
    }
}

/// In order of name, at any depth, without the markers and hidden files that other tools leave.
fn files_in(folder: &Path, format: Option<Format>) -> Result<Vec<PathBuf>, String> {
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !matches!(entry.file_name().as_encoded_bytes().first(), Some(b'.' | b'_'))
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_shown)
    {
        let path = entry
            .map_err(|error| format!("cannot read {}: {error}", folder.display()))?
            .into_path();
        let is_data = format.or(Format::of_name(&path)).is_some()
            || super::format::extension(&path).is_none();
        if path.is_file() && is_data {
            files.push(path);
        } else if path.is_file() {
            tracing::warn!(
                "{} is left out, as its name gives no format; --format reads every file",
                path.display()
            );
        }
    }
    if files.is_empty() {
        return Err(format!("the folder {} holds no file to read", folder.display()));
    }
    Ok(files)
}

/// Without the standard library's buffer, which would only add a copy.
fn standard_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}
