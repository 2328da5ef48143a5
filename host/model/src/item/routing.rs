//! Which agent an item is with, how it came to change, and what each has used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attachment, Edit, Failure, FailureKind, RetryFrom, WorkItem};
use crate::{
    Phase, State, Time,
    costs::{Tally, Tokens, UNREPORTED, Usage},
    event::Event,
    fleet::{Demand, Member, Unavailable},
    recovery::boundary,
};

/// An item that waits out limit after limit could otherwise grow without end.
const MAX_FALLBACKS: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Routing {
    /// With one, the item's agent is whichever member ran it last.
    pub class: Option<String>,
    pub min_score: u32,
    /// That member's model.
    pub model: Option<String>,
    /// Why that member had to stop, until the next one starts.
    pub setback: Option<Setback>,
    /// The members that have timed out in the present phase.
    pub timed_out: Vec<Member>,
    pub fallbacks: Vec<Fallback>,
    /// What a parked item waits for, which may be a reviewer.
    pub awaited: Option<Awaited>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Setback {
    Quota,
    Auth,
    Timeout,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    pub phase: Phase,
    pub from: Member,
    pub to: Member,
    pub reason: Setback,
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Awaited {
    pub demand: Demand,
    /// The route that it was expected to go on with.
    pub route: String,
}

impl Unavailable {
    /// None where an item does not park for it.
    pub fn parks_in(&self) -> Option<State> {
        match self {
            Self::Exhausted(_) => Some(State::WaitingForQuotaReset),
            Self::Paused(..) => Some(State::WaitingForAgentResume),
            Self::Busy(_) | Self::Nobody(_) => None,
        }
    }
}

impl WorkItem {
    pub fn member(&self) -> Member {
        Member { route: self.agent.clone(), model: self.routing.model.clone() }
    }

    /// The member that has the history of the interrupted turn, if there is one.
    pub fn pinned_member(&self) -> Option<Member> {
        self.current_turn()?.session.as_ref().map(|_| self.member())
    }

    /// Whom the item's own turns can go to, or with `reviews`, its reviews.
    pub fn demand(&self, reviews: bool) -> Demand {
        let Routing { class, min_score, timed_out, .. } = self.routing.clone();
        let capabilities = self.required_capabilities.clone();
        class.map_or(Demand::Agent(self.agent.clone()), |id| Demand::Class {
            id,
            min_score,
            capabilities,
            reviews,
            avoid: timed_out,
        })
    }

    /// Such as `claude→codex (×2 quota); codex→gemini (×1 auth)`.
    pub(super) fn fallback_trailer(&self) -> Option<String> {
        let mut counted: Vec<((String, Setback), u32)> = Vec::new();
        for Fallback { from, to, reason, .. } in &self.routing.fallbacks {
            let step = (format!("{from}→{to}"), *reason);
            match counted.iter_mut().find(|(known, _)| *known == step) {
                Some((_, count)) => *count += 1,
                None => counted.push((step, 1)),
            }
        }
        let steps = Vec::from_iter(counted.iter().map(|((step, reason), count)| format!("{step} (×{count} {reason})")));
        (!steps.is_empty()).then(|| steps.join("; "))
    }
}

impl Edit {
    /// `member` is about to plan, or to take a turn. Another member's history is of no use to it, only the edits.
    pub fn assign(&mut self, member: Member, phase: Phase) {
        let (previous, setback) = (self.member(), self.item.routing.setback.take());
        if !previous.is(&member) {
            self.set_session(None);
        }
        (self.item.agent, self.item.routing.model) = (member.route.clone(), member.model.clone());
        setback.into_iter().for_each(|reason| self.fall_back(phase, previous.clone(), member.clone(), reason));
    }

    pub fn fall_back(&mut self, phase: Phase, from: Member, to: Member, reason: Setback) {
        if from.is(&to) {
            return;
        }
        let (Member { route: from_agent, model: from_model }, Member { route: to_agent, model: to_model }) =
            (from.clone(), to.clone());
        self.emit(Event::Fallback { phase, from_agent, from_model, to_agent, to_model, reason });
        if self.routing.fallbacks.len() < MAX_FALLBACKS {
            self.item.routing.fallbacks.push(Fallback { phase, from, to, reason, at: self.now });
        }
    }

    /// The member cannot go on. Admission finds the item another, or parks it.
    pub(super) fn reroute(&mut self, setback: Setback) {
        self.item.routing.setback = Some(setback);
        match setback {
            Setback::Quota => self.item.retries.quota += 1,
            Setback::Timeout => self.item.routing.timed_out.push(self.item.member()),
            Setback::Auth => {}
        }
        self.enter(boundary(self.state));
    }

    pub(super) fn await_agent(&mut self, demand: Demand, why: Unavailable) {
        let (from_state, resume_in) = (self.state, boundary(self.state));
        let route = match &why {
            Unavailable::Exhausted(outage) => {
                self.item.retries.quota_reset_at = outage.resets_at;
                self.end(
                    State::WaitingForQuotaReset,
                    Failure { kind: FailureKind::Quota, message: outage.message.clone() },
                );
                self.sleep(outage.until, why.to_string());
                &outage.member.route
            }
            Unavailable::Paused(member, pause) => {
                let (reason, retry_from) = (pause.reason.clone(), RetryFrom::of(resume_in).to_string());
                self.item.failure = pause
                    .is_for_credential()
                    .then(|| Failure { kind: FailureKind::AuthRequired, message: reason.clone() });
                self.emit(Event::AgentPauseDeferred { agent: member.route.clone(), reason: reason.clone() });
                self.enter_with(State::WaitingForAgentResume, Event::AwaitingAgent { from_state, reason, retry_from });
                &member.route
            }
            Unavailable::Busy(_) => return self.enter(resume_in),
            Unavailable::Nobody(why) => {
                return self
                    .end(State::Failed, Failure { kind: FailureKind::AgentRoutingUnavailable, message: why.clone() });
            }
        };
        (self.item.resume_in, self.item.routing.awaited) =
            (Some(resume_in), Some(Awaited { demand, route: route.clone() }));
    }

    /// What the item was parked for has changed, so admission looks at it again.
    pub fn agent_available(&mut self) {
        match (self.routing.awaited.clone(), self.resume_in) {
            (Some(awaited), Some(to_state)) if self.state == State::WaitingForAgentResume => {
                self.emit(Event::AgentPauseLifted { agent: awaited.route, to_state });
                self.item.failure = None;
                self.enter(to_state);
            }
            (Some(_), _) => self.wake(),
            (None, _) => {}
        }
    }

    /// `tokens` are new. `session` is all that is now counted of the turn's session, if this is a turn's.
    pub fn record_usage(&mut self, route: String, model: String, phase: Phase, tokens: Tokens, session: Option<Tally>) {
        let used = Usage { route, model, phase, iteration: self.iteration_of(phase), tokens };
        match self.item.usage.iter_mut().find(|line| Usage { tokens, ..(*line).clone() } == used) {
            Some(line) => line.tokens.add(tokens),
            None => self.item.usage.push(used.clone()),
        }
        self.item.usage.retain(|line| !line.tokens.is_zero() || line.model == UNREPORTED);
        self.attach(Attachment::Usage(used));
        session.into_iter().for_each(|session| self.with_turn(|turn| turn.counted = session));
    }

    pub fn record_unreported_usage(&mut self, route: String, phase: Phase) {
        self.forget_unreported_usage(&route, phase);
        let line = self.unreported(route, phase);
        self.item.usage.push(line);
    }

    /// A later report covers the run that made none.
    pub fn forget_unreported_usage(&mut self, route: &str, phase: Phase) {
        let unreported = self.unreported(route.into(), phase);
        self.item.usage.retain(|line| *line != unreported);
    }

    fn unreported(&self, route: String, phase: Phase) -> Usage {
        Usage { route, model: UNREPORTED.into(), phase, iteration: self.iteration_of(phase), tokens: Tokens::default() }
    }

    fn iteration_of(&self, phase: Phase) -> u32 {
        match phase {
            Phase::Planning => self.current_plan().map_or(0, |plan| plan.rounds) + 1,
            Phase::PlanReview => self.plan.as_ref().map_or(0, |plan| plan.rounds) + 1,
            Phase::Work => 1,
            Phase::Merge => self.audit.iterations.max(1),
            Phase::Rework | Phase::Audit => self.audit.iterations + 1,
        }
    }
}
