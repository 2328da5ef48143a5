//! What the event log records. An event commits with the change that it describes.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    BranchName, ItemId, ObjectId, Phase, ProjectId, State, Time, WorkItem, WorkerId,
    audit::Stage,
    costs::BudgetState,
    item::{PullRequestState, Setback},
    network::Destination,
};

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
    #[strum(serialize = "work_item.waiting_for_agent_resume")]
    AwaitingAgent { from_state: State, reason: String, retry_from: String },
    #[strum(serialize = "work_item.audit_iteration")]
    AuditIteration { iteration: u32, max_iterations: u32, passed: bool, failed_auditors: Vec<String> },
    #[strum(serialize = "work_item.needs_operator_input")]
    AwaitingOperator { from_state: State, waiting_for: String },
    #[strum(serialize = "work_item.question_asked")]
    QuestionAsked { question_id: String, question_text: String },
    #[strum(serialize = "work_item.question_answered")]
    QuestionAnswered { question_id: String, answer: String, answered_by: String },
    #[strum(serialize = "work_item.question_dismissed")]
    QuestionDismissed { question_id: String, reason: Option<String> },
    #[strum(serialize = "audit.started")]
    AuditStarted { stage: Stage, auditors: Vec<String> },
    #[strum(serialize = "audit.findings.emitted")]
    FindingsEmitted { stage: Stage, iteration: u32, findings: usize, blocking: usize, summary: String },
    #[strum(serialize = "audit.completed")]
    AuditCompleted { stage: Stage, iteration: u32, passed: bool },
    #[strum(serialize = "audit.auditor_timed_out")]
    AuditorTimedOut { auditor: String },
    #[strum(serialize = "merge.resolution_rejected")]
    ResolutionRejected { reason: String },
    #[strum(serialize = "work_item.pull_request_opened")]
    PullRequestOpened { number: u64, url: String },
    #[strum(serialize = "work_item.pull_request_changed")]
    PullRequestChanged { number: u64, url: String, state: PullRequestState },
    #[strum(serialize = "upstream.pr_stale_base")]
    PullRequestStale { number: u64, url: String },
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
    #[strum(serialize = "worker_pool.worker_started")]
    WorkerStarted { worker_index: u32, work_item_id: ItemId },
    #[strum(serialize = "worker_pool.worker_finished")]
    WorkerFinished { worker_index: u32, work_item_id: ItemId },
    #[strum(serialize = "worker_pool.spawn_throttled")]
    SpawnThrottled { wait_ms: i64 },
    #[strum(serialize = "worker_pool.slot_reclaimed")]
    SlotReclaimed {
        severity: &'static str,
        reclaimed_slots: Vec<ReclaimedSlot>,
        running_item_count: u32,
        active_sandbox_count: u32,
    },
    #[strum(serialize = "worker_pool.stalled")]
    PoolStalled { stalled_seconds: u64, recovery_attempt: u32 },
    #[strum(serialize = "worker_pool.restart_required")]
    RestartRequired { stalled_seconds: u64 },
    #[strum(serialize = "budget.deferred")]
    BudgetDeferred { reason: String, suggested_retry_at: Option<Time> },
    #[strum(serialize = "project.budget_warning")]
    BudgetWarning(Spending),
    #[strum(serialize = "project.budget_exceeded")]
    BudgetExceeded(Spending),
    #[strum(serialize = "project.budget_recovered")]
    BudgetRecovered(Spending),
    #[strum(serialize = "project.budget_unpriced")]
    BudgetUnpriced { project_id: ProjectId, models: Vec<String> },
    #[strum(serialize = "agent.quota_exhausted")]
    QuotaExhausted { agent: String, model: Option<String>, reason: String, until: Time },
    #[strum(serialize = "agent.fallback")]
    Fallback {
        phase: Phase,
        from_agent: String,
        from_model: Option<String>,
        to_agent: String,
        to_model: Option<String>,
        reason: Setback,
    },
    #[strum(serialize = "agent.stuck_detected")]
    StuckDetected(Stuck),
    #[strum(serialize = "agent.killed_by_stuck_probe")]
    KilledByStuckProbe(Stuck),
    #[strum(serialize = "work_item.agent_stuck")]
    AgentStuck {
        #[serde(flatten)]
        stuck: Stuck,
        killed: bool,
    },
    #[strum(serialize = "queue.paused")]
    QueuePaused { paused_at: Time, reason: String, paused_by: String },
    #[strum(serialize = "queue.resumed")]
    QueueResumed { resumed_at: Time },
    #[strum(serialize = "queue.started_while_paused")]
    StartedWhilePaused { paused_at: Time, reason: String },
    #[strum(serialize = "project.queue_paused")]
    ProjectPaused { project_id: ProjectId, paused_at: Time, reason: String, paused_by: String },
    #[strum(serialize = "project.queue_resumed")]
    ProjectResumed { project_id: ProjectId, resumed_at: Time },
    #[strum(serialize = "agent.paused")]
    AgentPaused {
        agent: String,
        agent_instance_id: Option<String>,
        reason: String,
        paused_at: Time,
        paused_by: String,
        expires_at: Option<Time>,
    },
    #[strum(serialize = "agent.resumed")]
    AgentResumed {
        agent: String,
        agent_instance_id: Option<String>,
        resumed_at: Time,
        resumed_by: String,
        reason: Option<String>,
    },
    #[strum(serialize = "agent.pause_dispatch_deferred")]
    AgentPauseDeferred { agent: String, reason: String },
    #[strum(serialize = "agent.pause_waiting_item_resumed")]
    AgentPauseLifted { agent: String, to_state: State },
    #[strum(serialize = "work_item.resumed")]
    Resumed { from: String, reason: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReclaimedSlot {
    pub worker_index: u32,
    pub work_item_id: ItemId,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    pub phase: &'static str,
    pub agent_kind: String,
    pub stuck_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub project_id: ProjectId,
    pub current_spend_usd: f64,
    pub monthly_budget_usd: f64,
    pub threshold_state: BudgetState,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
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
            external_id: item.external_id().cloned(),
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
