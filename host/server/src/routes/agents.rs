//! What has been seen of the agents' quotas, and what their work has cost.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State};
use chrono::Utc;
use codeybox_model::{
    admission::HOUR,
    costs::Usage,
    fleet::{Fleet, Member, Outage},
    pause::{Scope, split_route},
    settings::{AgentClass, Billing, Settings},
};
use codeybox_store::window_start;
use serde_json::{Value, json};

use super::pauses;
use crate::{
    App,
    error::Result,
    input::{Id, KnownProject},
    wire::Stamp,
};

pub async fn quota(State(App { engine, .. }): State<App>) -> Result<Json<Value>> {
    let (config, now) = (engine.config(), Utc::now());
    let settings = config.settings.clone();
    let read = engine.store.read(move |view| Ok((view.fleet(&settings, now)?, view.outages_since(now - HOUR)?)));
    let (mut fleet, recent) = read.await?;
    fleet.running = engine.capacity().running;

    let classes = config.settings.agent_classes.iter();
    let mut members = Vec::from_iter(
        classes.flat_map(|class| class.members.iter().map(move |m| (m.into(), Some((class, m.billing))))),
    );
    for plain in config
        .routes_on_offer()
        .into_iter()
        .map(Member::plain)
        .chain(fleet.outages.iter().map(|outage| outage.member.clone()))
    {
        let is_listed = members.iter().any(|(member, _): &(Member, _)| {
            member.is(&plain)
                || (member.route == plain.route && plain.model.is_none() && fleet.outage(&plain).is_none())
        });
        members.extend((!is_listed).then_some((plain, None)));
    }
    let mut kinds = BTreeMap::<_, BTreeSet<_>>::new();
    members
        .iter()
        .for_each(|(member, _)| _ = kinds.entry(split_route(&member.route).0).or_default().insert(&member.route));
    let of_agents = fleet.pauses.0.iter().filter(|pause| matches!(pause.scope, Scope::Agent(_)));
    Ok(Json(json!({
        "generatedAt": Stamp(now),
        "probes": Value::from_iter(members.iter().map(|(member, class)| probe(member, *class, &fleet, &recent))),
        "kindAggregates": Value::from_iter(kinds.iter().map(|(kind, routes)| json!({ "agent": kind, "instances": routes.len() }))),
        "pausedAgents": Value::from_iter(of_agents.map(|pause| pauses::describe(&pause.scope, Some(pause)))),
        "observedFailuresLast60m": recent.len(),
    })))
}

fn probe(member: &Member, class: Option<(&AgentClass, Billing)>, fleet: &Fleet, recent: &[Outage]) -> Value {
    let (pause, outage, (agent, instance)) =
        (fleet.pauses.of_agent(&member.route), fleet.outage(member), split_route(&member.route));
    let (status, reason) = match (pause, outage) {
        (Some(pause), _) => (if pause.is_for_credential() { "auth" } else { "paused" }, Some(&pause.reason)),
        (None, Some(outage)) => ("quota", Some(&outage.message)),
        (None, None) => ("available", None),
    };
    let (class, billing) = class.unzip();
    json!({
        "agent": agent,
        "agentInstanceId": instance,
        "modelId": member.model,
        "classId": class.map(|class| &class.id),
        "classDisplayName": class.and_then(|class| class.display_name.as_ref()),
        "billing": billing,
        "dispatchStatus": status,
        "dispatchReason": reason,
        "wouldAllow": reason.is_none(),
        "exhausted": outage.is_some(),
        "resetAt": outage.and_then(|outage| outage.resets_at).map(Stamp),
        "nextTryAt": outage.map(|outage| Stamp(outage.until)),
        "observedFailuresLast60m": recent.iter().filter(|outage| outage.member.is(member)).count(),
        "paused": pause.is_some(),
        "pausedReason": pause.map(|pause| &pause.reason),
        "pausedAt": pause.map(|pause| Stamp(pause.paused_at)),
        "pausedBy": pause.map(|pause| &pause.paused_by),
        "pauseExpiresAt": pause.and_then(|pause| pause.expires_at).map(Stamp),
        "running": fleet.running_on(&member.route),
        "maxConcurrent": fleet.settings.route_cap(&member.route),
    })
}

