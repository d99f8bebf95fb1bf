//! The checkpoint's format: one line of JSON, and then a line with its hash.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::records::Input;

const VERSION: u32 = 1;

/// The start of a file: its length, and the XXH3 hash of those bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub bytes: u64,
    pub hash: u64,
}

/// How far into the input everything has settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub records: u64,
    /// The XXH3 hash of those records, as they were sent.
    pub input_hash: u64,
    /// Pieces of the input that were rejected without being sent.
    pub unreadable: u64,
    /// Those, and the records that servers refused.
    pub rejected: u64,
    pub written: u64,
    /// The index of a record that succeeded.
    pub known_good: Option<u64>,
}

impl Progress {
    pub fn is_empty(&self) -> bool {
        self.records == 0 && self.unreadable == 0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    version: u32,
    run_id: u64,
    /// Hashed, since a command can hold a password.
    settings: BTreeMap<String, u64>,
    pub progress: Progress,
    pub output: Extent,
    pub rejects: Extent,
}

impl Checkpoint {
    pub fn fresh(settings: &BTreeMap<&str, String>) -> Self {
        let hashed =
            |(&flag, value): (&&str, &String)| (flag.into(), XxHash3_64::oneshot(value.as_bytes()));
        Self {
            version: VERSION,
            run_id: fastrand::u64(..),
            settings: settings.iter().map(hashed).collect(),
            progress: Progress::default(),
            output: Extent::default(),
            rejects: Extent::default(),
        }
    }

    /// A flag that is set differently in the two.
    pub fn changed_setting<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        let mut flags = self.settings.keys().chain(other.settings.keys());
        flags.find(|&flag| self.settings.get(flag) != other.settings.get(flag)).map(String::as_str)
    }

    /// What idempotency keys start with. Only the consumed input is checked on resuming, so the
    /// name changes whenever the rest may have: a server must never match old results to new records.
    pub fn lane_name(&self, inputs: &[Input]) -> String {
        let stamp = |Input { metadata: file, .. }: &Input| {
            if file.is_file() {
                format!("{} {}.{} ", file.len(), file.mtime(), file.mtime_nsec())
            } else {
                fastrand::u64(..).to_string()
            }
        };
        let stamps: String = inputs.iter().map(stamp).collect();
        format!("chunkrelay-{:016x}", XxHash3_64::oneshot_with_seed(self.run_id, stamps.as_bytes()))
    }

    pub fn encode(&self) -> serde_json::Result<String> {
        let json = serde_json::to_string(self)?;
        Ok(format!("{json}\n{:016x}\n", XxHash3_64::oneshot(json.as_bytes())))
    }

    /// The error completes "the checkpoint ...".
    pub fn decode(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut lines = text.split(|&byte| byte == b'\n');
        let json = lines.next().unwrap_or_default();
        if let Ok(Versioned { version }) = serde_json::from_slice(json)
            && version > VERSION
        {
            return Err(format!(
                "has format {version}, from a newer chunkrelay, which can resume it"
            ));
        }
        let hash = format!("{:016x}", XxHash3_64::oneshot(json));
        let is_whole = lines.next() == Some(hash.as_bytes());
        serde_json::from_slice(json).ok().filter(|_| is_whole).ok_or_else(|| "is damaged".into())
    }
}
