//! The changes that admission and dependencies make to an item that no worker holds.

use super::{Cancellation, CancellationSource, Edit, Failure, FailureKind, Standing};
use crate::{ItemId, State, admission::Wait, event::Event};

impl Edit {
    /// Records the waits that outlast the moment in which they were decided.
    pub fn defer(&mut self, wait: Wait) {
        match wait {
            Wait::Drain(_) => self.item.standing = Standing::Draining,
            Wait::Budget { until, .. } if !self.budget_deferred => {
                self.item.budget_deferred = true;
                self.emit(Event::BudgetDeferred { reason: wait.to_string(), suggested_retry_at: until });
            }
            Wait::Agent(why) => self.await_agent(self.demand(false), why),
            _ => {}
        }
    }

    /// `unmet` are those of `all` whose changes are not in the base.
    pub fn set_dependencies(&mut self, all: Vec<ItemId>, unmet: Vec<ItemId>) {
        (self.item.depends_on, self.item.unmet_dependencies) = (all, unmet);
    }

    /// Ends every change. An item that waits for others gives up its place with the project's gates, or it could keep
    /// those very items from starting.
    pub fn conclude(&mut self) {
        if self.holder.is_none() && !self.unmet_dependencies.is_empty() {
            self.item.standing = Standing::Outside;
        }
    }

    pub fn dependency_done(&mut self, parent: ItemId) {
        self.item.unmet_dependencies.retain(|id| *id != parent);
    }

    /// Returns whether the item went with its parent. One that has started carries on.
    pub fn dependency_cancelled(&mut self) -> bool {
        let follows = self.holder.is_none() && self.is_queued();
        if follows {
            self.item.cancellation = Some(Cancellation { source: CancellationSource::ParentCascaded, reason: None });
            let message = "parent dependency cancelled".into();
            self.end(State::Cancelled, Failure { kind: FailureKind::Cancelled, message });
        }
        follows
    }
}
