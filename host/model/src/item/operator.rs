//! The changes that an operator asks for.

use strum::{Display, EnumString, VariantNames};

use super::{Cancellation, CancellationSource, Edit, Failure, FailureKind, PlanReview, PullRequestState, TurnKind};
use crate::{Refusal, State, event::Event, knobs::Switch};

#[derive(Debug, Clone, Copy, PartialEq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum RetryFrom {
    Planning,
    PlanReview,
    PlanApproved,
    Work,
    Rework,
    Audit,
    ConflictRework,
    Merge,
    Upstream,
}

impl RetryFrom {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let choices = Self::VARIANTS.join(", ");
        text.trim().parse().map_err(|_| Refusal::Conflict(format!("cannot retry from {text:?}; use one of {choices}")))
    }

    /// The phase that an item in this boundary state goes on with.
    pub fn of(state: State) -> Self {
        match state {
            State::PlanReview => Self::PlanReview,
            State::PlanApproved => Self::PlanApproved,
            State::ReworkingForConflict => Self::ConflictRework,
            State::Reworking => Self::Rework,
            State::WorkComplete => Self::Audit,
            State::AuditPassed => Self::Merge,
            State::Merged => Self::Upstream,
            _ => Self::Work,
        }
    }
}

impl Edit {
    /// An item that a worker holds is only marked: the worker stops the agent and saves its edits first.
    pub fn cancel(&mut self, reason: Option<String>) -> Result<(), Refusal> {
        if self.state.is_success() {
            return Err(Refusal::Conflict(format!("the item is {} and can no longer be cancelled", self.state)));
        }
        if self.cancellation.is_none() {
            self.emit(Event::CancelRequested { reason: reason.clone() });
            self.item.cancellation = Some(Cancellation { source: CancellationSource::OperatorRequested, reason });
        }
        if self.state != State::Cancelled && (self.holder.is_none() || !self.state.is_active()) {
            let holder = self.holder;
            self.enter_cancelled();
            self.item.holder = holder;
        }
        Ok(())
    }

    pub(super) fn enter_cancelled(&mut self) {
        let reason = self.cancellation.as_ref().and_then(|cancellation| cancellation.reason.as_ref());
        let mut message = reason.map_or("cancelled by the operator".into(), |reason| format!("cancelled: {reason}"));
        if let Some(pull) = self.unmerged_pull_request().filter(|pull| pull.state == PullRequestState::Open) {
            message += &format!(". Its pull request is still open: {}", pull.url);
        } else if self.landing.push_attempts > 0 {
            message += ". A push had been sent, and may yet arrive; cancelling again finds out";
        }
        self.end(State::Cancelled, Failure { kind: FailureKind::Cancelled, message });
    }

    /// Returns the phase that the item really goes on from.
    pub fn retry(&mut self, from: Option<RetryFrom>) -> Result<RetryFrom, Refusal> {
        let state = self.state;
        if !(state.is_failure() || state.is_parked() || state == State::Cancelled) {
            return Err(Refusal::Conflict(format!(
                "the item is {state}; only a failed, cancelled or parked item can be retried"
            )));
        }
        if self.holder.is_some() {
            return Err(Refusal::Conflict("the item's edits are being saved; try again in a moment".into()));
        }
        if let open @ [_, ..] = &self.open_questions()[..] {
            return Err(Refusal::OpenQuestions(open.into()));
        }
        let actual = self.start_again(from);
        self.emit(Event::Retried { from: actual.to_string() });
        Ok(actual)
    }

    /// Like a retry, but only for a cancelled item, and never from another phase than the one asked for.
    pub fn resume(&mut self, from: RetryFrom, reason: Option<String>) -> Result<(), Refusal> {
        if self.state != State::Cancelled || self.holder.is_some() {
            return Err(Refusal::Conflict(format!("the item is {}; only a cancelled item can be resumed", self.state)));
        }
        if from != RetryFrom::Work && self.work.is_none() {
            return Err(Refusal::Gone(format!("the item has no work branch to {from}; resume it from work")));
        }
        self.start_again(Some(from));
        self.emit(Event::Resumed { from: from.to_string(), reason });
        Ok(())
    }

