//! The plan that an item may have before any work.

use serde::{Deserialize, Serialize};

use super::{Edit, FailureKind, WorkItem};
use crate::{
    State, Time,
    audit::{Outcome, Report},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub text: String,
    /// The revision of the task that it is for.
    pub prompt_revision: u32,
    pub written_at: Time,
    /// Rounds of review since the last retry, of this plan and those that it replaced.
    pub rounds: u32,
    pub review: Option<PlanReview>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlanReview {
    pub approved: bool,
    pub at: Time,
    pub summary: String,
}

impl Plan {
    pub fn is_approved(&self) -> bool {
        self.review.as_ref().is_some_and(|review| review.approved)
    }
}

impl WorkItem {
    /// The plan, unless the task has been changed since.
    pub fn current_plan(&self) -> Option<&Plan> {
        self.plan.as_ref().filter(|plan| plan.prompt_revision == self.prompt_revision)
    }

    pub fn approved_plan(&self) -> Option<&str> {
        self.current_plan().filter(|plan| plan.is_approved()).map(|plan| &*plan.text)
    }

    /// Where planning goes on. None once there is an approved plan.
    pub fn next_planning_state(&self) -> Option<State> {
        match self.current_plan().map(|plan| &plan.review) {
            Some(Some(PlanReview { approved: true, .. })) => None,
            Some(None) => Some(State::PlanReview),
            _ => Some(State::Planning),
        }
    }
}

impl Edit {
    pub fn submit_plan(&mut self, text: String, prompt_revision: u32) {
        let rounds = self.current_plan().map_or(0, |plan| plan.rounds);
        self.item.plan = Some(Plan { text, prompt_revision, written_at: self.now, rounds, review: None });
        self.made_progress();
        self.enter(State::PlanReview);
    }

    pub fn complete_plan_review(&mut self, report: Report, max_rounds: u32) {
        self.made_progress();
        let Some(plan) = &mut self.item.plan else { return self.enter(State::Planning) };
        plan.rounds += 1;
        let (round, approved, needs_rework) = (plan.rounds, report.passed(), report.needs_rework());
        let summary = match Vec::from_iter(report.with_outcome(Outcome::Passed).map(|run| run.name.as_str())) {
            _ if !approved => report.summary(),
            reviewers if reviewers.is_empty() => "not reviewed, as the project has no reviewer of plans".into(),
            reviewers => format!("passed {}", reviewers.join(", ")),
        };
        plan.review =
            (approved || needs_rework).then(|| PlanReview { approved, at: self.now, summary: summary.clone() });
        let choice = "read the plan, and retry the item, or retry it from plan_approved to overrule the review";
        if approved {
            self.record_report(report, round);
            self.enter(State::PlanApproved);
        } else if !needs_rework {
            self.await_verdict(report, round, choice);
        } else {
            self.record_report(report, round);
            let message = format!("the plan still fails its review in round {round}, its last: {summary}");
            if round < max_rounds {
                self.enter(State::Planning)
            } else {
                self.ask_operator(FailureKind::Agent, message, choice)
            }
        }
    }
}
