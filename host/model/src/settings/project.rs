//! The settings of one project.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Audit, Minutes, Upstream};
use crate::{BranchName, Phase, ProjectId, knobs::Knobs, remote::Remote};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Project {
    /// 1 to 64 letters, digits, `_` or `-`.
    pub id: ProjectId,
    /// A name for people. With none, the `Id`.
    pub display_name: Option<String>,
    /// A path, `user@host:path`, or a `file`, `https`, `http`, `ssh` or `git` URL.
    pub repository_url: Remote,
    /// The branch that work starts from and lands on. With none, the one that the repository's HEAD names.
    pub base_branch: Option<BranchName>,
    /// The agent, or an instance's route key, for an item that names no agent or class.
    #[serde(default = "default_agent")]
    pub agent: String,
    /// The entry of `AgentClasses` for an item that names no agent or class. It comes before `Agent`.
    pub default_agent_class: Option<String>,
    /// The highest priority that an item may ask for. With none, 1000, which is also the most.
    pub max_priority: Option<i32>,
    /// For one turn of an agent, unless the item sets its own. With none, `DefaultWorkTimeoutMinutes`.
    pub work_timeout_minutes: Option<Minutes>,
    /// The author of commits; set it with `GitAuthorEmail`. With none, your git config's, else `CodeyBox`.
    pub git_author_name: Option<String>,
    /// The author's address; set it with `GitAuthorName`. With none, your git config's, else `codeybox@local`.
    pub git_author_email: Option<String>,
    /// Installs the project's dependencies, in the warm checkout of which every workspace is a copy.
    pub setup: Option<Setup>,
    /// Lets the agent ask questions, for whose answers the item then waits.
    #[serde(default)]
    pub allow_agent_questions: bool,
    /// Choices for the project's items. An item's own `knobs` come first.
    #[serde(default)]
    pub knobs: Knobs,
    /// The auditors, and the limits on their rounds. A project has only the auditors that it lists here.
    #[serde(default)]
    pub audit: Audit,
    /// Where work goes once it has passed. Unless it is set, nothing is pushed.
    #[serde(default)]
    pub upstream: Upstream,
    /// For each kind of command, the entry of `SandboxNetworkProfiles` that it may reach.
    #[serde(default)]
    pub network_profiles: NetworkProfiles,
    /// Limits on the project's starts and spending.
    #[serde(default)]
    pub budget: Budget,
}

pub fn default_agent() -> String {
    "claude".into()
}

impl Project {
    /// Each key that names an agent, with that name.
    pub fn named_agents(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let reviewers = self.audit.per_auditor_agent.values().map(|name| ("Audit.PerAuditorAgent", name));
        self.default_agent_class
            .is_none()
            .then_some(("Agent", &self.agent))
            .into_iter()
            .chain(self.audit.audit_agent.iter().map(|name| ("Audit.AuditAgent", name)))
            .chain(reviewers)
    }

    pub fn takes_questions_in(&self, phase: Phase) -> bool {
        self.allow_agent_questions && matches!(phase, Phase::Work | Phase::Rework)
    }

    pub fn name(&self) -> &str {
        self.display_name.as_deref().unwrap_or(self.id.as_str())
    }
}

/// A program and its arguments. No shell reads them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Argv(pub(super) Vec<String>);

impl Argv {
    pub fn words(&self) -> &[String] {
        &self.0
    }

    pub fn program(&self) -> &str {
        &self.0[0]
    }
}

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        let sound = words.first().is_some_and(|program| !program.is_empty()) && !words.iter().any(|w| w.contains('\0'));
        sound.then_some(Self(words)).ok_or("name a program and its arguments, such as [\"npm\", \"test\"]")
    }
}

/// Installs a project's dependencies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Setup {
    /// A program and its arguments. No shell reads them.
    pub argv: Argv,
    /// The command runs again when one of these changes. Each is a path from the repository's root, without `*`.
    #[serde(default)]
    pub key_files: Vec<String>,
    /// For one run of the command.
    #[serde(default = "default_setup_timeout")]
    pub timeout_minutes: Minutes,
}

fn default_setup_timeout() -> Minutes {
    Minutes::new(30)
}

section!(
    /// Zero is no limit.
    Budget {
        /// Starts in a rolling hour. An item that had ended and is queued again counts again. 0 is no limit.
        max_items_per_hour: u32 = 0,
        /// Starts in a rolling day, counted likewise. 0 is no limit.
        max_items_per_day: u32 = 0,
        /// Items in flight, which parked ones are not. 0 is no limit.
        max_concurrent_for_project: u32 = 0,
        /// US dollars for a rolling 30 days. 0 is no limit. Tokens with no price cannot count, which raises
        /// `project.budget_unpriced`.
        monthly_cost_budget_usd: f64 = 0.0,
        /// The percentage of that budget that raises `project.budget_warning`. Above 0, and at most `CostHardCapPct`.
        cost_warning_threshold_pct: f64 = 80.0,
        /// The percentage that pauses the project. Items in flight go on. If you resume it, the next tokens pause it
        /// again, so raise the budget.
        cost_hard_cap_pct: f64 = 100.0,
        /// Resume a project that its budget paused, once it is under the cap again.
        auto_resume_on_recovery: bool = false,
    }
);

/// For each kind of command, the name of an entry in `SandboxNetworkProfiles`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", default)]
pub struct NetworkProfiles {
    /// For `Setup` on the base. With none, any public host.
    pub setup: Option<String>,
    /// For `Setup` when the work changed one of its `KeyFiles`, besides the hosts that the first run used. With none,
    /// nothing more.
    pub setup_rerun: Option<String>,
    /// For the agent as it plans and works. With none, no host beyond what the agent itself needs.
    pub work: Option<String>,
    /// For the agent as it reworks. With none, as `Work`.
    pub rework: Option<String>,
    /// For gates. With none, no host.
    pub audit_tool: Option<String>,
    /// For reviewers. With none, no host beyond what the agent itself needs.
    pub audit_agent: Option<String>,
    /// For the agent as it resolves conflicts. With none, as `Work`.
    pub merge: Option<String>,
}

/// A kind of command that runs in a sandbox, named as its key in `NetworkProfiles`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumIter, JsonSchema)]
pub enum Activity {
    /// Installing programs in a guest, which is no one project's affair.
    Provision,
    Setup,
    SetupRerun,
    Work,
    Rework,
    AuditTool,
    AuditAgent,
    Merge,
}

impl NetworkProfiles {
    pub fn name_for(&self, activity: Activity) -> Option<&str> {
        match activity {
            Activity::Provision => None,
            Activity::Setup => self.setup.as_deref(),
            Activity::SetupRerun => self.setup_rerun.as_deref(),
            Activity::Work => self.work.as_deref(),
            Activity::Rework => self.rework.as_deref().or(self.work.as_deref()),
            Activity::AuditTool => self.audit_tool.as_deref(),
            Activity::AuditAgent => self.audit_agent.as_deref(),
            Activity::Merge => self.merge.as_deref().or(self.work.as_deref()),
        }
    }
}
