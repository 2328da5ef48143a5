//! Pauses. Each stops pickups only: what is running goes on.

use std::{fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProjectId, Refusal, Time, after,
    event::Event,
    request::{check_reason, require},
    settings::Span,
    spoken,
};

/// Who the service's own pauses are by.
pub const BY_BUDGET: &str = "budget";
pub(crate) const BY_CREDENTIAL: &str = "credential";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    Queue,
    Project(ProjectId),
    /// A route key: a kind such as `claude`, which covers its instances, or one instance, such as `claude/work`.
    Agent(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub scope: Scope,
    pub reason: String,
    pub paused_at: Time,
    pub paused_by: String,
    pub expires_at: Option<Time>,
}

/// The pauses that are in force.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pauses(pub Vec<Pause>);

/// A route key's kind, and its instance if it names one.
pub fn split_route(route: &str) -> (&str, Option<&str>) {
    route.split_once('/').map_or((route, None), |(kind, instance)| (kind, Some(instance)))
}

impl Pauses {
    pub fn of(&self, scope: &Scope) -> Option<&Pause> {
        self.0.iter().find(|pause| pause.scope == *scope)
    }

    pub fn of_agent(&self, route: &str) -> Option<&Pause> {
        [route, split_route(route).0].iter().find_map(|name| {
            // An instance has a credential of its own, or finds out for itself that its agent's is no good.
            let covers = |pause: &&Pause| *name == route || !pause.is_for_credential();
            self.0
                .iter()
                .filter(covers)
                .find(|pause| matches!(&pause.scope, Scope::Agent(paused) if paused.eq_ignore_ascii_case(name)))
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue => f.write_str("the queue"),
            Self::Project(id) => write!(f, "project {id}"),
            Self::Agent(route) => write!(f, "agent {route}"),
        }
    }
}

/// Completes "waiting for …".
impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to be resumed; it is paused", self.scope)?;
        self.expires_at.map_or(Ok(()), |until| write!(f, " until {}", spoken(until)))?;
        write!(f, ": {}", self.reason)
    }
}

impl Pause {
    /// Takes a route whose credential is missing or refused out of service.
    pub fn for_credential(route: &str, why: &str, paused_at: Time) -> Self {
        Self {
            scope: Scope::Agent(route.into()),
            reason: why.into(),
            paused_at,
            paused_by: BY_CREDENTIAL.into(),
            expires_at: None,
        }
    }

    pub fn is_for_credential(&self) -> bool {
        self.paused_by == BY_CREDENTIAL
    }

    pub fn begun(&self) -> Event {
        let Self { reason, paused_at, paused_by, expires_at, .. } = self.clone();
        match &self.scope {
            Scope::Queue => Event::QueuePaused { paused_at, reason, paused_by },
            Scope::Project(id) => Event::ProjectPaused { project_id: id.clone(), paused_at, reason, paused_by },
            Scope::Agent(route) => {
                let (agent, agent_instance_id) = owned_route(route);
                Event::AgentPaused { agent, agent_instance_id, reason, paused_at, paused_by, expires_at }
            }
        }
    }
}

impl Scope {
    pub fn resumed(&self, resumed_at: Time, resumed_by: &str, reason: Option<String>) -> Event {
        match self {
            Self::Queue => Event::QueueResumed { resumed_at },
            Self::Project(id) => Event::ProjectResumed { project_id: id.clone(), resumed_at },
            Self::Agent(route) => {
                let (agent, agent_instance_id) = owned_route(route);
                Event::AgentResumed { agent, agent_instance_id, resumed_at, resumed_by: resumed_by.into(), reason }
            }
        }
    }
}

fn owned_route(route: &str) -> (String, Option<String>) {
    let (kind, instance) = split_route(route);
    (kind.into(), instance.map(Into::into))
}

/// Why, and for how long.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PauseRequest {
    /// One line.
    #[schemars(required, length(min = 1, max = 500))]
    pub reason: Option<String>,
    /// One of this and the next two makes the pause end by itself.
    pub duration_seconds: Option<u32>,
    pub duration: Option<Span>,
    pub expires_at: Option<Time>,
}

impl PauseRequest {
    pub fn accept(self, scope: Scope, paused_by: &str, now: Time) -> Result<Pause, Refusal> {
        let reason = self.reason.unwrap_or_default();
        require(!reason.trim().is_empty(), "reason is required")?;
        check_reason(&reason)?;
        let spans = [
            self.duration_seconds.map(|seconds| Duration::from_secs(seconds.into())),
            self.duration.map(|span| span.0),
        ];
        let ends: Vec<_> = spans.into_iter().flatten().map(|span| after(now, span)).chain(self.expires_at).collect();
        require(ends.len() <= 1, "give only one of durationSeconds, duration and expiresAt")?;
        require(ends.iter().all(|end| *end > now), "a pause must end in the future")?;
        Ok(Pause { scope, reason, paused_at: now, paused_by: paused_by.into(), expires_at: ends.first().copied() })
    }
}
