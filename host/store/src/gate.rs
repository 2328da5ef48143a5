//! The write gate: one thread that owns the one writing connection.
//!
//! Writes that wait together share a commit, each in a savepoint of its own, so a busy service syncs the disk less
//! often than it writes.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
};

use chrono::{SubsecRound, Utc};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::{
    Error, Result, Signals, Transaction, View,
    sql::{Sql, failure},
};

const MAX_BATCH: usize = 64;

pub struct Gate(mpsc::Sender<Box<dyn Job>>);

trait Job: Send {
    /// An error means that what the job wrote must be undone.
    fn run(&mut self, transaction: &mut Transaction) -> Result<()>;

    fn reply(self: Box<Self>, committed: Result<()>);
}

struct Write<F, T> {
    write: Option<F>,
    result: Result<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&mut Transaction) -> Result<T> + Send> Job for Write<F, T> {
    fn run(&mut self, transaction: &mut Transaction) -> Result<()> {
        let write = self.write.take();
        if let Ok(Some(result)) = catch_unwind(AssertUnwindSafe(|| write.map(|write| write(transaction)))) {
            self.result = result;
        }
        self.result.as_ref().map(drop).map_err(Error::clone)
    }

    fn reply(self: Box<Self>, committed: Result<()>) {
        let _ = self.reply.send(committed.and(self.result));
    }
}

impl Gate {
    pub fn open(connection: Connection, signals: Arc<Signals>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn Job>>();
        let writer = move || {
            while let Ok(first) = jobs.recv() {
                let mut batch: Vec<_> = [first].into_iter().chain(jobs.try_iter().take(MAX_BATCH)).collect();
                let committed = commit(&connection, &mut batch, &signals);
                if !connection.is_autocommit() {
                    let _ = connection.execute_batch("ROLLBACK");
                }
                batch.into_iter().for_each(|job| job.reply(committed.clone()));
            }
        };
        std::thread::Builder::new().name("store-writer".into()).spawn(writer).map_err(failure)?;
        Ok(Self(sender))
    }

    pub async fn submit<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let job = Write { write: Some(write), result: Err(failure("a write panicked")), reply };
        self.0.send(Box::new(job)).map_err(failure)?;
        replied.await.map_err(failure)?
    }
}

fn commit(connection: &Connection, batch: &mut [Box<dyn Job>], signals: &Signals) -> Result<()> {
    let sql = Sql::new(connection);
    sql.execute("BEGIN IMMEDIATE", [])?;
    let now = Utc::now().trunc_subsecs(6);
    let mut transaction = Transaction { view: View { sql }, now, logged_events: false, changed_queue: false };
    for job in batch {
        transaction.now = Utc::now().trunc_subsecs(6);
        sql.execute("SAVEPOINT job", [])?;
        if let Err(error) = job.run(&mut transaction) {
            // On some errors, such as a full disk, SQLite has already undone the whole transaction.
            if connection.is_autocommit() {
                return Err(error);
            }
            sql.execute("ROLLBACK TO job", [])?;
        }
        sql.execute("RELEASE job", [])?;
    }
    sql.execute("COMMIT", [])?;
    if transaction.logged_events {
        signals.events.send_replace(());
    }
    if transaction.changed_queue {
        signals.queue.notify_one();
    }
    Ok(())
}
