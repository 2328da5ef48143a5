//! Hands ready items to workers. It wakes on a signal or at the next deadline, and never polls the queue.

use std::time::Duration;

use chrono::Utc;
use codeybox_model::{
    ItemId,
    admission::{self, Wait},
};
use codeybox_store::Result;

use crate::{
    Engine,
    crash::{self, Point},
    worker::Worker,
};

/// Nothing signals that disk space was freed, or that a failing store works again.
const RECHECK: Duration = Duration::from_secs(1);
/// Sleeping is by the monotonic clock and deadlines are by the wall clock, which can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

enum Next {
    Again,
    Sleep(Option<Duration>),
}

pub async fn run(engine: Engine) {
    let mut pool = engine.pool.changes();
    loop {
        pool.mark_unchanged();
        match step(&engine).await {
            Ok(Next::Again) => {}
            Ok(Next::Sleep(span)) => tokio::select! {
                () = engine.store.queue_changed() => {}
                _ = pool.changed() => {}
                () = tokio::time::sleep(span.unwrap_or_default().min(LONGEST_SLEEP)), if span.is_some() => {}
            },
            Err(error) => {
                tracing::warn!(%error, "dispatch is held up");
                tokio::time::sleep(RECHECK).await;
            }
        }
    }
}

async fn step(engine: &Engine) -> Result<Next> {
    let (heads, next_wake) = engine.store.read(|view| Ok((view.queue_heads()?, view.next_wake()?))).await?;
    let now = Utc::now();
    if next_wake.is_some_and(|at| at <= now) {
        engine.store.write(move |transaction| transaction.wake_due(now)).await?;
        return Ok(Next::Again);
    }
    let until_wake = next_wake.and_then(|at| (at - now).to_std().ok());
    let Some(first) = heads.iter().min_by_key(|item| admission::rank(item)) else { return Ok(Next::Sleep(until_wake)) };
    match admission::admit(&engine.snapshot()) {
        Ok(()) => start(engine, first.id).await.map(|()| Next::Again),
        Err(Wait::Disk) => Ok(Next::Sleep(Some(RECHECK))),
        Err(_) => Ok(Next::Sleep(until_wake)),
    }
}

async fn start(engine: &Engine, id: ItemId) -> Result<()> {
    // The slot comes first, so that the reaper never finds a worker of ours that the pool does not know.
    let slot = engine.pool.occupy();
    let (worker, process, engine) = (slot.worker, engine.installation.process.clone(), engine.clone());
    // A task of its own, so that a shutdown between the claim and the spawn leaves no item without its worker.
    let claim = tokio::spawn(async move {
        if let Some((lease, item)) = engine.store.write(move |t| t.claim(id, worker, &process)).await? {
            crash::at(Point::Claimed);
            Worker::spawn(engine, slot, lease, item);
        }
        Ok(())
    });
    claim.await.unwrap_or(Ok(()))
}
