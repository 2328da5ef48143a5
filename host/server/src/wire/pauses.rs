//! Whether the queue, a project or an agent is paused.

use codeybox_model::{
    ProjectId,
    pause::{Pause, Pauses, Scope, split_route},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::Stamp;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PauseState {
    /// Only for the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<QueueState>,
    /// Only for a project.
    #[serde(skip_serializing_if = "Option::is_none")]
    project_id: Option<ProjectId>,
    #[serde(flatten)]
    agent: Option<OfAgent>,
    paused: bool,
    paused_at: Option<Stamp>,
    paused_reason: Option<String>,
    /// A key's name, or `budget` or `credential` for the service's own pauses.
    paused_by: Option<String>,
    expires_at: Option<Stamp>,
}

#[derive(Serialize, JsonSchema)]
enum QueueState {
    Running,
    Paused,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OfAgent {
    agent: String,
    agent_instance_id: Option<String>,
    updated_at: Option<Stamp>,
}

impl PauseState {
    pub fn new(scope: &Scope, pause: Option<&Pause>) -> Self {
        let paused_at = pause.map(|pause| Stamp(pause.paused_at));
        let of_agent = |(agent, instance): (&str, Option<&str>)| OfAgent {
            agent: agent.into(),
            agent_instance_id: instance.map(Into::into),
            updated_at: paused_at,
        };
        Self {
            state: (*scope == Scope::Queue).then_some(if pause.is_some() {
                QueueState::Paused
            } else {
                QueueState::Running
            }),
            project_id: if let Scope::Project(id) = scope { Some(id.clone()) } else { None },
            agent: if let Scope::Agent(route) = scope { Some(of_agent(split_route(route))) } else { None },
            paused: pause.is_some(),
            paused_at,
            paused_reason: pause.map(|pause| pause.reason.clone()),
            paused_by: pause.map(|pause| pause.paused_by.clone()),
            expires_at: pause.and_then(|pause| pause.expires_at).map(Stamp),
        }
    }

    pub fn of(pauses: &Pauses, scope: &Scope) -> Self {
        Self::new(scope, pauses.of(scope))
    }

    pub fn all(pauses: &Pauses, wanted: impl Fn(&Scope) -> bool) -> Vec<Self> {
        pauses.0.iter().filter(|pause| wanted(&pause.scope)).map(|pause| Self::new(&pause.scope, Some(pause))).collect()
    }
}
