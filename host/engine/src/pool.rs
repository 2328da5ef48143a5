//! The workers that run in this process.

use std::collections::HashMap;

use codeybox_model::{Halt, WorkerId};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

#[derive(Default)]
pub struct Pool {
    running: watch::Sender<HashMap<WorkerId, Running>>,
    /// Wakes the reaper, when a worker has gone without releasing its item.
    pub worker_died: Notify,
}

struct Running {
    interrupt: watch::Sender<Option<Halt>>,
    last_heartbeat: Instant,
}

/// A place in the pool. It is free again when this is dropped, however the worker ends.
pub struct Slot {
    running: watch::Sender<HashMap<WorkerId, Running>>,
    interrupted: watch::Receiver<Option<Halt>>,
    pub worker: WorkerId,
}

impl Pool {
    pub fn occupy(&self) -> Slot {
        let (worker, (interrupt, interrupted)) = (WorkerId::random(), watch::channel(None));
        self.running.send_modify(|all| drop(all.insert(worker, Running { interrupt, last_heartbeat: Instant::now() })));
        Slot { running: self.running.clone(), interrupted, worker }
    }

    pub fn busy(&self) -> u32 {
        self.running.borrow().len().try_into().unwrap_or(u32::MAX)
    }

    /// None if the worker does not run here.
    pub fn last_heartbeat(&self, worker: WorkerId) -> Option<Instant> {
        self.running.borrow().get(&worker).map(|running| running.last_heartbeat)
    }

    /// Changes whenever a slot is taken or freed.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.running.subscribe()
    }

    pub async fn emptied(&self) {
        let _ = self.running.subscribe().wait_for(HashMap::is_empty).await;
    }

    /// Interrupts at once. The future completes when the worker has ended.
    pub fn interrupt(&self, worker: WorkerId, why: Halt) -> impl Future<Output = ()> + use<> {
        self.running.borrow().get(&worker).inspect(|running| running.tell(&why));
        let mut running = self.running.subscribe();
        async move { drop(running.wait_for(|all| !all.contains_key(&worker)).await) }
    }

    pub fn interrupt_all(&self, why: &Halt) {
        self.running.borrow().values().for_each(|running| running.tell(why));
    }
}

impl Running {
    fn tell(&self, why: &Halt) {
        self.interrupt.send_replace(Some(why.clone()));
    }
}

impl Slot {
    /// Completes when the worker is interrupted for a reason that `counts`.
    pub async fn interrupted(&self, counts: impl Fn(&Halt) -> bool) -> Halt {
        let mut interrupted = self.interrupted.clone();
        let why = interrupted.wait_for(|why| why.as_ref().is_some_and(&counts)).await;
        why.ok().and_then(|why| why.clone()).unwrap_or(Halt::Fenced)
    }

    pub fn note_heartbeat(&self) {
        self.running.send_if_modified(|all| {
            all.entry(self.worker).and_modify(|running| running.last_heartbeat = Instant::now());
            false
        });
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.running.send_modify(|all| drop(all.remove(&self.worker)));
    }
}
