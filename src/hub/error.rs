//! What can go wrong with a hub.

use std::io;

use rusqlite::ErrorCode;

pub(super) type Result<T, E = HubError> = std::result::Result<T, E>;

/// Why a hub did not do what it was asked. Whichever it is, nothing has changed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HubError {
    /// The settings are wrong, or do not fit the stored data.
    #[error("{0}")]
    Settings(String),
    /// A line of a push is no document.
    #[error("line {line}: {why}; nothing of the push was stored")]
    Malformed {
        /// Counted from 1.
        line: u64,
        /// What is wrong with it.
        why: String,
    },
    /// The request cannot be read, or makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A push would not fit even in an empty queue.
    #[error("{0}")]
    TooLarge(String),
    /// An idempotency key came again, with another body.
    #[error("this Idempotency-Key belongs to job {job}, whose body was different")]
    KeyReused {
        /// The job that the key first made.
        job: String,
    },
    /// There is no such job, child, type or document.
    #[error("{0}")]
    NotFound(String),
    /// The queue or the disk is full. The same request may work later.
    #[error("{0}")]
    Full(String),
    /// The stored data is damaged.
    #[error("{0}")]
    Damaged(String),
    /// The stored data cannot be read or written just now.
    #[error("{0}")]
    Storage(String),
    /// The hub has stopped.
    #[error("the hub is stopping")]
    Stopped,
}

fn disk_is_full(cause: impl std::fmt::Display) -> HubError {
    HubError::Full(format!(
        "the hub's disk is full ({cause}); nothing that it has accepted is lost"
    ))
}

impl HubError {
    pub(super) fn damaged_database(cause: impl std::fmt::Display) -> Self {
        Self::Damaged(format!(
            "hub.db in the data folder is damaged ({cause}); restore the folder from a backup"
        ))
    }
}

impl From<rusqlite::Error> for HubError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => disk_is_full(error),
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
            | (
                _,
                FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..),
            ) => Self::damaged_database(error),
            _ => Self::Storage(format!("cannot use the hub's database: {error}")),
        }
    }
}

impl From<io::Error> for HubError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => disk_is_full(error),
            _ => Self::Storage(format!("cannot use the hub's data folder: {error}")),
        }
    }
}
