//! The seam between the operations and the database: connections, parameters and rows.

use std::{fmt::Display, path::Path, str::FromStr};

use codeybox_model::Time;
use rusqlite::{Connection, ErrorCode, OpenFlags, types::Value};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result};

const MIGRATIONS: &[M] = &[M::up(include_str!("../../../migrations/0001_initial.sql"))];

pub fn open_writer(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    connection.set_prepared_statement_cache_capacity(96);
    Migrations::from_slice(MIGRATIONS).to_latest(&mut connection).map_err(|error| match error {
        rusqlite_migration::Error::MigrationDefinition(MigrationDefinitionError::DatabaseTooFarAhead) => {
            failure("it was written by a newer CodeyBox; upgrade this one")
        }
        other => failure(other),
    })?;
    Ok(connection)
}

pub fn open_reader(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

pub fn failure(error: impl Display) -> Error {
    Error::Database(error.to_string())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        // Growing the WAL's shared-memory index on a full disk is reported as an I/O error.
        let index_full = error.sqlite_error().is_some_and(|e| e.extended_code == rusqlite::ffi::SQLITE_IOERR_SHMSIZE);
        if index_full || error.sqlite_error_code() == Some(ErrorCode::DiskFull) { Self::Full } else { failure(error) }
    }
}

#[derive(Clone, Copy)]
pub struct Sql<'a>(&'a Connection);

impl<'a> Sql<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self(connection)
    }

    /// Returns the number of rows changed.
    pub fn execute(self, sql: &str, params: impl IntoIterator<Item = Param>) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(bind(params))?)
    }

    pub fn all<T>(
        self,
        sql: &str,
        params: impl IntoIterator<Item = Param>,
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.0.prepare_cached(sql)?.query_and_then(bind(params), |row| read(Row(row)))?.collect()
    }

    pub fn first<T>(
        self,
        sql: &str,
        params: impl IntoIterator<Item = Param>,
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0.prepare_cached(sql)?.query_and_then(bind(params), |row| read(Row(row)))?.next().transpose()
    }
}

fn bind(params: impl IntoIterator<Item = Param>) -> impl rusqlite::Params {
    rusqlite::params_from_iter(params.into_iter().map(|param| param.0))
}

#[derive(Clone)]
pub struct Param(Value);

pub fn text(value: impl Display) -> Param {
    Param(Value::Text(value.to_string()))
}

pub fn int(value: impl Into<i64>) -> Param {
    Param(Value::Integer(value.into()))
}

pub fn time(value: Time) -> Param {
    int(value.timestamp_micros())
}

pub fn blob(value: Vec<u8>) -> Param {
    Param(Value::Blob(value))
}

pub fn json(value: &impl Serialize) -> Result<Param> {
    Ok(Param(Value::Text(serde_json::to_string(value).map_err(failure)?)))
}

pub fn nullable(value: Option<Param>) -> Param {
    value.unwrap_or(Param(Value::Null))
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a rusqlite::Row<'a>);

impl<'a> Row<'a> {
    pub fn int(self, column: usize) -> Result<i64> {
        Ok(self.0.get(column)?)
    }

    pub fn count(self, column: usize) -> Result<u32> {
        Ok(self.0.get(column)?)
    }

    pub fn time(self, column: usize) -> Result<Time> {
        Time::from_timestamp_micros(self.int(column)?).ok_or_else(|| failure("a stored time is out of range"))
    }

    pub fn blob(self, column: usize) -> Result<Vec<u8>> {
        Ok(self.0.get(column)?)
    }

    pub fn text<T: FromStr<Err: Display>>(self, column: usize) -> Result<T> {
        self.0.get_ref(column)?.as_str().map_err(failure)?.parse().map_err(failure)
    }

    pub fn optional_text(self, column: usize) -> Result<Option<String>> {
        Ok(self.0.get(column)?)
    }

    /// NULL reads as JSON's null.
    pub fn json<T: DeserializeOwned>(self, column: usize) -> Result<T> {
        let text = self.0.get_ref(column)?.as_str_or_null().map_err(failure)?;
        serde_json::from_str(text.unwrap_or("null")).map_err(failure)
    }
}
