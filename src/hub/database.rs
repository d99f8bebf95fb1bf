//! Claims a data folder, and opens its database in a state that can be trusted.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::error::{HubError, Result};
use crate::files::{claim_folder, disk_space, folder_of, open_private, sync_folder};
use crate::sql::{Sql, migrate};

/// Entry N makes version N + 1 of the stored data from version N. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
/// A larger database is not read through at each start. Damage there is named when it is met.
const MOST_CHECKED_BYTES: u64 = 128 << 20;
const MOST_LOG_BYTES: u64 = 64 << 20;
/// Twice SQLite's usual size makes a large load a tenth quicker. More than that gains nothing.
const PAGE_BYTES: u64 = 8192;
/// Freeing a payload takes a commit, and so some room. This file is that room, on a disk that fills.
const BALLAST: &str = "ballast";
const BALLAST_BYTES: usize = 1 << 20;

pub(super) struct Database {
    pub path: PathBuf,
    pub connection: Connection,
    /// Locked while the hub runs. It holds the number of the last job, as a witness.
    lock: File,
    last_job: i64,
}

impl Database {
    pub fn open(folder: &Path) -> Result<Self> {
        let name = folder.display();
        let path = folder.join("hub.db");
        let unusable =
            |error| HubError::Settings(format!("cannot keep the hub's data in {name}: {error}"));
        let lock = claim_folder(folder, "lock").map_err(unusable)?.ok_or_else(|| {
            HubError::Settings(format!(
                "another hub is using {name}; stop it, or choose another data_dir"
            ))
        })?;
        // Recovering from a crash may need the room.
        let _ = fs::remove_file(folder.join(BALLAST));
        let bytes = open_private(&path).and_then(|file| file.metadata()).map_err(unusable)?.len();
        let mut connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if bytes <= MOST_CHECKED_BYTES {
            check(&connection)?;
        }
        if bytes == 0 {
            connection.pragma_update(None, "page_size", PAGE_BYTES as i64)?;
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        tune(&connection, folder)?;
        let version = migrate(&mut connection, MIGRATIONS)?;
        let known = MIGRATIONS.len();
        if version > known {
            return Err(HubError::Settings(format!(
                "the data in {name} has version {version}, and this chunkrelay knows versions up to {known}; upgrade it"
            )));
        }
        sync_folder(folder)?;
        let mut database = Self { path, connection, lock, last_job: 0 };
        database.name_lost_jobs()?;
        database.take_on_ballast();
        Ok(database)
    }

    /// SQLite takes damage in the middle of its log for a torn tail, and drops the rest silently.
    fn name_lost_jobs(&mut self) -> Result<()> {
        let mut text = String::new();
        let _ = self.lock.read_to_string(&mut text);
        let witnessed = text.trim().parse().unwrap_or(0);
        let stored = self.stored_last_job()?;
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

    /// Only where there is room to spare.
    pub fn take_on_ballast(&self) {
        let folder = folder_of(&self.path);
        let has_room = || disk_space(folder).is_ok_and(|[free, _]| free > 4 * BALLAST_BYTES as u64);
        if !folder.join(BALLAST).exists() && has_room() {
            // Zeros might be compressed to nothing.
            let mut noise = vec![0; BALLAST_BYTES];
            fastrand::Rng::new().fill(&mut noise);
            let _ = fs::write(folder.join(BALLAST), noise);
        }
    }

    pub fn drop_ballast(&self) {
        let _ = fs::remove_file(folder_of(&self.path).join(BALLAST));
    }

    /// Gives unused space back to the disk.
    pub fn shrink(&self) -> rusqlite::Result<()> {
        let mut vacuum = self.connection.prepare("PRAGMA incremental_vacuum")?;
        vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>()?;
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }
}

fn check(connection: &Connection) -> Result<()> {
    match connection.value::<String>("PRAGMA quick_check(1)", [])? {
        Some(flaw) if flaw != "ok" => Err(HubError::damaged_database(flaw.replace('\n', " "))),
        _ => Ok(()),
    }
}

/// Makes each commit durable, and keeps the log to a small share of the disk.
fn tune(connection: &Connection, folder: &Path) -> Result<()> {
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         PRAGMA cache_size = -65536; PRAGMA temp_store = MEMORY;",
    )?;
    let [_, disk_bytes] = disk_space(folder)?;
    let log_pages = (MOST_LOG_BYTES.min(disk_bytes / 50) / PAGE_BYTES).max(100);
    Ok(connection.pragma_update(None, "wal_autocheckpoint", log_pages as i64)?)
}

pub(super) fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(1))?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}
