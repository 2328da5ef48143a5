//! The rules that span more than one value.

use std::{collections::HashSet, time::Duration};

use strum::IntoEnumIterator;

use super::{Activity, Project, Settings, UpstreamKind, named};
use crate::ids::is_word;

fn require(holds: bool, complaint: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

fn at_least_one(counts: &[(&str, u32)]) -> Result<(), String> {
    counts.iter().try_for_each(|(key, count)| require(*count >= 1, format!("{key} must be 1 or more")))
}

fn above_zero(spans: &[(&str, Duration)]) -> Result<(), String> {
    spans.iter().try_for_each(|(key, span)| require(!span.is_zero(), format!("{key} must be above zero")))
}

fn distinct<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashSet::new();
    names.into_iter().try_for_each(|name| {
        require(seen.insert(name.to_ascii_lowercase()), format!("{what} has '{name}' twice; rename one"))
    })
}

impl Settings {
    pub(super) fn validate(&self) -> Result<(), String> {
        self.listen_urls()?;
        self.validate_limits().and_then(|()| self.validate_names()).map_err(|error| format!("CodeyBox.{error}"))?;
        self.projects.iter().enumerate().try_for_each(|(index, project)| {
            self.validate_project(project).map_err(|error| format!("CodeyBox.Projects[{index}].{error}"))
        })
    }

    fn validate_limits(&self) -> Result<(), String> {
        let (dead, tuning) = (&self.dead_worker, &self.pipeline_tuning);
        at_least_one(&[
            ("Concurrency", self.concurrency.unwrap_or(1)),
            ("WorkerPool.MaxConcurrentWorkers", self.max_workers()),
            ("SandboxUserId", self.sandbox_user_id),
            ("UpstreamPushMaxAttempts", self.upstream_push_max_attempts),
            ("PipelineTuning.MergeLandingMaxAttempts", tuning.merge_landing_max_attempts),
        ])?;
        above_zero(&[
            ("DefaultWorkTimeoutMinutes", self.default_work_timeout_minutes.0),
            ("DeadWorker.HeartbeatInterval", dead.heartbeat_interval.0),
            ("DeadWorker.CheckInterval", dead.check_interval.0),
            ("PipelineTuning.AuditorAbsoluteTimeout", tuning.auditor_absolute_timeout.0),
            ("PipelineTuning.DefaultQuotaFailurePause", tuning.default_quota_failure_pause.0),
        ])?;
        require(
            dead.dead_worker_threshold.0 >= 3 * dead.heartbeat_interval.0,
            format!(
                "DeadWorker.DeadWorkerThreshold ({}) must be at least 3 times HeartbeatInterval ({})",
                dead.dead_worker_threshold, dead.heartbeat_interval
            ),
        )?;
        let multiplier = self.auto_retry_on_transient_failure.multiplier;
        require(multiplier >= 1.0, "AutoRetryOnTransientFailure.Multiplier must be 1 or more")
    }

    fn validate_names(&self) -> Result<(), String> {
        distinct("Projects", self.projects.iter().map(|project| project.id.as_str()))?;
        distinct("Plugins", self.plugins.keys().map(String::as_str))?;
        distinct("Agents", self.agents.keys().map(String::as_str))?;
        distinct("SandboxNetworkProfiles", self.sandbox_network_profiles.keys().map(String::as_str))?;
        self.agents.iter().try_for_each(|(name, agent)| {
            require(is_word(name), format!("Agents: {name:?} must be 1 to 64 letters, digits, '_' or '-'"))?;
            let plain = |url: &url::Url| {
                matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
            };
            let complaint = format!("Agents.{name}.BaseUrl must be an http or https URL with no login in it");
            require(agent.base_url.as_ref().is_none_or(plain), complaint)
        })
    }

    fn validate_project(&self, project: &Project) -> Result<(), String> {
        let Project { audit, upstream, setup, .. } = project;
        at_least_one(&[("Audit.MaxIterations", audit.max_iterations)])?;
        above_zero(&[
            ("WorkTimeoutMinutes", project.work_timeout_minutes.map_or(Duration::MAX, |minutes| minutes.0)),
            ("Setup.TimeoutMinutes", setup.as_ref().map_or(Duration::MAX, |setup| setup.timeout_minutes.0)),
            ("Audit.PerIterationTimeoutMinutes", audit.per_iteration_timeout_minutes.0),
        ])?;
        distinct("Audit.Custom", audit.custom.iter().map(|auditor| auditor.name.as_str()))?;
        require(
            project.git_author_name.is_some() == project.git_author_email.is_some(),
            "GitAuthorName and GitAuthorEmail go together; set both or neither",
        )?;
        require(
            upstream.kind != UpstreamKind::Noop || (upstream.generic_url.is_none() && upstream.token_env_var.is_none()),
            "Upstream: nothing is pushed, so its other keys would do nothing; set Upstream.Kind to git-generic",
        )?;
        require(
            upstream.token_env_var.is_none()
                || upstream.generic_url.as_ref().unwrap_or(&project.repository_url).http_origin().is_some(),
            "Upstream.TokenEnvVar works only with an HTTP(S) address; for ssh, use a key",
        )?;
        for file in setup.iter().flat_map(|setup| &setup.key_files) {
            let plain =
                !file.contains(['*', '\n', '\0']) && file.split('/').all(|part| !matches!(part, "" | "." | ".."));
            require(plain, format!("Setup.KeyFiles: {file:?} must be a path from the repository's root, without '*'"))?;
        }
        Activity::iter().try_for_each(|activity| match project.network_profiles.name_for(activity) {
            Some(name) if named(&self.sandbox_network_profiles, name).is_none() => {
                Err(format!("NetworkProfiles.{activity}: SandboxNetworkProfiles has no '{name}'; define it there"))
            }
            _ => Ok(()),
        })
    }
}
