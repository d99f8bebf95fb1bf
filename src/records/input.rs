//! Where bytes come from: a file, a pipe or standard input.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Debug)]
pub struct Input {
    /// `None` is standard input.
    path: Option<PathBuf>,
    pub metadata: Metadata,
}

impl Input {
    /// The inputs that `paths` name, where `-`, or no path at all, is standard input. A mistake in
    /// the last is found before any work is done on the first.
    pub fn find(paths: &[PathBuf]) -> Result<Vec<Self>, String> {
        let standard = [PathBuf::from("-")];
        let find = |path: &PathBuf| {
            Self::at(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        if paths.is_empty() { &standard } else { paths }.iter().map(find).collect()
    }

    fn at(path: &PathBuf) -> io::Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self { path: None, metadata: standard_input()?.metadata()? });
        }
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Err(io::Error::other("it is a folder; name the files in it"));
        }
        // Opening a pipe would block, and closing it again would end its writer.
        if metadata.is_file() {
            File::open(path)?;
        }
        Ok(Self { path: Some(path.clone()), metadata })
    }

    pub fn is_standard(&self) -> bool {
        self.path.is_none()
    }

    /// As rejects and messages give it.
    pub fn name(&self) -> Arc<str> {
        self.path.as_ref().map_or("-".into(), |path| path.to_string_lossy().into())
    }

    pub(super) fn open(&self, bytes_read: Arc<AtomicU64>) -> io::Result<impl Read + Send + use<>> {
        Ok(Counted {
            file: self.path.as_ref().map_or_else(standard_input, File::open)?,
            bytes_read,
        })
    }
}

/// Without the standard library's buffer, which would only add a copy.
fn standard_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

struct Counted {
    file: File,
    bytes_read: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.bytes_read.fetch_add(read as u64, Relaxed);
        Ok(read)
    }
}
