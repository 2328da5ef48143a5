//! Whether a ready item may start. The dispatcher obeys the answer and the API shows it.

use std::{cmp::Reverse, fmt};

use crate::{State, WorkItem};

/// Everything outside the item that the answer depends on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Snapshot {
    pub workers_busy: u32,
    pub max_workers: u32,
    pub stopping: bool,
    pub disk_low: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Wait {
    Restart,
    Disk,
    Worker { max: u32 },
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restart => write!(f, "the service to start again; it is shutting down"),
            Self::Disk => write!(f, "free disk space in the state directory"),
            Self::Worker { max } => write!(f, "a free worker; all {max} are busy (WorkerPool.MaxConcurrentWorkers)"),
        }
    }
}

pub fn admit(snapshot: &Snapshot) -> Result<(), Wait> {
    match snapshot {
        Snapshot { stopping: true, .. } => Err(Wait::Restart),
        Snapshot { disk_low: true, .. } => Err(Wait::Disk),
        Snapshot { workers_busy, max_workers: max, .. } if workers_busy >= max => Err(Wait::Worker { max: *max }),
        _ => Ok(()),
    }
}

/// The sentence for an item's `waitingFor`. None while it runs, and once it has ended.
pub fn waiting_for(item: &WorkItem, snapshot: &Snapshot) -> Option<String> {
    // On a full disk a worker cannot record that it is held up.
    if item.holder.is_some() && item.waiting_for.is_none() && snapshot.disk_low {
        return Some(Wait::Disk.to_string());
    }
    if !item.is_ready() {
        return item.waiting_for.clone();
    }
    Some(admit(snapshot).map_or_else(|wait| wait.to_string(), |()| "its turn to be picked up".into()))
}

/// Sorts first what goes first: priority, then work in flight before fresh work, then queue position.
pub fn rank(item: &WorkItem) -> impl Ord + use<> {
    (Reverse(item.priority), item.state == State::Queued, item.queue_position)
}

/// Items in one group get the same answer and keep their order, so only the first of each needs asking.
pub fn group(item: &WorkItem) -> String {
    if item.state == State::Queued { "fresh" } else { "in-flight" }.into()
}
