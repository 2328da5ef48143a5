//! The settings of one project.

use serde::{Deserialize, Serialize};

use super::span::Minutes;
use crate::{BranchName, ProjectId, remote::Remote};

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
    pub max_priority: Option<i32>,
    pub work_timeout_minutes: Option<Minutes>,
    pub git_author_name: Option<String>,
    pub git_author_email: Option<String>,
    pub setup: Option<Setup>,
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
    pub fn name(&self) -> &str {
        self.display_name.as_deref().unwrap_or(self.id.as_str())
    }
}

/// A program and its arguments. No shell reads them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Argv(Vec<String>);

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

section!(Audit {
    max_iterations: u32 = 3,
    per_iteration_timeout_minutes: Minutes = Minutes::new(120),
    stop_on_first_failure: bool = false,
    custom: Vec<Auditor> = Vec::new(),
    /// Zero turns the stuck probe off.
    stuck_threshold_minutes: Minutes = Minutes::new(10),
    auto_retry_on_stuck: bool = false,
    max_stuck_retries: u32 = 2,
});

section!(
    /// Zero is no limit.
    Budget { max_items_per_hour: u32 = 0, max_items_per_day: u32 = 0, max_concurrent_for_project: u32 = 0 }
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Auditor {
    pub kind: AuditorKind,
    pub name: String,
    pub argv: Argv,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditorKind {
    Shell,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Upstream {
    pub kind: UpstreamKind,
    /// With none, the project's `RepositoryUrl`.
    pub generic_url: Option<Remote>,
    pub token_env_var: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpstreamKind {
    #[default]
    Noop,
    GitGeneric,
}

/// For each kind of command, the name of an entry in `SandboxNetworkProfiles`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct NetworkProfiles {
    pub setup: Option<String>,
    pub setup_rerun: Option<String>,
    pub work: Option<String>,
    pub rework: Option<String>,
    pub audit_tool: Option<String>,
}

/// A kind of command that runs in a sandbox, named as its key in `NetworkProfiles`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumIter)]
pub enum Activity {
    Setup,
    SetupRerun,
    Work,
    Rework,
    AuditTool,
}

impl NetworkProfiles {
    pub fn name_for(&self, activity: Activity) -> Option<&str> {
        match activity {
            Activity::Setup => self.setup.as_deref(),
            Activity::SetupRerun => self.setup_rerun.as_deref(),
            Activity::Work => self.work.as_deref(),
            Activity::Rework => self.rework.as_deref().or(self.work.as_deref()),
            Activity::AuditTool => self.audit_tool.as_deref(),
        }
    }
}
