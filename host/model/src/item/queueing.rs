//! The changes that admission and dependencies make to an item that no worker holds.

use super::{Cancellation, CancellationSource, Edit, Failure, FailureKind, RetryFrom, Standing};
use crate::{
    ItemId, State,
    admission::Wait,
    event::Event,
    pause::{Pause, Scope},
    recovery::boundary,
};

impl Edit {
    /// Records the waits that outlast the moment in which they were decided.
    pub fn defer(&mut self, wait: Wait) {
        match wait {
            Wait::Drain(_) => self.item.standing = Standing::Draining,
            Wait::Budget { until, .. } if !self.budget_deferred => {
                self.item.budget_deferred = true;
                self.emit(Event::BudgetDeferred { reason: wait.to_string(), suggested_retry_at: until });
            }
            Wait::Paused(pause @ Pause { scope: Scope::Agent(_), .. }) => self.await_agent(self.agent.clone(), &pause),
            _ => {}
        }
    }

    pub(super) fn await_agent(&mut self, agent: String, pause: &Pause) {
        let (from_state, resume_in) = (self.state, boundary(self.state));
        self.emit(Event::AgentPauseDeferred { agent: agent.clone(), reason: pause.reason.clone() });
        let (reason, retry_from) = (pause.reason.clone(), RetryFrom::of(resume_in).to_string());
        self.enter_with(State::WaitingForAgentResume, Event::AwaitingAgent { from_state, reason, retry_from });
        (self.item.resume_in, self.item.awaited_agent) = (Some(resume_in), Some(agent));
    }

    pub fn agent_resumed(&mut self) {
        if let Some((agent, to_state)) = self.awaited_agent.clone().zip(self.resume_in) {
            self.emit(Event::AgentPauseLifted { agent, to_state });
            self.enter(to_state);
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
