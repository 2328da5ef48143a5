//! Hands ready items to workers. It wakes on a signal or at the next deadline, and never polls the queue.

use std::time::Duration;

use codeybox_model::{
    Time, WorkItem,
    admission::{self, Decision, Snapshot, Wait},
    settings::WorkerPool,
};
use codeybox_store::{Error, Result};

use super::{Pool, Slot};

/// Nothing signals that disk space was freed, or that a failing store works again.
const RECHECK: Duration = Duration::from_secs(1);
/// Sleeping is by the monotonic clock and deadlines are by the wall clock, which can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The queue at one instant.
pub struct Outlook {
    pub heads: Vec<WorkItem>,
    pub snapshot: Snapshot,
    pub next_wake: Option<Time>,
}

/// What the dispatcher works on: the store, or a simulation of it.
pub trait Queue {
    fn now(&self) -> Time;
    fn rules(&self) -> WorkerPool;
    async fn look(&self) -> Result<Outlook>;
    async fn wake_due(&self) -> Result<()>;
    async fn defer(&self, item: WorkItem, wait: Wait) -> Result<()>;
    /// Claims the slot's item and spawns its worker. `throttled` is how long pacing held it back.
    async fn start(&self, slot: Slot, throttled: Option<chrono::TimeDelta>) -> Result<()>;
    /// A spawn is being held back until then, or no longer is.
    fn hold_spawn_until(&self, until: Option<Time>);
    /// Completes if items or settings have changed since it last did.
    async fn changed(&self);
}

enum Next {
    Again,
    Sleep(Option<Time>),
}

/// Returns only to say why the service cannot go on.
pub async fn run(queue: &impl Queue, pool: &Pool) -> String {
    let (mut slots, mut throttled_since, mut timeouts) = (pool.changes(), None, 0);
    loop {
        slots.mark_unchanged();
        match step(queue, pool, &mut throttled_since).await {
            Ok(Next::Again) => timeouts = 0,
            Ok(Next::Sleep(until)) => {
                timeouts = 0;
                let span = until.map(|until| (until - queue.now()).to_std().unwrap_or_default().min(LONGEST_SLEEP));
                tokio::select! {
                    () = queue.changed() => {}
                    _ = slots.changed() => {}
                    () = tokio::time::sleep(span.unwrap_or_default()), if span.is_some() => {}
                }
            }
            Err(Error::Busy { holder, excused }) => {
                let rules = queue.rules();
                timeouts += u32::from(!excused);
                tracing::warn!(holder, timeouts, "a pickup timed out waiting for the write gate");
                if timeouts >= rules.max_consecutive_dispatch_gate_timeouts_before_escalation {
                    return format!("{timeouts} pickups in a row found the write gate held, last by {holder}");
                }
                tokio::time::sleep(rules.dispatch_gate_acquisition_backoff.0).await;
            }
            Err(error) => {
                tracing::warn!(%error, "dispatch is held up");
                tokio::time::sleep(RECHECK).await;
            }
        }
    }
}

async fn step(queue: &impl Queue, pool: &Pool, throttled_since: &mut Option<Time>) -> Result<Next> {
    let Outlook { heads, snapshot, next_wake } = queue.look().await?;
    let now = queue.now();
    if next_wake.is_some_and(|at| at <= now) {
        return queue.wake_due().await.map(|()| Next::Again);
    }
    let until = match admission::decide(&heads, &snapshot) {
        Decision::Start(id) => {
            queue.hold_spawn_until(None);
            // The slot comes first, so that the reaper never finds a worker of ours that the pool does not know.
            queue.start(pool.occupy(id, now), throttled_since.take().map(|since| now - since)).await?;
            return Ok(Next::Again);
        }
        Decision::Defer(id, wait) => {
            if let Some(item) = heads.into_iter().find(|item| item.id == id) {
                queue.defer(item, wait).await?;
            }
            return Ok(Next::Again);
        }
        Decision::Throttle(until) => {
            throttled_since.get_or_insert(now);
            queue.hold_spawn_until(Some(until));
            Some(until)
        }
        Decision::Rest(until) => {
            *throttled_since = None;
            queue.hold_spawn_until(None);
            if snapshot.capacity.disk_low && !heads.is_empty() { Some(now + RECHECK) } else { until }
        }
    };
    Ok(Next::Sleep(until.into_iter().chain(next_wake).min()))
}
