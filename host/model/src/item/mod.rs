//! A work item, and every way in which one may change.
//!
//! Changes go through an [`Edit`], which gathers the events that the store commits with them.

mod edit;
mod halt;
mod job;
mod operator;
mod progress;
mod queueing;

use std::collections::BTreeMap;

pub use edit::{Attachment, Edit};
pub use halt::{Halt, RetryPolicy};
pub use job::{AgentControl, ControlAction, Job, LEGACY_NAMESPACE, external_ids};
pub use operator::RetryFrom;
use serde::{Deserialize, Serialize};

use crate::{
    BranchName, ItemId, ObjectId, ProjectId, SandboxName, State, Time, TurnId, WorkerId, network::Destination,
    settings::Activity,
};

/// Stored as JSON, so a renamed field needs a migration. The prompt, which can be large, is stored beside it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkItem {
    pub id: ItemId,
    pub project_id: ProjectId,
    pub title: String,
    pub prompt_revision: u32,
    pub job: Job,
    pub external_ids: BTreeMap<String, String>,
    /// A route key: an agent's name, or `name/instance`.
    pub agent: String,
    pub required_capabilities: Vec<String>,
    pub depends_on: Vec<ItemId>,
    pub unmet_dependencies: Vec<ItemId>,
    pub repository_url: String,
    /// Unset until pickup when neither the caller nor the project names one.
    pub base_branch: Option<BranchName>,
    pub work_branch: BranchName,
    pub push_upstream: bool,
    pub priority: i32,
    pub queue_position: i64,
    pub work_timeout_minutes: Option<u32>,
    pub merge_timeout_minutes: u32,
    pub audit_max_iterations: Option<u32>,

    pub state: State,
    pub created_at: Time,
    pub updated_at: Time,
    pub failure: Option<Failure>,
    /// Set from the request on; the state follows once the worker has saved the agent's edits.
    pub cancellation: Option<Cancellation>,
    /// What the item itself waits for. What it waits for in the queue is worked out on reading.
    pub waiting_for: Option<String>,

    /// Counts pickups. A write that bears an older number is refused.
    pub lease: u32,
    pub holder: Option<WorkerId>,
    /// The item is not picked up before this.
    pub wake_at: Option<Time>,
    /// Where a parked item goes on.
    pub resume_in: Option<State>,
    pub standing: Standing,
    /// Its start has been counted against the project's budget.
    pub counted: bool,
    /// It has been announced that the budget holds it back.
    pub budget_deferred: bool,

    pub turn: Option<Turn>,
    pub work: Option<Work>,
    pub audit: AuditProgress,
    pub landing: Landing,
    pub retries: Retries,
    pub refused_hosts: Vec<RefusedHost>,
}

