//! The formats, and the file names that stand for them.

use std::path::Path;

use clap::ValueEnum;

/// How records are laid out in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// One JSON value on each line
    #[value(alias = "ndjson")]
    Jsonl,
    /// A JSON array of records
    Json,
    /// Comma-separated values under a header
    Csv,
    /// Tab-separated values under a header
    Tsv,
    /// Apache Parquet
    #[value(alias = "pq")]
    Parquet,
    /// Any text, passed through line by line
    #[value(alias = "txt", alias = "log")]
    Lines,
    /// The rejects of an earlier run.
    #[value(skip)]
    Rejects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of_start(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

impl Format {
    pub fn is_a_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Parquet)
    }

    pub fn of_name(path: &Path) -> Option<Self> {
        Self::from_str(extension(path)?, true).ok()
    }
}

/// The extension under any that names a compression.
pub(super) fn extension(path: &Path) -> Option<&str> {
    let name =
        if Compression::of_name(path).is_some() { path.file_stem() } else { path.file_name() };
    Path::new(name?).extension()?.to_str()
}
