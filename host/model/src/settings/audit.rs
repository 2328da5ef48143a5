//! A project's auditors: the ones that it defines, and the presets that it names.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Argv, Minutes, named};
use crate::audit::Severity;

section!(Audit {
    /// Rounds of audit for an item. 1 or more.
    max_iterations: u32 = 3,
    /// Findings block from this severity up.
    failing_severity: Severity = Severity::Error,
    /// For a whole round, or one review of a plan.
    per_iteration_timeout_minutes: Minutes = Minutes::new(120),
    /// Run nothing more after a gate or a pattern has failed.
    stop_on_first_failure: bool = false,

    /// Each adds three gates: `LANGUAGE:format-check`, `LANGUAGE:lint` and `LANGUAGE:test-pass`.
    languages: Vec<Language> = Vec::new(),
    /// Each adds the reviewer `TYPE:llm-review`.
    audit_types: Vec<ReviewType> = Vec::new(),
    /// Gates, diff patterns and reviewers of your own.
    custom: Vec<Auditor> = Vec::new(),
    /// The names of auditors to leave out. Each must be one that the project has.
    excluded_auditors: Vec<String> = Vec::new(),
    /// Adds the gate `process:build-script`, which runs `./build.sh`.
    build_script_required: bool = false,
    /// The entry of `Profiles` for an item that chooses none. With none, the project's own lists apply.
    profile: Option<String> = None,
    /// Other sets of auditors, by name. An item chooses one with `auditorProfile`.
    profiles: BTreeMap<String, Profile> = BTreeMap::new(),

    /// Reviewers at once for one item. Each also waits for room for a sandbox. 1 or more.
    max_llm_auditor_parallelism: u32 = 3,
    /// The agent that runs reviewers. With none, the item's own or one of its class.
    audit_agent: Option<String> = None,
    /// The agent for each reviewer, by the reviewer's name. It comes before `AuditAgent`.
    per_auditor_agent: BTreeMap<String, String> = BTreeMap::new(),
    /// Holds prompts for the reviewers and the planner, as `codeybox prompts` writes them. The built-in ones stand in
    /// for any that are missing.
    prompt_directory: Option<PathBuf> = None,

    /// How many lines away from a conflict its resolution may change.
    merge_scope_buffer_lines: u32 = 5,
    /// An agent that is inactive for so long is killed. 0 turns the stuck probe off. Keep it above the longest that a
    /// command of the agent's may wait in silence.
    stuck_threshold_minutes: Minutes = Minutes::new(10),
    /// Go on from a stuck agent's edits, instead of failing the item.
    auto_retry_on_stuck: bool = false,
    /// How many times `AutoRetryOnStuck` does so for one item.
    max_stuck_retries: u32 = 2,
});

section!(
    /// Each list that is set takes the place of the project's.
    Profile {
        /// If set, replaces the project's `Languages`.
        languages: Option<Vec<Language>> = None,
        /// If set, replaces the project's `AuditTypes`.
        audit_types: Option<Vec<ReviewType>> = None,
        /// If set, replaces the project's `Custom`.
        custom: Option<Vec<Auditor>> = None,
        /// If set, replaces the project's `ExcludedAuditors`.
        excluded_auditors: Option<Vec<String>> = None,
    }
);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Rust,
    Node,
    Python,
    Go,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, Display, EnumIter, JsonSchema)]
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AuditorKind {
    Shell,
    DiffPattern,
    Llm,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Pattern {
    /// What a match means, for its finding.
    pub description: String,
    /// Tried on each line that the work adds. The syntax is that of Rust's `regex` crate.
    pub regex: Regex,
    /// That of a match. With none, `Error`.
    pub severity: Option<Severity>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Regex(pub regex::bytes::Regex);

/// An auditor as a config file has it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
struct Written {
    /// `shell` is a gate, `diff-pattern` searches the added lines, and `llm` is a reviewer.
    kind: AuditorKind,
    /// On one line, and unlike that of any other auditor of the project.
    name: String,
    /// Required for `shell`, and only for it: a program and its arguments. Exit 0 passes.
    argv: Option<Argv>,
    /// Required for `diff-pattern`, and only for it: what to look for. At least one.
    patterns: Option<Vec<Pattern>>,
    /// Required for `llm`, and only for it: what the reviewer is to judge.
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
