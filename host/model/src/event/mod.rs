//! What the event log records. An event commits with the change that it describes.

mod envelope;

use std::collections::BTreeSet;

pub use envelope::{Envelope, SCHEMA_VERSION, Stamp, UsageTotal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{IntoEnumIterator, VariantNames};

use crate::{
    BranchName, ItemId, ObjectId, Phase, ProjectId, State, Time, WorkItem, WorkerId,
    audit::Stage,
    costs::{BudgetState, Usage},
    item::{PullRequestState, Setback},
    network::Destination,
};

/// Serialises as the event's `details`.
#[derive(Debug, Clone, PartialEq, Serialize, strum::IntoStaticStr, strum::VariantNames, JsonSchema)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Event {
    /// The item was created, or entered the state that the event is named after.
    Entered {
        #[serde(skip)]
        state: State,
        #[serde(skip_serializing_if = "Option::is_none")]
        from_state: Option<State>,
    },
    /// The item was parked because every agent that it could use is paused or out of service.
    #[strum(serialize = "work_item.waiting_for_agent_resume")]
    AwaitingAgent { from_state: State, reason: String, retry_from: String },
    /// A round of audit ended, or the checks of a merge failed.
    #[strum(serialize = "work_item.audit_iteration")]
    AuditIteration { iteration: u32, max_iterations: u32, passed: bool, failed_auditors: Vec<String> },
    /// The item was parked for an operator's answer or decision.
    #[strum(serialize = "work_item.needs_operator_input")]
    AwaitingOperator { from_state: State, waiting_for: String },
    /// A turn ended in which the agent asked this question.
    #[strum(serialize = "work_item.question_asked")]
    QuestionAsked { question_id: String, question_text: String },
    /// An operator answered one of the agent's questions.
    #[strum(serialize = "work_item.question_answered")]
    QuestionAnswered { question_id: String, answer: String, answered_by: String },
    /// An operator dismissed one of the agent's questions.
    #[strum(serialize = "work_item.question_dismissed")]
    QuestionDismissed { question_id: String, reason: Option<String> },
    /// Auditors began to judge a plan, the work or a merged tree.
    #[strum(serialize = "audit.started")]
    AuditStarted { stage: Stage, auditors: Vec<String> },
    /// Auditors finished with at least one finding, blocking or not.
    #[strum(serialize = "audit.findings.emitted")]
    FindingsEmitted { stage: Stage, iteration: u32, findings: usize, blocking: usize, summary: String },
    /// Auditors finished judging a plan, the work or a merged tree.
    #[strum(serialize = "audit.completed")]
    AuditCompleted { stage: Stage, iteration: u32, passed: bool },
    /// A gate or a run of a reviewer ran out of time, or a reviewer showed no sign of life.
    #[strum(serialize = "audit.auditor_timed_out")]
    AuditorTimedOut { auditor: String },
    /// The agent's resolution of a conflict did not pass the scope fence.
    #[strum(serialize = "merge.resolution_rejected")]
    ResolutionRejected { reason: String },
    /// The item's pull request was opened.
    #[strum(serialize = "work_item.pull_request_opened")]
    PullRequestOpened { number: u64, url: String },
    /// The item's pull request was seen to be merged, closed or reopened.
    #[strum(serialize = "work_item.pull_request_changed")]
    PullRequestChanged { number: u64, url: String, state: PullRequestState },
    /// GitHub will not merge the item's pull request until it is up to date with its base.
    #[strum(serialize = "upstream.pr_stale_base")]
    PullRequestStale { number: u64, url: String },
    /// The item entered `Merging`.
    #[strum(serialize = "merge.started")]
    MergeStarted {},
    /// The item's merge commit was made, and the item entered `Merged`.
    #[strum(serialize = "merge.completed")]
    MergeCompleted { merge_sha: ObjectId },
    /// The gateway refused one of the item's commands a host; a repeat of the same refusal is not logged.
    #[strum(serialize = "work_item.network_refused")]
    NetworkRefused { host: Destination, allow_with: String },
    /// An operator asked for the item to be cancelled, which a running item is once its edits are saved.
    #[strum(serialize = "work_item.cancel_requested")]
    CancelRequested { reason: Option<String> },
    /// An operator retried the item.
    #[strum(serialize = "work_item.retried")]
    Retried { from: String },
    /// The wait of a parked item ran out, and it goes on by itself.
    #[strum(serialize = "work_item.auto_retry")]
    AutoRetry { from_state: State, to_state: State },
    /// The item was taken from a dead worker, at the cost of one recovery attempt.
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
    /// The item goes on after its worker died.
    #[strum(serialize = "work_item.worker_dead_recovered")]
    WorkerDeadRecovered { worker_id: WorkerId },
    /// The item was abandoned, because its worker died and no recovery attempt was left.
    #[strum(serialize = "work_item.worker_dead_failed_terminal")]
    WorkerDeadFailedTerminal { worker_id: WorkerId },
    /// The edits of an unfinished turn were saved as a commit.
    #[strum(serialize = "agent_turn.checkpointed")]
    Checkpointed { commit: ObjectId, has_history: bool },
    /// A turn's edits could not be captured, or its sandbox or the CLI's history was lost.
    #[strum(serialize = "agent_turn.checkpoint_degraded")]
    CheckpointDegraded { reason: String },
    /// The item was parked because the disk is full.
    #[strum(serialize = "disk.deferred")]
    DiskDeferred { reason: String },
    /// A sandbox that nothing owns was destroyed.
    #[strum(serialize = "sandbox.leak_disposed")]
    LeakDisposed { sandbox: crate::SandboxName },
    /// A sandbox that nothing owns could not be destroyed.
    #[strum(serialize = "sandbox.leak_dispose_failed")]
    LeakDisposeFailed { sandbox: crate::SandboxName, reason: String },
    /// A worker took an item, and entered the registry.
    #[strum(serialize = "worker.registered")]
    WorkerRegistered { worker_id: WorkerId, work_item_id: ItemId },
    /// A worker let go of its item, and left the registry.
    #[strum(serialize = "worker.deregistered")]
    WorkerDeregistered { worker_id: WorkerId, work_item_id: ItemId },
    /// A slot of the pool took an item.
    #[strum(serialize = "worker_pool.worker_started")]
    WorkerStarted { worker_index: u32, work_item_id: ItemId },
    /// A slot of the pool let go of its item.
    #[strum(serialize = "worker_pool.worker_finished")]
    WorkerFinished { worker_index: u32, work_item_id: ItemId },
    /// An item was picked up after waiting for `WorkerPool.MinSpawnInterval`.
    #[strum(serialize = "worker_pool.spawn_throttled")]
    SpawnThrottled { wait_ms: i64 },
    /// The watchdog took back old slots, because the pool was full while nothing ran.
    #[strum(serialize = "worker_pool.slot_reclaimed")]
    SlotReclaimed {
        severity: &'static str,
        reclaimed_slots: Vec<ReclaimedSlot>,
        running_item_count: u32,
        active_sandbox_count: u32,
    },
    /// Work could start and none did for `WorkerPoolHealthWatchdog.StallTimeout`, so the dispatcher is restarted.
    #[strum(serialize = "worker_pool.stalled")]
    PoolStalled { stalled_seconds: u64, recovery_attempt: u32 },
    /// The pool is still stalled after the watchdog's last restart of the dispatcher.
    #[strum(serialize = "worker_pool.restart_required")]
    RestartRequired { stalled_seconds: u64 },
    /// The item is next in line, and one of its project's budgets for items is used up.
    #[strum(serialize = "budget.deferred")]
    BudgetDeferred { reason: String, suggested_retry_at: Option<Time> },
    /// A project's spending rose to its `Budget.CostWarningThresholdPct`.
    #[strum(serialize = "project.budget_warning")]
    BudgetWarning(Spending),
    /// A project's spending rose to its `Budget.CostHardCapPct`, which pauses it.
    #[strum(serialize = "project.budget_exceeded")]
    BudgetExceeded(Spending),
    /// A project's spending is back under its hard cap or its warning threshold.
    #[strum(serialize = "project.budget_recovered")]
    BudgetRecovered(Spending),
    /// A project with a budget in dollars has used a further model that has no price.
    #[strum(serialize = "project.budget_unpriced")]
    BudgetUnpriced { project_id: ProjectId, models: Vec<String> },
    /// An agent was seen to hit a usage limit, and is left alone for a time.
    #[strum(serialize = "agent.quota_exhausted")]
    QuotaExhausted { agent: String, model: Option<String>, reason: String, until: Time },
    /// The item passed to another member of its class, after a usage limit, a refused credential or a timeout.
    #[strum(serialize = "agent.fallback")]
    Fallback {
        phase: Phase,
        from_agent: String,
        from_model: Option<String>,
        to_agent: String,
        to_model: Option<String>,
        reason: Setback,
    },
    /// The stuck probe found an agent or a reviewer inactive for its whole threshold.
    #[strum(serialize = "agent.stuck_detected")]
    StuckDetected(Stuck),
    /// An agent that was stuck has been killed.
    #[strum(serialize = "agent.killed_by_stuck_probe")]
    KilledByStuckProbe(Stuck),
    /// The item's agent was killed as stuck, so the item fails or, under `Audit.AutoRetryOnStuck`, goes on.
    #[strum(serialize = "work_item.agent_stuck")]
    AgentStuck {
        #[serde(flatten)]
        stuck: Stuck,
        killed: bool,
    },
    /// The whole queue was paused.
    #[strum(serialize = "queue.paused")]
    QueuePaused { paused_at: Time, reason: String, paused_by: String },
    /// The queue's pause ended.
    #[strum(serialize = "queue.resumed")]
    QueueResumed { resumed_at: Time },
    /// The service started while the queue was paused.
    #[strum(serialize = "queue.started_while_paused")]
    StartedWhilePaused { paused_at: Time, reason: String },
    /// A project was paused, by an operator or by its budget.
    #[strum(serialize = "project.queue_paused")]
    ProjectPaused { project_id: ProjectId, paused_at: Time, reason: String, paused_by: String },
    /// A project's pause ended.
    #[strum(serialize = "project.queue_resumed")]
    ProjectResumed { project_id: ProjectId, resumed_at: Time },
    /// An agent or one of its instances was paused, or taken out of service over its credential.
    #[strum(serialize = "agent.paused")]
    AgentPaused {
        agent: String,
        agent_instance_id: Option<String>,
        reason: String,
        paused_at: Time,
        paused_by: String,
        expires_at: Option<Time>,
    },
    /// The pause of an agent or of one of its instances ended.
    #[strum(serialize = "agent.resumed")]
    AgentResumed {
        agent: String,
        agent_instance_id: Option<String>,
        resumed_at: Time,
        resumed_by: String,
        reason: Option<String>,
    },
    /// The item cannot run, because this agent and any other that it could use are paused or out of service.
    #[strum(serialize = "agent.pause_dispatch_deferred")]
    AgentPauseDeferred { agent: String, reason: String },
    /// The item left `WaitingForAgentResume`, because what it waited for has changed.
    #[strum(serialize = "agent.pause_waiting_item_resumed")]
    AgentPauseLifted { agent: String, to_state: State },
    /// An operator resumed the cancelled item.
    #[strum(serialize = "work_item.resumed")]
    Resumed { from: String, reason: Option<String> },
    /// An operator asked for a webhook's failed deliveries to be sent again.
    #[strum(serialize = "webhook.resend_requested")]
    ResendRequested { endpoint: String, deliveries: usize },
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReclaimedSlot {
    pub worker_index: u32,
    pub work_item_id: ItemId,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    pub phase: &'static str,
    pub agent_kind: String,
    pub stuck_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub project_id: ProjectId,
    pub current_spend_usd: f64,
    pub monthly_budget_usd: f64,
    pub threshold_state: BudgetState,
}

impl Event {
    pub fn names() -> impl Iterator<Item = String> {
        let own = Self::VARIANTS.iter().filter(|name| name.contains('.')).map(|name| name.to_string());
        BTreeSet::from_iter(State::iter().map(State::event_name).chain(own)).into_iter()
    }

    pub fn name(&self) -> String {
        match self {
            Self::Entered { state, .. } => state.event_name(),
            other => <&str>::from(other).into(),
        }
    }
}

/// An item as it stood at an event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// Stored, and sent only as the envelope's sums.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub usage: Vec<Usage>,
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
            usage: item.usage.clone(),
        }
    }
}

/// An event as the log gives it back.
#[derive(Debug, Clone, PartialEq)]
pub struct LoggedEvent {
    pub sequence: i64,
    pub at: Time,
    pub name: String,
    pub actor: Option<String>,
    pub item: Option<ItemSummary>,
    pub details: Value,
}

impl LoggedEvent {
    pub fn project(&self) -> Option<ProjectId> {
        self.item
            .as_ref()
            .map(|item| item.project_id.clone())
            .or_else(|| self.details["projectId"].as_str()?.parse().ok())
    }
}
