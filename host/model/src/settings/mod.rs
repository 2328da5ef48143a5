//! Everything that an operator can set. `docs/settings.md` describes each key.

/// Declares a section whose every key has a default, with the default beside the key.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$key_doc:meta])* $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "PascalCase", default)]
        pub struct $name { $($(#[$key_doc])* pub $key: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

mod agents;
mod audit;
pub mod flat;
mod guests;
pub mod layers;
pub mod lenient;
mod pool;
mod project;
mod span;
mod upstream;
mod validate;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use agents::*;
pub use audit::*;
pub use guests::*;
pub use pool::*;
pub use project::*;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use span::{Minutes, Seconds, Span};
pub use upstream::*;
use url::Url;

use crate::{ProjectId, network::HostRule};

pub const DEFAULT_URL: &str = "http://127.0.0.1:5000";

section!(Settings {
    urls: String = DEFAULT_URL.into(),
    /// The address under which a reverse proxy offers the API.
    public_url: Option<Url> = None,
    state_directory: Option<PathBuf> = None,
    state_database_path: Option<PathBuf> = None,
    git_root_directory: Option<PathBuf> = None,

    sandbox_provider: String = "bubblewrap".into(),
    dangerously_allow_process_sandbox: bool = false,
    /// In a range that neither distributions nor systemd hand out.
    sandbox_user_id: u32 = 61000,
    sandbox_network_profiles: BTreeMap<String, NetworkProfile> = BTreeMap::new(),
    plugins: BTreeMap<String, PluginEntry> = BTreeMap::new(),
    agents: BTreeMap<String, AgentEntry> = BTreeMap::new(),
    agent_instances: Vec<AgentInstance> = Vec::new(),
    agent_classes: Vec<AgentClass> = Vec::new(),
    agent_concurrency: AgentConcurrency = AgentConcurrency::default(),
    prices: BTreeMap<String, Price> = BTreeMap::new(),
    sandbox_classes: Vec<SandboxClass> = Vec::new(),
    guests: Guests = Guests::default(),

    /// Already folded into each of `projects`.
    defaults: Map<String, Value> = Map::new(),
    projects: Vec<Project> = Vec::new(),

    default_work_timeout_minutes: Minutes = Minutes::new(240),
    phase_absolute_timeout_multiplier: u32 = 3,
    upstream_push_max_attempts: u32 = 5,
    upstream_push_backoff_seconds: Seconds = Seconds::new(15),
    pull_request_poll_interval: Span = Span::seconds(60),
    concurrency: Option<u32> = None,
    worker_pool: WorkerPool = WorkerPool::default(),
    worker_pool_health_watchdog: Watchdog = Watchdog::default(),
    stuck_probe: StuckProbe = StuckProbe::default(),
    sqlite_write_gate: WriteGate = WriteGate::default(),
    sqlite_maintenance: Maintenance = Maintenance::default(),
    retention: Retention = Retention::default(),
    dead_worker: DeadWorker = DeadWorker::default(),
    shutdown: Shutdown = Shutdown::default(),
    pipeline_tuning: PipelineTuning = PipelineTuning::default(),
    auto_retry_on_transient_failure: TransientRetry = TransientRetry::default(),
});

section!(NetworkProfile { allow: Vec<HostRule> = Vec::new(), });

section!(PluginEntry {
    enabled: bool = true,
    /// The `.wasm` file of a plugin that is not bundled.
    path: Option<PathBuf> = None,
    /// The SHA-256 of that file as the operator approved it, and what they allowed it then.
    sha256: Option<String> = None,
    grants: Vec<String> = Vec::new(),
    /// For a provider: the file behind each C library that its manifest names.
    native_helpers: BTreeMap<String, NativeHelper> = BTreeMap::new(),
    config: Map<String, Value> = Map::new(),
    /// For a provider: what to lay over `config` on each host that a `HostId` can name.
    hosts: BTreeMap<String, Map<String, Value>> = BTreeMap::new(),
    /// For a provider that has an API.
    base_url: Option<Url> = None,
    token_environment_variable: Option<String> = None,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NativeHelper {
    pub path: PathBuf,
    pub sha256: String,
}

section!(DeadWorker {
    heartbeat_interval: Span = Span::seconds(15),
    dead_worker_threshold: Span = Span::seconds(90),
    check_interval: Span = Span::seconds(60),
    max_recovery_attempts: u32 = 10,
});

section!(PipelineTuning {
    agent_session_resume_max_attempts: u32 = 2,
    max_retained_agent_turn_sandboxes: u32 = 16,
    default_quota_failure_pause: Span = Span::seconds(300),
    max_rate_limit_wait: Span = Span::seconds(60),
    login_recheck_interval: Span = Span::seconds(30),
    merge_landing_max_attempts: u32 = 3,
    merge_guard_rework_max_attempts: u32 = 2,
    max_plan_review_iterations: u32 = 3,
    empty_rework_escalation_retries: u32 = 1,
    reviewer_max_attempts: u32 = 3,
    /// Zero turns it off.
    auditor_idle_timeout: Span = Span::seconds(300),
    auditor_absolute_timeout: Span = Span::seconds(1800),
    sandbox_permit_wait_warning_threshold: Span = Span::seconds(300),
});

section!(TransientRetry {
    enabled: bool = true,
    base_delay: Span = Span::seconds(30),
    multiplier: f64 = 2.0,
    max_delay: Span = Span::seconds(900),
    max_auto_retries_per_work_item: u32 = 5,
    max_elapsed_time: Span = Span::seconds(3600),
    jitter_mode: Jitter = Jitter::Full,
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Jitter {
    None,
    Full,
}

impl Settings {
    /// Reads and checks the tree under `CodeyBox`. Relative paths start at `directory`.
    pub fn read(mut tree: Value, directory: &Path) -> Result<Self, String> {
        apply_defaults(&mut tree)?;
        let mut settings: Self = lenient::read(&tree, "CodeyBox")?;
        settings.anchor(directory);
        settings.validate()?;
        Ok(settings)
    }

    pub fn project(&self, id: &ProjectId) -> Option<&Project> {
        self.projects.iter().find(|project| project.id == *id)
    }

    /// The hosts that the operator listed for this activity, if they named a profile for it.
    pub fn allowed_hosts(&self, project: &Project, activity: Activity) -> Option<&[HostRule]> {
        let (_, profile) = named(&self.sandbox_network_profiles, project.network_profiles.name_for(activity)?)?;
        Some(&profile.allow)
    }

    /// The addresses to listen on.
    pub fn listen_urls(&self) -> Result<Vec<Url>, String> {
        let parse = |text: &str| {
            let url = Url::parse(&text.trim().replace("//*:", "//0.0.0.0:").replace("//+:", "//0.0.0.0:")).ok();
            url.filter(|url| url.scheme() == "http" && url.path() == "/").ok_or_else(|| {
                format!("CodeyBox.Urls: {text:?} is not like {DEFAULT_URL}; for HTTPS, put a reverse proxy in front")
            })
        };
        self.urls.split(';').map(parse).collect()
    }

    fn anchor(&mut self, directory: &Path) {
        let own = [&mut self.state_directory, &mut self.state_database_path, &mut self.git_root_directory];
        for path in own.into_iter().chain(self.plugins.values_mut().map(|plugin| &mut plugin.path)).flatten() {
            *path = directory.join(&path);
        }
        let helpers = self.plugins.values_mut().flat_map(|plugin| plugin.native_helpers.values_mut());
        helpers.for_each(|helper| helper.path = directory.join(&helper.path));
        // `~/` is left for whoever knows the home directory.
        self.login_files()
            .flatten()
            .filter(|path| !path.starts_with("~"))
            .for_each(|path| *path = directory.join(&path));
        for project in &mut self.projects {
            project.repository_url.anchor(directory);
            project.audit.prompt_directory.iter_mut().for_each(|path| *path = directory.join(&path));
            project.upstream.generic_url.iter_mut().for_each(|url| url.anchor(directory));
        }
    }
}

/// Looks a name up in any letter case, as every key is.
pub fn named<'a, T>(entries: &'a BTreeMap<String, T>, name: &str) -> Option<(&'a String, &'a T)> {
    entries.get_key_value(name).or_else(|| entries.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)))
}

fn apply_defaults(tree: &mut Value) -> Result<(), String> {
    let Some(top) = tree.as_object_mut() else { return Ok(()) };
    let defaults = layers::entry(top, "Defaults").clone();
    if defaults.is_null() {
        return Ok(());
    }
    // Read once as a project of its own, so that a mistake is reported where it was made.
    let mut sample = defaults.clone();
    layers::fill(&mut sample, &serde_json::json!({"Id": "defaults", "RepositoryUrl": "."}));
    lenient::read::<Project>(&sample, "CodeyBox.Defaults")?;
    match layers::entry(top, "Projects") {
        Value::Array(projects) => projects.iter_mut().for_each(|project| layers::fill(project, &defaults)),
        Value::Object(projects) => projects.values_mut().for_each(|project| layers::fill(project, &defaults)),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let mut tree = layers::from_file(file)?;
        for (name, value) in variables {
            layers::set(&mut tree, &layers::variable_path(name).unwrap(), *value);
        }
        Settings::read(tree, Path::new("/etc/cb"))
    }

    fn error(body: &str) -> String {
        load(&format!("{{\"CodeyBox\": {{{body}}}}}"), &[]).unwrap_err()
    }

    #[test]
    fn a_file_reads_the_same_with_a_bom_crlf_comments_and_other_letter_case() {
        let clean =
            r#"{"CodeyBox": {"Projects": [{"Id": "App", "RepositoryUrl": "a", "Upstream": {"Kind": "git-generic"}}]}}"#;
        let saved = "\u{feff}// mine\r\n{\"codeybox\": {\"PROJECTS\": [{\"id\": \"App\", /* x */\r\n\
            \"repositoryurl\": \"a\", \"upstream\": {\"kind\": \"Git-Generic\"},},]}}\r\n";
        assert_eq!(load(saved, &[]), load(clean, &[]));
        assert_eq!(load(clean, &[]).unwrap().projects[0].repository_url.as_str(), "/etc/cb/a");
    }

    #[test]
    fn variables_override_the_file_and_defaults_fill_gaps() {
        let file = r#"{"CodeyBox": {"Concurrency": 2, "Defaults": {"Agent": "x", "Audit": {"MaxIterations": 7}},
            "Projects": [{"Id": "a", "RepositoryUrl": "/a", "audit": {"StopOnFirstFailure": true}}]}}"#;
        let settings = load(
            file,
            &[
                ("CODEYBOX__WORKERPOOL__MAXCONCURRENTWORKERS", "5"),
                ("CodeyBox__Projects__0__Agent", "y"),
                ("CodeyBox__Projects__1__Id", "b"),
                ("CodeyBox__Projects__1__RepositoryUrl", "/b"),
                ("CodeyBox__DangerouslyAllowProcessSandbox", "True"),
            ],
        )
        .unwrap();
        let [a, b] = &settings.projects[..] else { panic!("two projects") };
        assert_eq!((settings.max_workers(), settings.dangerously_allow_process_sandbox), (5, true));
        assert_eq!((a.agent.as_str(), a.audit.max_iterations, a.audit.stop_on_first_failure), ("y", 7, true));
        assert_eq!((b.agent.as_str(), b.audit.max_iterations), ("x", 7));
    }

    #[test]
    fn a_mistake_is_reported_with_its_key() {
        let project = |extra: &str| format!(r#""Projects": [{{"Id": "a", "RepositoryUrl": "/a", {extra}}}]"#);
        for (body, expected) in [
            (r#""Projcts": []"#.into(), "CodeyBox: 'Projcts' is not supported"),
            (r#""Urls": "a", "Urls": "b""#.into(), "'Urls' is set a second time on line 1"),
            (r#""Urls": "a", "urls": "b""#.into(), "duplicate field `Urls`"),
            (r#""Urls": "a" "Concurrency": 1"#.into(), "line 1"),
            (r#""Concurrency": 0"#.into(), "Concurrency must be"),
            (r#""Defaults": {"Agnet": "x"}"#.into(), "CodeyBox.Defaults: 'Agnet' is not supported"),
            (r#""DeadWorker": {"HeartbeatInterval": "31s"}"#.into(), "at least 3 times HeartbeatInterval"),
            (
                r#""Concurrency": 4, "WorkerPool": {"MaxConcurrentSandboxes": 6}"#.into(),
                "at least 8, twice MaxConcurrentWorkers",
            ),
            (r#""SqliteMaintenance": {"VacuumTimeout": "51s"}"#.into(), "must be at most 50s"),
            (r#""SqliteWriteGate": {"AcquisitionTimeout": "31s"}"#.into(), "at most 30s"),
            (project(r#""Setup": {"Argv": "npm ci"}"#), "CodeyBox.Projects[0].Setup.Argv: expected a list"),
            (project(r#""Upstream": {"Kind": "svn"}"#), "'svn' is not supported; use one of noop, git-generic"),
            (project(r#""Upstream": {"GenericUrl": "/b"}"#), "set Upstream.Kind"),
            (project(r#""Upstream": {"Kind": "git-generic", "AutoMerge": true}"#), "Kind must be github"),
            (project(r#""Upstream": {"Kind": "github"}"#), "Upstream.TokenEnvVar must name"),
            (r#""AgentClasses": [{"Id": "a", "Members": [{"Agent": "x"}]}]"#.into(), "missing field `QualityScore`"),
            (r#""AgentClasses": [{"Id": "a", "Members": []}]"#.into(), "needs a member"),
            (r#""Prices": {"m": {"Input": -1, "Output": 1}}"#.into(), "Prices.m must not be negative"),
            (project(r#""DefaultAgentClass": "best""#), "AgentClasses has no 'best'"),
            (project(r#""Budget": {"CostHardCapPct": 50}"#), "CostWarningThresholdPct must be"),
            (project(r#""Knobs": {"Plan": "yes"}"#), "Knobs.plan: 'yes' is not supported; use one of off, on"),
            (project(r#""Audit": {"Languages": ["csharp"]}"#), "use one of rust, node, python, go"),
            (project(r#""Audit": {"Languages": ["go", "Go"]}"#), "'go:format-check' twice"),
            (project(r#""Audit": {"Languages": ["go"], "ExcludedAuditors": ["go:lnit"]}"#), "no auditor 'go:lnit'"),
            (project(r#""Audit": {"Profile": "fast"}"#), "Audit.Profiles has no 'fast'"),
            (project(r#""Audit": {"Custom": [{"Kind": "llm", "Name": "a", "Argv": ["b"]}]}"#), "a ReviewFocus"),
            (
                project(r#""Audit": {"Custom": [{"Patterns": [{"Description": "a", "Regex": "("}]}]}"#),
                "Patterns[0].Regex: regex parse error",
            ),
            (project(r#""NetworkProfiles": {"Work": "docs"}"#), "SandboxNetworkProfiles has no 'docs'"),
        ] {
            assert!(error(&body).contains(expected), "{body}: {}", error(&body));
        }
    }
}