/// Where an item stands with its project's gates.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Outside,
    /// A refactor whose turn has come. It keeps others from starting while those in flight end.
    Draining,
    /// Picked up, and neither parked nor ended since.
    InFlight,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Quota,
    Transient,
    #[serde(rename = "transient-exhausted")]
    TransientExhausted,
    Timeout,
    Cancelled,
    Agent,
    Build,
    Infrastructure,
    AgentUnavailable,
    AuthRequired,
    Configuration,
    #[serde(rename = "output-bound")]
    OutputBound,
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cancellation {
    pub source: CancellationSource,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CancellationSource {
    OperatorRequested,
    ParentCascaded,
}

/// An agent's turn whose edits are not on the work branch yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub id: TurnId,
    pub kind: TurnKind,
    /// The base commit that the work builds on. None in a repository with no commits.
    pub base: Option<ObjectId>,
    /// The commit that the edits apply to, however far the base has moved since.
    pub start: Option<ObjectId>,
    /// While this is set, the sandbox may hold edits that exist nowhere else.
    pub sandbox: Option<SandboxRef>,
    /// The agent finished, and only capturing is left.
    pub finished: bool,
    /// The revision of the prompt that the agent last ran with.
    pub prompt_revision: u32,
    /// The CLI's own name for its conversation.
    pub session: Option<String>,
    pub checkpoint: Option<Checkpoint>,
    /// Interruptions that count against resuming the CLI's history.
    pub interruptions: u32,
    /// Why the edits in the sandbox could not be captured, the last time that was tried.
    pub capture_error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TurnKind {
    Work,
    Rework,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SandboxRef {
    pub provider: String,
    pub name: SandboxName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// The edits so far, as a commit on the turn's start. None if there were none.
    pub commit: Option<ObjectId>,
    pub has_history: bool,
    /// Why the edits may not go on the work branch as they are.
    pub objection: Option<String>,
}

/// The commits on the work branch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// The newest base commit that `tip` contains.
    pub base: Option<ObjectId>,
    pub tip: ObjectId,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditProgress {
    pub iterations: u32,
    pub blocking_findings: Option<u32>,
    /// The commit that passed the last round. Any other is checked again before it lands.
    pub passed: Option<ObjectId>,
    pub last_rework_was_empty: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Landing {
    /// Every merge commit that was offered. A push can arrive after we gave up on it, so none is forgotten.
    pub attempts: Vec<MergeAttempt>,
    pub push_attempts: u32,
    pub lost_races: u32,
    pub merge_sha: Option<ObjectId>,
    /// Where the change is, and how to get it.
    pub location: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MergeAttempt {
    pub commit: ObjectId,
    /// The tip of the work branch that it merges.
    pub work: ObjectId,
    /// The tip that the branch must still have. None if the commit creates the branch.
    pub onto: Option<ObjectId>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retries {
    pub recoveries: u32,
    pub stuck: u32,
    pub no_progress: u32,
    pub quota: u32,
    pub quota_reset_at: Option<Time>,
    pub transient: u32,
    pub transient_since: Option<Time>,
    /// Spent parked for passing faults.
    pub transient_waited: std::time::Duration,
    pub full_disk: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusedHost {
    pub host: Destination,
    pub activity: Activity,
    /// The setting that would allow it.
    pub allow_with: String,
}

impl TurnKind {
    pub fn activity(self) -> Activity {
        match self {
            Self::Work => Activity::Work,
            Self::Rework => Activity::Rework,
        }
    }

    pub fn state(self) -> State {
        match self {
            Self::Work => State::Working,
            Self::Rework => State::Reworking,
        }
    }
}

impl WorkItem {
    /// A worker could take it now, to run its next phase or to save edits that are still in a sandbox.
    pub fn is_ready(&self) -> bool {
        let may_run = self.state.is_active() && self.unmet_dependencies.is_empty();
        self.holder.is_none() && self.wake_at.is_none() && (may_run || self.is_housekeeping())
    }

    /// A worker would only save edits or see a cancel through, which no pause or budget holds up.
    pub fn is_housekeeping(&self) -> bool {
        if self.state.is_active() { self.cancellation.is_some() } else { self.sandbox().is_some() }
    }

    /// Queued, or parked on its way out of the queue.
    pub fn is_queued(&self) -> bool {
        self.state == State::Queued || self.resume_in == Some(State::Queued)
    }

    /// Its next phase runs the agent.
    pub fn needs_agent(&self) -> bool {
        matches!(self.state, State::Queued | State::Working | State::Reworking)
            && !matches!(self.job, Job::AgentControl(_))
    }

    pub fn external_id(&self) -> Option<&String> {
        self.external_ids.get(LEGACY_NAMESPACE)
    }

    pub fn sandbox(&self) -> Option<&SandboxRef> {
        self.turn.as_ref()?.sandbox.as_ref()
    }

    /// The unfinished turn, if the present state carries it on.
    pub fn current_turn(&self) -> Option<&Turn> {
        let state = if self.state == State::Queued { State::Working } else { self.state };
        self.turn.as_ref().filter(|turn| turn.kind.state() == state)
    }

    /// Whether `merge` holds all of the item's work. A push that arrives late may be of an earlier try.
    pub fn is_wholly_in(&self, merge: &ObjectId) -> bool {
        let tip = self.work.as_ref().map(|work| &work.tip);
        self.landing.attempts.iter().any(|attempt| attempt.commit == *merge && Some(&attempt.work) == tip)
    }

    /// The newest commit that holds the agent's edits, with the base that it builds on.
    pub fn newest_edits(&self) -> Option<Work> {
        let unfinished = self
            .turn
            .as_ref()
            .and_then(|turn| Some(Work { base: turn.base.clone(), tip: turn.checkpoint.as_ref()?.commit.clone()? }));
        unfinished.or_else(|| self.work.clone())
    }

    /// The message of a commit made for this item. `agent` is its kind, with the model if one is set.
    pub fn commit_message(&self, subject: &str, agent: &str) -> String {
        let Self { id, title, .. } = self;
        let prompt_revision = self.turn.as_ref().map_or(self.prompt_revision, |turn| turn.prompt_revision);
        format!(
            "{subject}: {title}\n\nCodeyBox-WorkItem: {id}\nCodeyBox-Agent: {agent}\n\
             CodeyBox-Prompt-Revision: {prompt_revision}\nCo-Authored-By: CodeyBox <noreply@codeybox.invalid>\n"
        )
    }
}
