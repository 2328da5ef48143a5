//! The seam between the operations and the database. Operations write SQL that [`sqlite`] and [`postgres`] both take,
//! with parameters as `?1`.

pub mod postgres;
pub mod sqlite;
mod values;

use std::{fmt::Display, path::PathBuf};

use codeybox_model::{Time, secrets::Secret};
use tokio_util::task::AbortOnDropHandle;
pub use values::{Param, Row, blob, int, json, nullable, text, time};

use crate::{Error, Result};

/// In SQLite's dialect.
const MIGRATIONS: [&str; 1] = [include_str!("../../../../migrations/0001_initial.sql")];
const TOO_NEW: &str = "it was written by a newer CodeyBox; upgrade this one";

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    /// A `postgres://` URL, which may hold a password.
    Postgres(Secret),
}

/// What a write has to tell those who wait.
#[derive(Clone, Copy, Default)]
pub struct News {
    pub events: bool,
    pub queue: bool,
}

/// Why a write cannot begin yet. Asking has already waited a little.
pub enum Obstacle {
    /// Another connection writes.
    Locked,
    Unreachable,
}

/// Every method blocks.
pub trait Connection: Send {
    /// Returns the number of rows changed.
    fn execute(&self, sql: &str, params: Vec<Param>) -> Result<usize>;

    /// Hands rows to `take` for as long as that returns true.
    fn query(&self, sql: &str, params: Vec<Param>, take: &mut dyn FnMut(Row) -> Result<bool>) -> Result<()>;

    fn begin_read(&mut self) -> Result<()>;

    /// Until it ends, no other connection to the database writes.
    fn begin_write(&mut self) -> Result<Option<Obstacle>>;

    /// An error means that nothing was written.
    fn commit(&mut self, news: News) -> Result<()>;

    /// Ends any transaction, and undoes what it wrote.
    fn roll_back(&mut self);

    /// False if the database has given up the whole transaction, as on a full disk or a broken connection.
    fn is_in_transaction(&self) -> bool;

    /// By the database's clock, which is the one that all its clients share.
    fn now(&self) -> Time;

    /// This and the next two are for a database that does not reuse and return its own space.
    fn free_pages(&self) -> Result<u32> {
        Ok(0)
    }

    fn vacuum(&self) -> Result<()> {
        Ok(())
    }

    /// Stops a vacuum, from another thread.
    fn interrupter(&self) -> Box<dyn Fn() + Send + Sync> {
        Box::new(|| {})
    }
}

impl Database {
    /// Creates or migrates it as needed.
    pub(crate) fn open_writer(&self) -> Result<Box<dyn Connection>> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::open_writer(path)?),
            // On a thread of its own, because the caller's may be driving another runtime.
            Self::Postgres(url) => Box::new(std::thread::scope(|scope| {
                scope
                    .spawn(|| postgres::Session::open(url)?.migrated())
                    .join()
                    .map_err(|_| failure("connecting panicked"))?
            })?),
        })
    }

    /// Tells `hear` of other processes' writes, for as long as the result is kept.
    pub(crate) fn listen(
        &self,
        hear: impl Fn(News) + Clone + Send + Sync + 'static,
    ) -> Result<Option<AbortOnDropHandle<()>>> {
        match self {
            Self::Sqlite(_) => Ok(None),
            Self::Postgres(url) => Ok(Some(AbortOnDropHandle::new(postgres::Server::new(url)?.listen(hear)))),
        }
    }

    pub(crate) fn open_reader(&self) -> Result<Box<dyn Connection>> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::open_reader(path)?),
            Self::Postgres(url) => Box::new(postgres::Session::open(url)?),
        })
    }
}

pub fn failure(error: impl Display) -> Error {
    Error::Database(error.to_string())
}

#[derive(Clone, Copy)]
pub struct Sql<'a>(pub &'a dyn Connection);

impl Sql<'_> {
    /// Returns the number of rows changed.
    pub fn execute(self, sql: &str, params: impl IntoIterator<Item = Param>) -> Result<usize> {
        self.0.execute(sql, params.into_iter().collect())
    }

    pub fn all<T>(
        self,
        sql: &str,
        params: impl IntoIterator<Item = Param>,
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.0.query(sql, params.into_iter().collect(), &mut |row| {
            read(row).map(|value| all.push(value)).map(|()| true)
        })?;
        Ok(all)
    }

    pub fn first<T>(
        self,
        sql: &str,
        params: impl IntoIterator<Item = Param>,
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut first = None;
        self.0.query(sql, params.into_iter().collect(), &mut |row| {
            read(row).map(|value| first.replace(value).is_some())
        })?;
        Ok(first)
    }
}