pub async fn item_costs(State(App { engine, .. }): State<App>, Id(id): Id) -> Result<Json<Value>> {
    let (item, settings) = (engine.store.read(move |view| view.item(id)).await?, &engine.config().settings);
    let mut costs = breakdown(settings, &item.usage);
    for (phase, lines) in grouped(&item.usage, |line| line.phase) {
        let rounds = grouped(&lines, |line| line.iteration).into_iter();
        costs["byPhase"][phase.to_string()]["byIteration"] =
            rounds.map(|(iteration, lines)| total(settings, &lines, json!({ "iteration": iteration }))).collect();
    }
    costs["workItemId"] = json!(id);
    Ok(Json(costs))
}

pub async fn project_costs(
    State(App { engine, .. }): State<App>,
    KnownProject(project): KnownProject,
) -> Result<Json<Value>> {
    let (id, now) = (project.id.clone(), Utc::now());
    let usage = engine.store.read(move |view| view.usage_this_month(&id, now)).await?;
    let mut costs = breakdown(&engine.config().settings, &usage);
    (costs["projectId"], costs["windowStart"], costs["windowEnd"]) =
        (json!(project.id), json!(Stamp(window_start(now))), json!(Stamp(now)));
    Ok(Json(costs))
}

pub async fn budget(State(App { engine, .. }): State<App>, KnownProject(project): KnownProject) -> Result<Json<Value>> {
    let (id, now, budget, scope) =
        (project.id.clone(), Utc::now(), &project.budget, Scope::Project(project.id.clone()));
    let (usage, pauses) =
        engine.store.read(move |view| Ok((view.usage_this_month(&id, now)?, view.pauses(now)?))).await?;
    let cost = engine.config().settings.cost(&usage);
    Ok(Json(json!({
        "projectId": project.id,
        "monthlyBudgetUsd": budget.monthly_cost_budget_usd,
        "currentSpendUsd": cost.priced_usd,
        "unpricedModels": cost.unpriced_models,
        "pct": budget.percent(cost.priced_usd),
        "warningThresholdPct": budget.cost_warning_threshold_pct,
        "hardCapPct": budget.cost_hard_cap_pct,
        "thresholdState": budget.state(cost.priced_usd),
        "windowStart": Stamp(window_start(now)),
        "windowEnd": Stamp(now),
        "projectQueue": pauses::describe(&scope, pauses.of(&scope)),
    })))
}

fn breakdown(settings: &Settings, usage: &[Usage]) -> Value {
    let phases = grouped(usage, |line| line.phase).into_iter();
    let agents =
        grouped(usage, |line| (line.route.clone(), line.model.clone())).into_iter().map(|((route, model), lines)| {
            let ((agent, instance), model) = (split_route(&route), Some(model).filter(|model| !model.is_empty()));
            total(settings, &lines, json!({ "agent": agent, "agentInstanceId": instance, "modelId": model }))
        });
    json!({
        "totals": total(settings, usage, json!({})),
        "byPhase": Value::from_iter(phases.map(|(phase, lines)| (phase.to_string(), total(settings, &lines, json!({}))))),
        "byAgent": Value::from_iter(agents),
    })
}

fn grouped<K: Ord>(usage: &[Usage], key: impl Fn(&Usage) -> K) -> BTreeMap<K, Vec<Usage>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    usage.iter().for_each(|line| groups.entry(key(line)).or_default().push(line.clone()));
    groups
}

/// Adds the sums of `usage` to the object `of`.
fn total(settings: &Settings, usage: &[Usage], mut of: Value) -> Value {
    let cost = settings.cost(usage);
    for (name, value) in [
        ("inputTokens", json!(cost.tokens.input)),
        ("cachedInputTokens", json!(cost.tokens.cached_input)),
        ("cacheWriteTokens", json!(cost.tokens.cache_write)),
        ("outputTokens", json!(cost.tokens.output)),
        ("estimatedUsd", json!(cost.usd())),
        ("pricedUsd", json!(cost.priced_usd)),
        ("unpricedModels", json!(cost.unpriced_models)),
    ] {
        of[name] = value;
    }
    of
}
