//! A project's auditors: the ones that it defines, and the presets that it names.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Argv, Minutes, named};
use crate::audit::Severity;

section!(Audit {
    max_iterations: u32 = 3,
    failing_severity: Severity = Severity::Error,
    per_iteration_timeout_minutes: Minutes = Minutes::new(120),
    stop_on_first_failure: bool = false,

    languages: Vec<Language> = Vec::new(),
    audit_types: Vec<ReviewType> = Vec::new(),
    custom: Vec<Auditor> = Vec::new(),
    excluded_auditors: Vec<String> = Vec::new(),
    build_script_required: bool = false,
    profile: Option<String> = None,
    profiles: BTreeMap<String, Profile> = BTreeMap::new(),

    max_llm_auditor_parallelism: u32 = 3,
    audit_agent: Option<String> = None,
    per_auditor_agent: BTreeMap<String, String> = BTreeMap::new(),
    prompt_directory: Option<PathBuf> = None,

    merge_scope_buffer_lines: u32 = 5,
    /// Zero turns the stuck probe off.
    stuck_threshold_minutes: Minutes = Minutes::new(10),
    auto_retry_on_stuck: bool = false,
    max_stuck_retries: u32 = 2,
});

section!(
    /// Each list that is set takes the place of the project's.
    Profile {
        languages: Option<Vec<Language>> = None,
        audit_types: Option<Vec<ReviewType>> = None,
        custom: Option<Vec<Auditor>> = None,
        excluded_auditors: Option<Vec<String>> = None,
    }
);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Rust,
    Node,
    Python,
    Go,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReviewType {
    Security,
    Architecture,
    Quality,
    Completeness,
    Cheating,
    Tests,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Auditor {
    pub name: String,
    pub check: Check,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Check {
    /// A gate.
    Shell(Argv),
    DiffPattern(Vec<Pattern>),
    /// A reviewer.
    Llm(Focus),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Focus {
    Preset(ReviewType),
    Own(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditorKind {
    Shell,
    DiffPattern,
    Llm,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Pattern {
    pub description: String,
    pub regex: Regex,
    /// With none, an error.
    pub severity: Option<Severity>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Regex(pub regex::bytes::Regex);

/// An auditor as a config file has it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Written {
    kind: AuditorKind,
    name: String,
    argv: Option<Argv>,
    patterns: Option<Vec<Pattern>>,
    review_focus: Option<String>,
}

impl Audit {
    /// The auditors under `profile`, or else under the project's own. None if there is no such profile.
    pub fn auditors(&self, profile: Option<&str>) -> Option<Vec<Auditor>> {
        let unchanged = Profile::default();
        let profile = match profile.or(self.profile.as_deref()) {
            Some(name) => named(&self.profiles, name)?.1,
            None => &unchanged,
        };
        let excluded = profile.excluded_auditors.as_ref().unwrap_or(&self.excluded_auditors);
        let mut auditors = self.listed(profile);
        auditors.retain(|auditor| !excluded.iter().any(|name| name.eq_ignore_ascii_case(&auditor.name)));
        Some(auditors)
    }

    /// Before any are excluded.
    pub(super) fn listed(&self, profile: &Profile) -> Vec<Auditor> {
        let build_script =
            self.build_script_required.then(|| Auditor::gate("process:build-script".into(), "./build.sh"));
        let gates = profile.languages.as_ref().unwrap_or(&self.languages).iter().flat_map(|language| language.gates());
        let reviewers = profile.audit_types.as_ref().unwrap_or(&self.audit_types).iter().map(|kind| kind.reviewer());
        let custom = profile.custom.as_ref().unwrap_or(&self.custom).iter().cloned();
        build_script.into_iter().chain(gates).chain(reviewers).chain(custom).collect()
    }

    /// The agent that runs this reviewer, if it is not the item's own.
    pub fn agent_for(&self, reviewer: &str) -> Option<&str> {
        named(&self.per_auditor_agent, reviewer).map(|(_, agent)| agent).or(self.audit_agent.as_ref()).map(|a| &**a)
    }
}

impl Language {
    fn gates(self) -> impl Iterator<Item = Auditor> {
        let commands = match self {
            Self::Rust => ["cargo fmt --check", "cargo clippy --all-targets -- -D warnings", "cargo test"],
            Self::Node => ["npx --offline --no -- prettier --check .", "npx --offline --no -- eslint .", "npm test"],
            Self::Python => [
                "PATH=.venv/bin:$PATH ruff format --check .",
                "PATH=.venv/bin:$PATH ruff check .",
                "PATH=.venv/bin:$PATH python3 -m pytest",
            ],
            // gofmt lists the files that are wrong, and exits 0.
            Self::Go => {
                [r#"files=$(gofmt -l .) && ! printf %s "$files" | grep -v ^vendor/"#, "go vet ./...", "go test ./..."]
            }
        };
        let gate = move |(job, command)| Auditor::gate(format!("{self}:{job}"), command);
        ["format-check", "lint", "test-pass"].into_iter().zip(commands).map(gate)
    }
}

impl ReviewType {
    fn reviewer(self) -> Auditor {
        Auditor { name: format!("{self}:llm-review"), check: Check::Llm(Focus::Preset(self)) }
    }
}

impl Focus {
    /// Some presets judge only lines of code.
    pub fn applies_to_plans(&self) -> bool {
        !matches!(self, Self::Preset(ReviewType::Quality | ReviewType::Cheating))
    }
}

impl Auditor {
    /// A command with a variable in it needs a shell. The others go without, so that a missing program is noticed.
    fn gate(name: String, command: &str) -> Self {
        let words = if command.contains('$') { vec!["sh", "-c", command] } else { command.split(' ').collect() };
        Self { name, check: Check::Shell(Argv(words.into_iter().map(Into::into).collect())) }
    }

    pub fn kind(&self) -> AuditorKind {
        match self.check {
            Check::Shell(_) => AuditorKind::Shell,
            Check::DiffPattern(_) => AuditorKind::DiffPattern,
            Check::Llm(_) => AuditorKind::Llm,
        }
    }

    pub fn as_gate(&self) -> Option<(&str, &Argv)> {
        if let Check::Shell(argv) = &self.check { Some((&self.name, argv)) } else { None }
    }

    pub fn as_reviewer(&self) -> Option<(&str, &Focus)> {
        if let Check::Llm(focus) = &self.check { Some((&self.name, focus)) } else { None }
    }
}

impl TryFrom<Written> for Auditor {
    type Error = &'static str;

    fn try_from(Written { kind, name, argv, patterns, review_focus }: Written) -> Result<Self, Self::Error> {
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err("an auditor needs a Name, on one line");
        }
        let check = match (kind, argv, patterns, review_focus) {
            (AuditorKind::Shell, Some(argv), None, None) => Check::Shell(argv),
            (AuditorKind::DiffPattern, None, Some(list), None) if !list.is_empty() => Check::DiffPattern(list),
            (AuditorKind::Llm, None, None, Some(focus)) if !focus.trim().is_empty() => Check::Llm(Focus::Own(focus)),
            (AuditorKind::Shell, ..) => return Err("a shell auditor takes Kind, Name and Argv"),
            (AuditorKind::DiffPattern, ..) => return Err("a diff-pattern auditor takes Kind, Name and some Patterns"),
            (AuditorKind::Llm, ..) => return Err("an llm auditor takes Kind, Name and a ReviewFocus"),
        };
        Ok(Self { name, check })
    }
}

impl From<Auditor> for Written {
    fn from(auditor: Auditor) -> Self {
        let bare = Self { kind: auditor.kind(), name: auditor.name, argv: None, patterns: None, review_focus: None };
        match auditor.check {
            Check::Shell(argv) => Self { argv: Some(argv), ..bare },
            Check::DiffPattern(patterns) => Self { patterns: Some(patterns), ..bare },
            Check::Llm(Focus::Own(focus)) => Self { review_focus: Some(focus), ..bare },
            Check::Llm(Focus::Preset(_)) => bare,
        }
    }
}

impl TryFrom<String> for Regex {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        text.parse().map(Self)
    }
}

impl From<Regex> for String {
    fn from(regex: Regex) -> Self {
        regex.0.as_str().into()
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}
