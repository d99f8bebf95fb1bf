//! Where events are kept. Each back end stores segments once, gives events back, and prunes them.

mod file;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

use super::event::{Event, Kind, as_tracked};
use super::segment::Segment;
use crate::units::Timestamp;

/// The version of the tables in an SQL back end.
const VERSION: i32 = 1;

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Backend {
    File(PathBuf),
    Sqlite(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(Box<postgres::Address>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// Makes the file or the tables, if need be.
    Write,
}

/// Which events are wanted.
#[derive(Clone, Default)]
pub struct Filter {
    pub reference: Option<String>,
    pub batch: Option<String>,
    pub source: Option<String>,
    pub event: Option<Kind>,
}

impl Filter {
    /// Columns, each with the value that it must have.
    fn conditions(&self) -> Vec<(&'static str, String)> {
        let reference =
            self.reference.as_deref().map(|reference| as_tracked(reference).into_owned());
        let all = [
            ("reference", reference),
            ("batch", self.batch.clone()),
            ("source", self.source.clone()),
            ("event", self.event.map(|kind| kind.to_string())),
        ];
        all.into_iter().filter_map(|(column, value)| Some((column, value?))).collect()
    }

    /// The query for an SQL back end, and the values of its `$1` and so on.
    fn as_sql(&self) -> (String, Vec<String>) {
        let mut sql =
            "SELECT time, reference, event, source, batch, job, detail FROM events WHERE true"
                .to_owned();
        let mut values = Vec::new();
        for (column, value) in self.conditions() {
            values.push(value);
            sql += &format!(" AND {column} = ${}", values.len());
        }
        (sql, values)
    }
}

pub(super) type Take<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

pub(super) trait Connection: Send {
    /// Stores the segment, unless it has been. That can be so only if it `is_in_doubt`, and is the
    /// last that its spool has offered.
    fn commit(&mut self, spool: &str, segment: &Segment, is_in_doubt: bool) -> io::Result<()>;

    /// In about the order in which they were stored.
    fn each(&mut self, filter: &Filter, take: Take<'_>) -> io::Result<()>;

    /// Returns how many events were older.
    fn prune(&mut self, before: Timestamp) -> io::Result<u64>;
}

impl Backend {
    pub(super) fn connect(&self, access: Access) -> io::Result<Box<dyn Connection>> {
        Ok(match self {
            Self::File(path) => Box::new(file::EventFile::open(path, access)?),
            Self::Sqlite(path) => Box::new(sqlite::open(path, access)?),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => Box::new(address.connect(access)?),
        })
    }

    /// The file that it writes, if it is on this machine.
    pub fn path(&self) -> Option<PathBuf> {
        match self {
            Self::File(path) | Self::Sqlite(path) => Some(path.clone()),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }

    pub fn each(
        &self,
        filter: &Filter,
        mut take: impl FnMut(Event) -> ControlFlow<()>,
    ) -> io::Result<()> {
        self.connect(Access::Read)?.each(filter, &mut take)
    }

    pub fn prune(&self, before: Timestamp) -> io::Result<u64> {
        self.connect(Access::Read)?.prune(before)
    }
}

/// The error of a back end that cannot be reached or is busy, which may pass by itself.
fn away(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, error.to_string())
}

pub(super) fn is_away(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotConnected
}

fn check_version(found: i32) -> io::Result<()> {
    if found <= VERSION {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "its tables have version {found}, and this chunkrelay knows versions up to {VERSION}; \
         upgrade it"
    )))
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = |rest: &str| PathBuf::from(rest.strip_prefix("//").unwrap_or(rest));
        match text.split_once(':').filter(|(_, rest)| !rest.is_empty()) {
            Some(("file", rest)) => Ok(Self::File(path(rest))),
            Some(("sqlite", rest)) => Ok(Self::Sqlite(path(rest))),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Box::new(text.parse()?))),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                Err("this build has no `postgres` feature".into())
            }
            _ => Err("write a back end as file:events.jsonl, sqlite:events.db or \
                      postgres://USER@HOST/DATABASE"
                .into()),
        }
    }
}

impl TryFrom<String> for Backend {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// With no password.
impl std::fmt::Display for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => write!(formatter, "file:{}", path.display()),
            Self::Sqlite(path) => write!(formatter, "sqlite:{}", path.display()),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => formatter.write_str(&address.shown),
        }
    }
}
