//! What the event log records. An event commits with the change that it describes.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{BranchName, ItemId, ObjectId, ProjectId, State, Time, WorkItem, WorkerId, network::Destination};

/// Serialises as the event's `details`.
#[derive(Debug, Clone, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Event {
    /// Named after the state that was entered.
    Entered {
        #[serde(skip)]
        state: State,
        #[serde(skip_serializing_if = "Option::is_none")]
        from_state: Option<State>,
    },
    #[strum(serialize = "work_item.audit_iteration")]
    AuditIteration { iteration: u32, max_iterations: u32, passed: bool, failed_auditors: Vec<String> },
    #[strum(serialize = "merge.started")]
    MergeStarted {},
    #[strum(serialize = "merge.completed")]
    MergeCompleted { merge_sha: ObjectId },
    #[strum(serialize = "work_item.network_refused")]
    NetworkRefused { host: Destination, allow_with: String },
    #[strum(serialize = "work_item.cancel_requested")]
    CancelRequested { reason: Option<String> },
    #[strum(serialize = "work_item.retried")]
    Retried { from: String },
    #[strum(serialize = "work_item.auto_retry")]
    AutoRetry { from_state: State, to_state: State },
    #[strum(serialize = "work_item.recovered")]
    Recovered {
        work_item_id: ItemId,
        project_id: ProjectId,
        from_state: State,
        to_state: State,
        reason: &'static str,
        recovery_attempt: u32,
        max_recovery_attempts: u32,
    },
    #[strum(serialize = "work_item.worker_dead_recovered")]
    WorkerDeadRecovered { worker_id: WorkerId },
    #[strum(serialize = "work_item.worker_dead_failed_terminal")]
    WorkerDeadFailedTerminal { worker_id: WorkerId },
    #[strum(serialize = "agent_turn.checkpointed")]
    Checkpointed { commit: ObjectId, has_history: bool },
    #[strum(serialize = "agent_turn.checkpoint_degraded")]
    CheckpointDegraded { reason: String },
    #[strum(serialize = "disk.deferred")]
    DiskDeferred { reason: String },
    #[strum(serialize = "sandbox.leak_disposed")]
    LeakDisposed { sandbox: crate::SandboxName },
    #[strum(serialize = "sandbox.leak_dispose_failed")]
    LeakDisposeFailed { sandbox: crate::SandboxName, reason: String },
    #[strum(serialize = "worker.registered")]
    WorkerRegistered { worker_id: WorkerId, work_item_id: ItemId },
    #[strum(serialize = "worker.deregistered")]
    WorkerDeregistered { worker_id: WorkerId, work_item_id: ItemId },
}

impl Event {
    pub fn name(&self) -> String {
        match self {
            Self::Entered { state, .. } => state.event_name(),
            other => <&str>::from(other).into(),
        }
    }
}

/// An item as it stood at an event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ItemSummary {
    pub id: ItemId,
    pub project_id: ProjectId,
    pub title: String,
    pub agent: String,
    pub repository_url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_branch: Option<BranchName>,
    pub work_branch: BranchName,
    pub state: State,
    pub created_at: Time,
    pub updated_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    pub upstream_push_attempts: u32,
}

impl From<&WorkItem> for ItemSummary {
    fn from(item: &WorkItem) -> Self {
        Self {
            id: item.id,
            project_id: item.project_id.clone(),
            title: item.title.clone(),
            agent: item.agent.clone(),
            repository_url: item.repository_url.clone(),
            base_branch: item.base_branch.clone(),
            work_branch: item.work_branch.clone(),
            state: item.state,
            created_at: item.created_at,
            updated_at: item.updated_at,
            last_error: item.failure.as_ref().map(|failure| failure.message.clone()),
            upstream_push_attempts: item.landing.push_attempts,
        }
    }
}

/// An event as the log gives it back.
#[derive(Debug, Clone, PartialEq)]
pub struct LoggedEvent {
    pub sequence: i64,
    pub at: Time,
    pub name: String,
    pub item: Option<ItemSummary>,
    pub details: Value,
}
