//! What clients see. These types are apart from the model's, so that a refactoring cannot change the protocol.

pub mod plugins;
mod review;

use std::collections::BTreeMap;

use chrono::SecondsFormat;
use codeybox_model::{
    BranchName, FailureKind, ItemId, ObjectId, Phase, ProjectId, State, Time, WorkItem,
    costs::Cost,
    event::{ItemSummary, LoggedEvent},
    item::{self, AgentControl, CancellationSource, Job, PullRequestState, RefusedHost, RetryFrom, Setback},
    knobs::Knobs,
    pause::split_route,
    settings::{self, Language, ReviewType, Settings, UpstreamKind},
};
pub use review::{Question, Report};
use serde::{Serialize, Serializer};
use serde_json::Value;

const EVENT_SCHEMA_VERSION: &str = "1.5";

/// ISO 8601 with an offset.
#[derive(Clone, Copy)]
pub struct Stamp(pub Time);

impl Serialize for Stamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_rfc3339_opts(SecondsFormat::Micros, false))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    id: ItemId,
    project_id: ProjectId,
    title: String,
    prompt: String,
    prompt_revision: u32,
    external_id: Option<String>,
    external_ids: BTreeMap<String, String>,
    job_type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_control: Option<AgentControl>,
    depends_on: Vec<ItemId>,
    depends_on_satisfied: bool,
    depends_on_external_ids: BTreeMap<ItemId, Option<String>>,
    required_capabilities: Vec<String>,
    agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_instance_id: Option<String>,
    agent_class_id: Option<String>,
    min_model_score: u32,
    fallback_history: Vec<Fallback>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage_total: Option<UsageTotal>,
    agent_pause_target: Option<String>,
    agent_pause_retry_from: Option<String>,
    repository_url: String,
    base_branch: Option<BranchName>,
    work_branch: BranchName,
    push_upstream: bool,
    priority: i32,
    queue_position: i64,
    work_timeout_minutes: Option<u32>,
    merge_timeout_minutes: u32,
    auditor_profile: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    knobs: Option<Knobs>,
    #[serde(flatten)]
    plan: Option<Plan>,

    state: State,
    waiting_for: Option<String>,
    created_at: Stamp,
    updated_at: Stamp,
    last_error: Option<String>,
    failure_kind: Option<FailureKind>,
    cancellation_source: Option<CancellationSource>,
    refused_hosts: Vec<RefusedHost>,

    audit_iterations: u32,
    audit_max_iterations: Option<u32>,
    final_audit_blocking_findings: Option<u32>,
    upstream_push_attempts: u32,
    merge_sha: Option<ObjectId>,
    location: Option<String>,
    pull_request_number: Option<u64>,
    pull_request_url: Option<String>,
    pull_request_state: Option<PullRequestState>,
    pull_request_merge_sha: Option<ObjectId>,
    merged_pr_number: Option<u64>,
    merged_pr_url: Option<String>,

    recovery_attempts: u32,
    quota_reset_at: Option<Stamp>,
    next_quota_retry_at: Option<Stamp>,
    quota_retry_attempts: u32,
    quota_retry_from: Option<String>,
    next_transient_retry_at: Option<Stamp>,
    transient_retry_attempts: u32,
    transient_retry_first_failed_at: Option<Stamp>,
    transient_retry_from: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    plan_artifact: String,
    plan_generated_at: Stamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_reviewed_at: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_review_summary: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fallback {
    phase: Phase,
    from_agent: String,
    from_model: Option<String>,
    to_agent: String,
    to_model: Option<String>,
    reason: Setback,
    occurred_at: Stamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UsageTotal {
    tokens_input: i64,
    tokens_output: i64,
    tokens_cached: i64,
    cost_usd: Option<f64>,
}

/// What a record says beyond the item itself.
pub struct Context {
    pub prompt: String,
    pub cost: Cost,
    pub waiting_for: Option<String>,
    pub depends_on_external_ids: BTreeMap<ItemId, Option<String>>,
}

impl Record {
    pub fn new(item: WorkItem, Context { prompt, cost, waiting_for, depends_on_external_ids }: Context) -> Self {
        let parked = |state| item.wake_at.zip(item.resume_in).filter(|_| item.state == state);
        let parked = |state| parked(state).map(|(at, to)| (Stamp(at), RetryFrom::of(to).to_string())).unzip();
        let (next_quota_retry_at, quota_retry_from) = parked(State::WaitingForQuotaReset);
        let (next_transient_retry_at, transient_retry_from) = parked(State::WaitingForTransientRetry);
        let paused =
            item.routing.awaited.clone().filter(|_| item.state == State::WaitingForAgentResume).zip(item.resume_in);
        let (agent_pause_target, agent_pause_retry_from) =
            paused.map(|(awaited, to)| (awaited.route, RetryFrom::of(to).to_string())).unzip();
        let (external_id, (agent, instance)) = (item.external_id().cloned(), split_route(&item.agent));
        let (failure_kind, last_error) = item.failure.map(|failure| (failure.kind, failure.message)).unzip();
        let plan = item.plan.map(|plan| {
            let (plan_reviewed_at, plan_review_summary) =
                plan.review.map(|review| (Stamp(review.at), review.summary)).unzip();
            Plan {
                plan_artifact: plan.text,
                plan_generated_at: Stamp(plan.written_at),
                plan_reviewed_at,
                plan_review_summary,
            }
        });
        let fallback = |item::Fallback { phase, from, to, reason, at }| Fallback {
            phase,
            from_agent: from.route,
            from_model: from.model,
            to_agent: to.route,
            to_model: to.model,
            reason,
            occurred_at: Stamp(at),
        };
        let usage_total = (!cost.tokens.is_zero()).then(|| UsageTotal {
            tokens_input: cost.tokens.input.saturating_add(cost.tokens.cache_write),
            tokens_output: cost.tokens.output,
            tokens_cached: cost.tokens.cached_input,
            cost_usd: cost.usd(),
        });
        let pull = item.landing.pull_request.as_ref();
        let merged = pull.filter(|pull| pull.state == PullRequestState::Merged);
        Self {
            id: item.id,
            project_id: item.project_id,
            title: item.title,
            prompt,
            prompt_revision: item.prompt_revision,
            external_id,
            external_ids: item.external_ids,
            job_type: item.job.name(),
            agent_control: if let Job::AgentControl(control) = item.job { Some(control) } else { None },
            depends_on: item.depends_on,
            depends_on_satisfied: item.unmet_dependencies.is_empty(),
            depends_on_external_ids,
            required_capabilities: item.required_capabilities,
            agent: agent.into(),
            agent_instance_id: instance.map(Into::into),
            agent_class_id: item.routing.class,
            min_model_score: item.routing.min_score,
            fallback_history: item.routing.fallbacks.into_iter().map(fallback).collect(),
            usage_total,
            agent_pause_target,
            agent_pause_retry_from,
            repository_url: item.repository_url,
            base_branch: item.base_branch,
            work_branch: item.work_branch,
            push_upstream: item.push_upstream,
            priority: item.priority,
            queue_position: item.queue_position,
            work_timeout_minutes: item.work_timeout_minutes,
            merge_timeout_minutes: item.merge_timeout_minutes,
            auditor_profile: item.auditor_profile,
            knobs: Some(item.knobs).filter(|knobs| *knobs != Knobs::default()),
            plan,
            state: item.state,
            waiting_for,
            created_at: Stamp(item.created_at),
            updated_at: Stamp(item.updated_at),
            last_error,
            failure_kind: failure_kind.filter(|_| item.state != State::NoActionRequired),
            cancellation_source: item.cancellation.map(|cancellation| cancellation.source),
            refused_hosts: item.refused_hosts,
            audit_iterations: item.audit.iterations,
            audit_max_iterations: item.audit_max_iterations,
            final_audit_blocking_findings: item.audit.blocking_findings,
            upstream_push_attempts: item.landing.push_attempts,
            merge_sha: item.landing.merge_sha,
            location: item.landing.location,
            pull_request_number: pull.map(|pull| pull.number),
            pull_request_url: pull.map(|pull| pull.url.clone()),
            pull_request_state: pull.map(|pull| pull.state),
            pull_request_merge_sha: merged.and_then(|pull| pull.merge_sha.clone()),
            merged_pr_number: merged.map(|pull| pull.number),
            merged_pr_url: merged.map(|pull| pull.url.clone()),
            recovery_attempts: item.retries.recoveries,
            quota_reset_at: item.retries.quota_reset_at.map(Stamp),
            next_quota_retry_at,
            quota_retry_attempts: item.retries.quota,
            quota_retry_from,
            next_transient_retry_at,
            transient_retry_attempts: item.retries.transient,
            transient_retry_first_failed_at: item.retries.transient_since.map(Stamp),
            transient_retry_from,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    id: ProjectId,
    display_name: String,
    repository_url: String,
    default_base_branch: Option<BranchName>,
    default_agent: String,
    default_agent_class: Option<String>,
    upstream_kind: UpstreamKind,
    auditors: Vec<String>,
    audit_languages: Vec<Language>,
    audit_types: Vec<ReviewType>,
    auditor_profiles: Vec<String>,
    audit_max_iterations: u32,
}

impl From<&settings::Project> for Project {
    fn from(project: &settings::Project) -> Self {
        Self {
            id: project.id.clone(),
            display_name: project.name().into(),
            repository_url: project.repository_url.to_string(),
            default_base_branch: project.base_branch.clone(),
            default_agent: project.agent.clone(),
            default_agent_class: project.default_agent_class.clone(),
            upstream_kind: project.upstream.kind,
            auditors: project.audit.auditors(None).into_iter().flatten().map(|auditor| auditor.name).collect(),
            audit_languages: project.audit.languages.clone(),
            audit_types: project.audit.audit_types.clone(),
            auditor_profiles: project.audit.profiles.keys().cloned().collect(),
            audit_max_iterations: project.audit.max_iterations,
        }
    }
}

/// An event, with nothing that is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    event_schema_version: &'static str,
    event_type: String,
    event: String,
    emitted_at: Stamp,
    occurred_at: Stamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    work_item: Option<ItemSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<ProjectSummary>,
    details: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProjectSummary {
    id: ProjectId,
    display_name: String,
    repository_url: String,
}

impl Envelope {
    pub fn new(mut event: LoggedEvent, settings: &Settings) -> Self {
        let project = event.item.as_ref().map(|item| ProjectSummary {
            id: item.project_id.clone(),
            display_name: settings.project(&item.project_id).map_or(item.project_id.as_str(), |p| p.name()).into(),
            repository_url: item.repository_url.clone(),
        });
        event.details.as_object_mut().into_iter().for_each(|details| details.retain(|_, value| !value.is_null()));
        Self {
            event_schema_version: EVENT_SCHEMA_VERSION,
            event_type: event.name.clone(),
            event: event.name,
            emitted_at: Stamp(event.at),
            occurred_at: Stamp(event.at),
            work_item: event.item,
            project,
            details: event.details,
        }
    }
}