    pub fn uncancel(&mut self) -> Result<(), Refusal> {
        let cascaded = self.cancellation.as_ref().is_some_and(|why| why.source == CancellationSource::ParentCascaded);
        if !cascaded || self.state != State::Cancelled {
            return Err(Refusal::Conflict(
                "only an item that was cancelled along with its parent can be uncancelled".into(),
            ));
        }
        self.start_again(Some(RetryFrom::Work));
        Ok(())
    }

    /// `discard_sandbox` also gives up edits that could not be captured.
    pub fn abandon(&mut self, discard_sandbox: bool) -> Result<(), Refusal> {
        if self.holder.is_some() || self.state.is_success() || (self.state.is_active() && self.state != State::Queued) {
            return Err(Refusal::Conflict(format!(
                "the item is {}; one in flight or done cannot be abandoned",
                self.state
            )));
        }
        if discard_sandbox {
            self.forget_sandbox();
            self.with_turn(|turn| turn.finished = false);
        }
        self.item.cancellation = None;
        let failure = Failure { kind: FailureKind::Other, message: "abandoned by the operator".into() };
        self.end(State::AbandonedAfterRecoveryAttempts, failure);
        Ok(())
    }

    fn start_again(&mut self, from: Option<RetryFrom>) -> RetryFrom {
        let turn = self.turn.as_ref().map(|turn| turn.kind);
        let to = match (from, turn) {
            (Some(RetryFrom::PlanReview), _) if self.plan.is_some() => State::PlanReview,
            (Some(RetryFrom::PlanApproved), _) if self.plan.is_some() => State::PlanApproved,
            (Some(RetryFrom::Planning | RetryFrom::PlanReview | RetryFrom::PlanApproved), _) => State::Queued,
            (None, _) if self.plan.as_ref().is_some_and(|plan| !plan.is_approved()) => State::Queued,
            _ if self.work.is_none() => State::Queued,
            (Some(RetryFrom::ConflictRework), _) | (None, Some(TurnKind::Conflict)) => State::ReworkingForConflict,
            (Some(RetryFrom::Work), _) | (None, Some(TurnKind::Work)) => State::Queued,
            (Some(RetryFrom::Rework) | None, Some(TurnKind::Rework)) => State::Reworking,
            (Some(RetryFrom::Upstream), _) if self.landing.merge_sha.is_some() => State::Merged,
            (Some(RetryFrom::Upstream), _) if self.has_passed_audit() => State::AuditPassed,
            (Some(RetryFrom::Merge), _) => State::AuditPassed,
            (Some(RetryFrom::Rework | RetryFrom::Audit | RetryFrom::Upstream) | None, _) => State::WorkComplete,
        };
        self.reopen_plan(from);
        let item = &mut self.item;
        (item.failure, item.cancellation, item.retries) = Default::default();
        (item.audit.iterations, item.landing.push_attempts, item.landing.lost_races) = (0, 0, 0);
        (item.audit.empty_reworks, item.landing.conflicts, item.routing.timed_out) = Default::default();
        if to != State::Merged {
            item.landing.merge_sha = None;
        }
        self.with_turn(|turn| turn.interruptions = 0);
        self.item.counted &= to != State::Queued || !self.state.is_terminal();
        self.enter(to);
        let plans = from == Some(RetryFrom::Planning) || (self.plan.is_some() && self.approved_plan().is_none());
        if to == State::Queued && plans { RetryFrom::Planning } else { RetryFrom::of(to) }
    }

    fn reopen_plan(&mut self, from: Option<RetryFrom>) {
        let (revision, at) = (self.prompt_revision, self.now);
        if from == Some(RetryFrom::Planning) {
            (self.item.plan, self.item.knobs.plan) = (None, Some(Switch::On));
        }
        let Some(plan) = &mut self.item.plan else { return };
        plan.rounds = 0;
        let review = match from {
            Some(RetryFrom::PlanReview) => None,
            Some(RetryFrom::PlanApproved) => {
                Some(PlanReview { approved: true, at, summary: "approved by the operator".into() })
            }
            _ => return,
        };
        (plan.review, plan.prompt_revision) = (review, revision);
    }
}
