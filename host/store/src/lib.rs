//! All of CodeyBox's SQL.
//!
//! Callers see operations: those that only read are on [`View`], those that write are on [`Transaction`]. A change to
//! an item, its events and its idempotency record commit together or not at all.

mod events;
mod gate;
mod idempotency;
mod items;
mod queue;
mod sandboxes;
mod sql;
mod workers;

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use codeybox_model::{Halt, Refusal, Time};
pub use idempotency::{IdempotencyKey, Reply};
pub use items::{Filter, Lease};
use rusqlite::Connection;
pub use sandboxes::{SandboxRow, WarmRecord};
use tokio::sync::{Notify, Semaphore, watch};

use crate::{gate::Gate, sql::Sql};

const MAX_READERS: usize = 64;
const MAX_IDLE_READERS: usize = 4;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the worker no longer holds the item")]
    Fenced,
    #[error("state store full")]
    Full,
    #[error("the state store failed: {0}")]
    Database(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Fenced => Self::Fenced,
            Error::Full => Self::DiskFull(error.to_string()),
            other => Self::Transient(other.to_string()),
        }
    }
}

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    path: PathBuf,
    gate: Gate,
    signals: Arc<Signals>,
    readers: Arc<Semaphore>,
    idle_readers: Mutex<Vec<Connection>>,
}

/// Signals carry nothing: whoever gets one reads the store again.
#[derive(Default)]
struct Signals {
    events: watch::Sender<()>,
    queue: Notify,
}

/// The store at one instant.
pub struct View<'a> {
    sql: Sql<'a>,
}

pub struct Transaction<'a> {
    view: View<'a>,
    now: Time,
    logged_events: bool,
    changed_queue: bool,
}

impl<'a> Deref for Transaction<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl Transaction<'_> {
    pub fn now(&self) -> Time {
        self.now
    }
}

impl Store {
    /// Opens the database, creating or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self> {
        let signals = Arc::<Signals>::default();
        Ok(Self(Arc::new(Shared {
            path: path.into(),
            gate: Gate::open(sql::open_writer(path)?, signals.clone())?,
            signals,
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            idle_readers: Mutex::default(),
        })))
    }

    /// Reads on a connection of their own, so they never wait for the writer.
    pub async fn read<T: Send + 'static>(&self, read: impl FnOnce(&View) -> Result<T> + Send + 'static) -> Result<T> {
        let permit = self.0.readers.clone().acquire_owned().await.map_err(sql::failure)?;
        let shared = self.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let idle = || shared.idle_readers.lock().unwrap_or_else(PoisonError::into_inner);
            let reused = idle().pop();
            let mut connection = reused.map_or_else(|| sql::open_reader(&shared.path), Ok)?;
            let result = read(&View { sql: Sql::new(&*connection.transaction()?) });
            let mut idle = idle();
            if idle.len() < MAX_IDLE_READERS {
                idle.push(connection);
            }
            result
        });
        task.await.map_err(sql::failure)?
    }

    /// Returns once the change is on disk. An error undoes all of it.
    pub async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.gate.submit(write).await
    }

    /// Changes whenever events have been logged.
    pub fn event_signal(&self) -> watch::Receiver<()> {
        self.0.signals.events.subscribe()
    }

    /// Completes when the dispatcher, its one caller, should look at the queue again.
    pub async fn queue_changed(&self) {
        self.0.signals.queue.notified().await;
    }
}
