//! Events in PostgreSQL, which any number of components can share.

use std::borrow::Cow;
use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use postgres::config::Host;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Config, NoTls};

use super::{Access, Connection, Filter, Take, VERSION, away, check_version};
use crate::records::text_of;
use crate::tracking::event::Event;
use crate::tracking::segment::Segment;
use crate::units::Timestamp;

/// Components that start together must not make the tables together.
const TABLES: &str = r#"
    SELECT pg_advisory_xact_lock(hashtext('chunkrelay events'));
    CREATE TABLE IF NOT EXISTS events (
        time timestamptz NOT NULL, reference text COLLATE "C" NOT NULL, event text NOT NULL,
        source text NOT NULL, batch text, job text, detail text
    );
    -- This fails if another program has a table of that name, which must not be taken over.
    SELECT time, reference, event, source, batch, job, detail FROM events WHERE false;
    CREATE INDEX IF NOT EXISTS events_by_reference ON events (reference);
    CREATE TABLE IF NOT EXISTS events_spools (spool text PRIMARY KEY, segment text NOT NULL);
    CREATE TABLE IF NOT EXISTS events_version (version integer PRIMARY KEY);"#;
/// The classes of SQLSTATE that pass by themselves: a broken connection, a clash of transactions, a
/// lack of resources, and a server that is stopping or starting.
const PASSING_CLASSES: [&str; 4] = ["08", "40", "53", "57"];
const CONNECT_TIME: Duration = Duration::from_secs(5);
const SILENCE_TIME: Duration = Duration::from_secs(30);
/// PostgreSQL counts from 2000.
const EPOCH_MICROSECONDS: i64 = 946_684_800_000_000;
/// The signature of COPY's binary format, with no flags and no extension.
const COPY_HEAD: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_END: i16 = -1;
const COPY_FIELDS: i16 = 7;
const COPY_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Address {
    config: Config,
    pub(super) shown: String,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any odd \
                       character in the password percent-encoded";
        let mut config: Config = text.parse().map_err(|_| example)?;
        // A bare @ in a password would make the rest of it the host, which is shown.
        let shown =
            without_secrets(&config).filter(|_| text.matches('@').count() < 2).ok_or(example)?;
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        let connect_time = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIME);
        config
            .application_name("chunkrelay")
            .connect_timeout(connect_time)
            .tcp_user_timeout(SILENCE_TIME)
            .keepalives_idle(SILENCE_TIME);
        Ok(Self { config, shown })
    }
}

fn without_secrets(config: &Config) -> Option<String> {
    let host = match config.get_hosts().first()? {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    };
    let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
    let port = config.get_ports().first().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("postgres://{user}{host}{port}/{}", config.get_dbname().unwrap_or_default()))
}

impl Address {
    pub(super) fn connect(&self, access: Access) -> io::Result<Client> {
        let mut client = self.config.connect(NoTls).map_err(failed)?;
        check_version(prepare_tables(&mut client, access).map_err(failed)?)?;
        Ok(client)
    }
}

/// Returns their version.
fn prepare_tables(client: &mut Client, access: Access) -> Result<i32, postgres::Error> {
    let has_tables: bool =
        client.query_one("SELECT to_regclass('events_version') IS NOT NULL", &[])?.try_get(0)?;
    if access == Access::Write && !has_tables {
        client.batch_execute(&format!(
            "{TABLES} INSERT INTO events_version VALUES ({VERSION}) ON CONFLICT DO NOTHING"
        ))?;
    }
    client.query_one("SELECT coalesce(max(version), 0) FROM events_version", &[])?.try_get(0)
}

fn failed(error: postgres::Error) -> io::Error {
    // The crate's own message is only the kind of error.
    let message =
        error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    let may_pass = match error.code() {
        Some(state) => PASSING_CLASSES.iter().any(|class| state.code().starts_with(class)),
        None => error.is_closed() || error.source().is_some_and(|cause| cause.is::<io::Error>()),
    };
    if may_pass { away(message) } else { io::Error::other(message) }
}

/// A writer for COPY wraps the crate's errors.
fn failed_to_write(error: io::Error) -> io::Error {
    error.downcast().map_or_else(|other| other, failed)
}

/// PostgreSQL's text cannot hold NUL, so it gets the symbol for that.
fn storable(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{2400}").into() } else { text.into() }
}

/// A field is its length, or -1 for NULL, and its bytes.
fn push_field(row: &mut Vec<u8>, bytes: Option<&[u8]>) {
    row.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
    row.extend_from_slice(bytes.unwrap_or_default());
}

fn push_text(row: &mut Vec<u8>, text: Option<&str>) {
    push_field(row, text.map(storable).as_deref().map(str::as_bytes));
}

/// In COPY's binary format, where all of a row but its reference can be made once for an entry.
fn write_rows(segment: &Segment, out: &mut impl Write) -> io::Result<()> {
    out.write_all(COPY_HEAD)?;
    for entry in &segment.entries {
        let time = (entry.time.0 - EPOCH_MICROSECONDS).to_be_bytes();
        let mut row = COPY_FIELDS.to_be_bytes().to_vec();
        push_field(&mut row, Some(&time));
        push_text(&mut row, Some(&entry.kind.to_string()));
        push_text(&mut row, Some(&segment.source));
        for text in [&entry.batch, &entry.job, &entry.detail] {
            push_text(&mut row, text.as_deref());
        }
        let shared = row.len();
        for reference in entry.references.iter() {
            row.truncate(shared);
            push_text(&mut row, Some(&text_of(serde_json::from_slice(reference)?)));
            out.write_all(&row)?;
        }
    }
    out.write_all(&COPY_END.to_be_bytes())
}

impl Connection for Client {
    fn commit(&mut self, spool: &str, segment: &Segment, _: bool) -> io::Result<()> {
        let mut change = self.transaction().map_err(failed)?;
        let note = "INSERT INTO events_spools VALUES ($1, $2)
                    ON CONFLICT (spool) DO UPDATE SET segment = $2 WHERE events_spools.segment != $2";
        if change.execute(note, &[&spool, &segment.id]).map_err(failed)? == 1 {
            let copy = "COPY events (time, event, source, batch, job, detail, reference) FROM STDIN BINARY";
            let mut rows =
                BufWriter::with_capacity(COPY_BUFFER_BYTES, change.copy_in(copy).map_err(failed)?);
            write_rows(segment, &mut rows).map_err(failed_to_write)?;
            let rows = rows.into_inner().map_err(|error| failed_to_write(error.into_error()))?;
            rows.finish().map_err(failed)?;
        }
        change.commit().map_err(failed)
    }

    fn each(&mut self, filter: &Filter, take: Take<'_>) -> io::Result<()> {
        let (sql, values) = filter.as_sql();
        let values = values.iter().map(|value| storable(value));
        let mut rows = self.query_raw(&sql, values).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            let optional = |column| row.try_get::<_, Option<String>>(column).map_err(failed);
            let text = |column| optional(column).map(Option::unwrap_or_default);
            let event = Event {
                time: Timestamp::of(row.try_get::<_, SystemTime>(0).map_err(failed)?).to_string(),
                reference: text(1)?,
                event: serde_json::from_value(text(2)?.into())?,
                source: text(3)?,
                batch: optional(4)?,
                job: optional(5)?,
                detail: optional(6)?,
            };
            if take(event).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn prune(&mut self, before: Timestamp) -> io::Result<u64> {
        self.execute(
            "DELETE FROM events WHERE time < $1::text::timestamptz",
            &[&before.to_string()],
        )
        .map_err(failed)
    }
}
