//! Claims a data folder, and opens its database in a state that can be trusted.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::error::{HubError, Result};
use crate::sql::{Sql, migrate};

/// Entry N makes version N + 1 of the stored data from version N. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
/// A larger database is not read through at each start. Damage there is named when it is met.
const MOST_CHECKED_BYTES: u64 = 128 << 20;

pub(super) struct Database {
    pub path: PathBuf,
    pub connection: Connection,
    /// Locked while the hub runs. It holds the number of the last job, as a witness.
    lock: File,
    last_job: i64,
}

impl Database {
    pub fn open(folder: &Path) -> Result<Self> {
        let (name, path) = (folder.display(), folder.join("hub.db"));
        let open_private = |path: &Path| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(path)
        };
        let unusable =
            |error| HubError::Settings(format!("cannot keep the hub's data in {name}: {error}"));
        let lock = open_private(&folder.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => HubError::Settings(format!(
                "another hub is using {name}; stop it, or choose another data_dir"
            )),
            TryLockError::Error(error) => unusable(error),
        })?;
        let bytes = open_private(&path).and_then(|file| file.metadata()).map_err(unusable)?.len();
        let mut connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if bytes <= MOST_CHECKED_BYTES
            && let Some(flaw) = connection
                .value::<String>("PRAGMA quick_check(1)", [])?
                .filter(|verdict| verdict != "ok")
        {
            return Err(HubError::damaged_database(flaw.replace('\n', " ")));
        }
        if bytes == 0 {
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 16384; PRAGMA temp_store = MEMORY;",
        )?;
        let (version, known) = (migrate(&mut connection, MIGRATIONS)?, MIGRATIONS.len());
        if version > known {
            return Err(HubError::Settings(format!(
                "the data in {name} has version {version}, and this chunkrelay knows versions up to {known}; upgrade it"
            )));
        }
        File::open(folder)?.sync_all()?;
        let mut database = Self { path, connection, lock, last_job: 0 };
        database.name_lost_jobs()?;
        Ok(database)
    }

    /// SQLite takes damage in the middle of its log for a torn tail, and drops the rest silently.
    fn name_lost_jobs(&mut self) -> Result<()> {
        let mut text = String::new();
        let _ = self.lock.read_to_string(&mut text);
        let (witnessed, stored) = (text.trim().parse().unwrap_or(0), self.stored_last_job()?);
        if witnessed > stored {
            tracing::error!(
                event = "damaged",
                "{} or its log is damaged or out of date: jobs {} to {witnessed} are lost; push them again",
                self.path.display(),
                stored + 1
            );
            // Their ids must not come to mean other jobs.
            self.connection.run("DELETE FROM sqlite_sequence WHERE name = 'jobs'", [])?;
            self.connection.run("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", [witnessed])?;
        }
        Ok(())
    }

    fn stored_last_job(&self) -> Result<i64> {
        Ok(self
            .connection
            .value("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", [])?
            .unwrap_or(0))
    }

    /// To be called after a commit, so that the witness is never ahead.
    pub fn witness(&mut self) {
        if let Some(job) = self.stored_last_job().ok().filter(|&job| job != self.last_job) {
            self.last_job = job;
            let _ = self.lock.write_all_at(format!("{job:20}\n").as_bytes(), 0);
        }
    }

    /// Gives unused space back to the disk.
    pub fn shrink(&self) -> rusqlite::Result<()> {
        let mut vacuum = self.connection.prepare("PRAGMA incremental_vacuum")?;
        vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>()?;
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }
}

pub(super) fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(1))?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}
