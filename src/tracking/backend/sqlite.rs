//! Events in an SQLite database, which components on one machine can share.

use std::io;
use std::path::Path;
use std::time::Duration;

use rusqlite::{OpenFlags, TransactionBehavior, params_from_iter};

use super::{Access, Connection, Filter, Take, VERSION, check_version};
use crate::files::open_private;
use crate::sql::Sql;
use crate::tracking::event::Event;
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
        open_private(path).map(drop)
    } else {
        std::fs::metadata(path).map(drop)
    }?;
    let connect = || {
        let mut db = rusqlite::Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        db.busy_timeout(LOCK_TIME)?;
        db.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 8192")?;
        if access == Access::Write {
            db.execute_batch("PRAGMA page_size = 8192; PRAGMA journal_mode = WAL")?;
            let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            change.execute_batch(TABLES)?;
            change.run("INSERT INTO events_version SELECT ? WHERE NOT EXISTS (SELECT 1 FROM events_version)", [VERSION])?;
            change.commit()?;
        }
        let version = db.value("SELECT max(version) FROM events_version", [])?;
        Ok((db, version.unwrap_or(0)))
    };
    let (db, version) = connect().map_err(failed)?;
    check_version(version).map(|()| Sqlite(db))
}

fn failed(error: rusqlite::Error) -> io::Error {
    io::Error::other(error)
}

impl Connection for Sqlite {
    fn commit(&mut self, spool: &str, segment: &Segment, _: bool) -> io::Result<()> {
        let mut commit = || {
            let change = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let note = "INSERT INTO events_spools VALUES (?1, ?2) ON CONFLICT DO UPDATE SET segment = ?2 WHERE segment != ?2";
            let is_new = change.run(note, (spool, &segment.id))? == 1;
            for entry in segment.entries.iter().filter(|_| is_new) {
                // One statement for a whole entry saves binding six columns for each row.
                let list =
                    [b"[", &entry.references.iter().collect::<Vec<_>>().join(&b',')[..], b"]"]
                        .concat();
                change.run(
                    "INSERT OR FAIL INTO events (time, event, source, batch, job, detail, reference)
                     SELECT ?, ?, ?, ?, ?, ?, value FROM json_each(?)",
                    (entry.time.to_string(), entry.kind, &segment.source, &entry.batch, &entry.job, &entry.detail, String::from_utf8_lossy(&list)),
                )?;
            }
            change.commit()
        };
        commit().map_err(failed)
    }

    fn each(&mut self, filter: &Filter, take: Take<'_>) -> io::Result<()> {
        let mut each = || {
            let sql = format!(
                "SELECT time, reference, event, source, batch, job, detail FROM events {}",
                filter.where_clause()
            );
            let mut query = self.0.prepare(&sql)?;
            let mut rows = query
                .query(params_from_iter(filter.conditions().into_iter().map(|(_, value)| value)))?;
            while let Some(row) = rows.next()? {
                let (time, reference, event, source, batch, job, detail) = row.try_into()?;
                if take(Event { time, reference, event, source, batch, job, detail }).is_break() {
                    break;
                }
            }
            Ok(())
        };
        each().map_err(failed)
    }

    fn prune(&mut self, before: Timestamp) -> io::Result<u64> {
        let prune = || {
            let bounds = self.0.row(
                "SELECT (SELECT min(rowid) FROM events), (SELECT max(rowid) FROM events)",
                [],
            )?;
            let Some((Some::<i64>(first), Some(last))) = bounds else { return Ok(0) };
            let prune_from = |start: i64| {
                let sql = "DELETE FROM events WHERE rowid >= ? AND rowid < ? AND time < ?";
                self.0
                    .run(sql, (start, start + PRUNED_AT_A_TIME, before.to_string()))
                    .map(|count| count as u64)
            };
            (first..=last).step_by(PRUNED_AT_A_TIME as usize).map(prune_from).sum()
        };
        prune().map_err(failed)
    }
}
