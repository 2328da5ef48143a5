//! The settings of one project.

use serde::{Deserialize, Serialize};

use super::{Audit, Minutes, Upstream};
use crate::{BranchName, Phase, ProjectId, knobs::Knobs, remote::Remote};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Project {
    pub id: ProjectId,
    pub display_name: Option<String>,
    pub repository_url: Remote,
    /// With none, the branch that the repository's HEAD names.
    pub base_branch: Option<BranchName>,
    #[serde(default = "default_agent")]
    pub agent: String,
    pub default_agent_class: Option<String>,
    pub max_priority: Option<i32>,
    pub work_timeout_minutes: Option<Minutes>,
    pub git_author_name: Option<String>,
    pub git_author_email: Option<String>,
    pub setup: Option<Setup>,
    #[serde(default)]
    pub allow_agent_questions: bool,
    #[serde(default)]
    pub knobs: Knobs,
    #[serde(default)]
    pub audit: Audit,
    #[serde(default)]
    pub upstream: Upstream,
    #[serde(default)]
    pub network_profiles: NetworkProfiles,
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Setup {
    pub argv: Argv,
    /// The command runs again when one of these changes.
    #[serde(default)]
    pub key_files: Vec<String>,
    #[serde(default = "default_setup_timeout")]
    pub timeout_minutes: Minutes,
}

fn default_setup_timeout() -> Minutes {
    Minutes::new(30)
}

section!(
    /// Zero is no limit.
    Budget {
        max_items_per_hour: u32 = 0,
        max_items_per_day: u32 = 0,
        max_concurrent_for_project: u32 = 0,
        monthly_cost_budget_usd: f64 = 0.0,
        cost_warning_threshold_pct: f64 = 80.0,
        cost_hard_cap_pct: f64 = 100.0,
        auto_resume_on_recovery: bool = false,
    }
);

/// For each kind of command, the name of an entry in `SandboxNetworkProfiles`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct NetworkProfiles {
    pub setup: Option<String>,
    pub setup_rerun: Option<String>,
    pub work: Option<String>,
    pub rework: Option<String>,
    pub audit_tool: Option<String>,
    pub audit_agent: Option<String>,
    pub merge: Option<String>,
}

/// A kind of command that runs in a sandbox, named as its key in `NetworkProfiles`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumIter)]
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
