//! Events in an SQLite database, which components on one machine can share.

use std::io;
use std::path::Path;
use std::time::Duration;

use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior, params_from_iter};

use super::{Access, Connection, Filter, Take, VERSION, away, check_version};
use crate::files::open_private;
use crate::sql::Sql;
use crate::tracking::event::{Entry, Event};
use crate::tracking::segment::Segment;
use crate::units::Timestamp;

/// The database may be the user's own, so its `user_version` is left alone.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS events (
        time TEXT NOT NULL, reference TEXT NOT NULL, event TEXT NOT NULL, source TEXT NOT NULL,
        batch TEXT, job TEXT, detail TEXT
    );
    -- This fails if another program has a table of that name, which must not be taken over.
    SELECT time, reference, event, source, batch, job, detail FROM events WHERE false;
    CREATE INDEX IF NOT EXISTS events_by_reference ON events (reference);
    CREATE TABLE IF NOT EXISTS events_spools (spool TEXT PRIMARY KEY, segment TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS events_version (version INTEGER PRIMARY KEY);";
const LOCK_TIME: Duration = Duration::from_secs(10);
/// So that pruning never keeps writers out for long.
const PRUNED_AT_A_TIME: i64 = 100_000;

pub(super) struct Sqlite(rusqlite::Connection);

pub(super) fn open(path: &Path, access: Access) -> io::Result<Sqlite> {
    // Closing a second handle would drop the locks that SQLite holds in this process.
    if access == Access::Write && !path.exists() {
        open_private(path)?;
    }
    // SQLite would not say why a file cannot be opened.
    std::fs::metadata(path)?;
    let sqlite = Sqlite::connect(path, access).map_err(failed)?;
    let version = sqlite.0.value("SELECT max(version) FROM events_version", []).map_err(failed)?;
    check_version(version.unwrap_or(0))?;
    Ok(sqlite)
}

fn failed(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => away(error),
        _ => io::Error::other(error),
    }
}

impl Sqlite {
    fn connect(path: &Path, access: Access) -> rusqlite::Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut db = rusqlite::Connection::open_with_flags(path, flags)?;
        db.busy_timeout(LOCK_TIME)?;
        db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 8192",
        )?;
        if access == Access::Write {
            db.execute_batch("PRAGMA page_size = 8192; PRAGMA journal_mode = WAL")?;
            let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            change.execute_batch(TABLES)?;
            change.run(
                "INSERT INTO events_version SELECT ? WHERE NOT EXISTS (SELECT 1 FROM events_version)",
                [VERSION],
            )?;
            change.commit()?;
        }
        Ok(Self(db))
    }

    fn insert(&mut self, spool: &str, segment: &Segment) -> rusqlite::Result<()> {
        let change = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let note = "INSERT INTO events_spools VALUES (?1, ?2)
                    ON CONFLICT DO UPDATE SET segment = ?2 WHERE segment != ?2";
        let is_new = change.run(note, (spool, &segment.id))? == 1;
        if is_new {
            for entry in &segment.entries {
                insert_entry(&change, entry, &segment.source)?;
            }
        }
        change.commit()
    }

    fn select(&self, filter: &Filter, take: Take<'_>) -> rusqlite::Result<()> {
        let (sql, values) = filter.as_sql();
        let mut query = self.0.prepare(&sql)?;
        let mut rows = query.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            let (time, reference, event, source, batch, job, detail) = row.try_into()?;
            if take(Event { time, reference, event, source, batch, job, detail }).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn delete(&self, before: Timestamp) -> rusqlite::Result<u64> {
        let bounds = "SELECT (SELECT min(rowid) FROM events), (SELECT max(rowid) FROM events)";
        let Some((Some::<i64>(first), Some(last))) = self.0.row(bounds, [])? else { return Ok(0) };
        let mut deleted = 0;
        for start in (first..=last).step_by(PRUNED_AT_A_TIME as usize) {
            let sql = "DELETE FROM events WHERE rowid >= ? AND rowid < ? AND time < ?";
            deleted += self.0.run(sql, (start, start + PRUNED_AT_A_TIME, before.to_string()))?;
        }
        Ok(deleted as u64)
    }
}

/// One statement for a whole entry saves binding six columns for each row.
fn insert_entry(db: &rusqlite::Connection, entry: &Entry, source: &str) -> rusqlite::Result<usize> {
    let Entry { time, kind, batch, job, detail, references } = entry;
    let items = references.iter().collect::<Vec<_>>().join(&b',');
    let list = format!("[{}]", String::from_utf8_lossy(&items));
    db.run(
        "INSERT OR FAIL INTO events (time, event, source, batch, job, detail, reference)
         SELECT ?, ?, ?, ?, ?, ?, value FROM json_each(?)",
        (time.to_string(), kind, source, batch, job, detail, list),
    )
}

impl Connection for Sqlite {
    fn commit(&mut self, spool: &str, segment: &Segment, _: bool) -> io::Result<()> {
        self.insert(spool, segment).map_err(failed)
    }

    fn each(&mut self, filter: &Filter, take: Take<'_>) -> io::Result<()> {
        self.select(filter, take).map_err(failed)
    }

    fn prune(&mut self, before: Timestamp) -> io::Result<u64> {
        self.delete(before).map_err(failed)
    }
}
