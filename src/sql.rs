//! Short ways to use SQLite: statements that are prepared once, typed columns, and migrations.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Sql {
    /// Returns how many rows changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    /// The first row, as a tuple.
    fn row<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Option<T>>;

    fn rows<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Vec<T>>;

    /// The first column of the first row. No row is the same as NULL.
    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.row(sql, params)?.and_then(|(value,)| value))
    }

    fn column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self.rows(sql, params)?.into_iter().map(|(value,)| value).collect())
    }

    /// Whether the query gives any row.
    fn finds(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.row::<(i64,)>(sql, params)?.is_some())
    }
}

/// Anything that a whole row converts to.
pub trait Tuple: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> Tuple for T {}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn row<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, |row| row.try_into()).optional()
    }

    fn rows<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, |row| row.try_into())?.collect()
    }
}

/// A value in a blob, in postcard's format.
pub struct Packed<T>(pub T);

impl<T: Serialize> ToSql for Packed<T> {
    fn to_sql(&self, place: Assign) -> Result<()> {
        let blob = postcard::to_stdvec(&self.0);
        place.assign_transient_blob(
            blob.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?,
        )
    }
}

impl<T: DeserializeOwned> FromSql for Packed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        postcard::from_bytes(value.as_blob()?).map(Self).map_err(FromSqlError::other)
    }
}

/// Declares the id of a table's rows as a type of its own.
macro_rules! row_id {
    ($(#[$doc:meta])* $visibility:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $visibility struct $name(pub i64);

        impl rusqlite::ToSql for $name {
            fn to_sql(&self, place: rusqlite::types::Assign) -> rusqlite::Result<()> {
                place.assign_int(self.0)
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
                value.as_i64().map(Self)
            }
        }
    };
}

/// Stores plain enums under the names that serde gives them.
macro_rules! stored_by_name {
    ($($name:ty),*) => {$(
        impl rusqlite::ToSql for $name {
            fn to_sql(&self, place: rusqlite::types::Assign) -> rusqlite::Result<()> {
                place.assign_transient_text($crate::sql::name_of(self))
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
                let name = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(value.as_str()?);
                serde::Deserialize::deserialize(name).map_err(rusqlite::types::FromSqlError::other)
            }
        }
    )*};
}

pub(crate) use {row_id, stored_by_name};

/// The name that serde gives a plain enum's variant.
pub fn name_of(variant: &impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|name| name.as_str().map(String::from))
        .unwrap_or_default()
}

/// Brings a database to the last of `steps`, where step N makes version N from the one before.
/// Returns the version that it had, and changes nothing if that is a later one.
pub fn migrate(database: &mut Connection, steps: &[&str]) -> Result<usize> {
    let change = database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    let found = change.value::<u32>("PRAGMA user_version", [])?.unwrap_or(0) as usize;
    if found < steps.len() {
        steps[found..].iter().try_for_each(|step| change.execute_batch(step))?;
        change.pragma_update(None, "user_version", steps.len() as i64)?;
    }
    change.commit().map(|()| found)
}

#[test]
fn a_migration_keeps_the_data_and_happens_whole_or_not_at_all() {
    let mut database = Connection::open_in_memory().unwrap();
    let first = "CREATE TABLE t (a); INSERT INTO t VALUES (7)";
    let second = "ALTER TABLE t ADD b DEFAULT 8";
    assert_eq!(migrate(&mut database, &[first]).unwrap(), 0);
    assert!(migrate(&mut database, &[first, second, "nonsense"]).is_err());
    assert_eq!(migrate(&mut database, &[first, second]).unwrap(), 1);
    assert_eq!(migrate(&mut database, &[first]).unwrap(), 2);
    assert_eq!(database.rows::<(i64, i64)>("SELECT * FROM t", []).unwrap(), [(7, 8)]);
}
