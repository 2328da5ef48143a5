//! A work item's record.

use std::collections::BTreeMap;

use codeybox_model::{
    BranchName, FailureKind, ItemId, ObjectId, Phase, ProjectId, State, WorkItem,
    event::UsageTotal,
    item::{self, AgentControl, CancellationSource, Job, PullRequestState, RefusedHost, RetryFrom, Setback},
    knobs::Knobs,
    pause::split_route,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::Stamp;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub id: ItemId,
    project_id: ProjectId,
    title: String,
    /// Empty in a list that was asked for with `omitPrompt`.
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
    /// In a class, the member that ran last.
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
    /// What an item that is not moving waits for, in words.
    waiting_for: Option<String>,
    created_at: Stamp,
    updated_at: Stamp,
    last_error: Option<String>,
    failure_kind: Option<FailureKind>,
    cancellation_source: Option<CancellationSource>,
    /// The first 32 hosts that the gateway refused.
    refused_hosts: Vec<RefusedHost>,

    audit_iterations: u32,
    audit_max_iterations: Option<u32>,
    final_audit_blocking_findings: Option<u32>,
    upstream_push_attempts: u32,
    merge_sha: Option<ObjectId>,
    /// Where a landed change is.
    location: Option<String>,
    pull_request_number: Option<u64>,
    pull_request_url: Option<String>,
    pull_request_state: Option<PullRequestState>,
    pull_request_merge_sha: Option<ObjectId>,
    merged_pr_number: Option<u64>,
    merged_pr_url: Option<String>,

    /// Crashes survived since the last retry.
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

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Plan {
    plan_artifact: String,
    plan_generated_at: Stamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_reviewed_at: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_review_summary: Option<String>,
}

#[derive(Serialize, JsonSchema)]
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

/// What a record says beyond the item itself.
pub struct Context {
    pub prompt: String,
    pub usage_total: Option<UsageTotal>,
    pub waiting_for: Option<String>,
    pub depends_on_external_ids: BTreeMap<ItemId, Option<String>>,
}

impl Record {
    pub fn new(item: WorkItem, Context { prompt, usage_total, waiting_for, depends_on_external_ids }: Context) -> Self {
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
