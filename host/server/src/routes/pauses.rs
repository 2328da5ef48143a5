//! Pausing and resuming the queue, a project, an agent or one instance of an agent.

use std::time::Duration;

use axum::{Json, extract::State, http::StatusCode, response::Response};
use chrono::Utc;
use codeybox_model::{
    pause::{Pause, PauseRequest, Scope, split_route},
    settings::{Project, Settings},
};
use codeybox_store::{Transaction, View};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    App,
    error::{ApiError, Result},
    idempotency::{Mutation, reply},
    input::{Body, Target, clean_reason},
    wire::Stamp,
};

const BY: &str = "api";

pub fn describe(scope: &Scope, pause: Option<&Pause>) -> Value {
    let (paused, at, reason) =
        (pause.is_some(), pause.map(|pause| Stamp(pause.paused_at)), pause.map(|pause| &pause.reason));
    let mut body = match scope {
        Scope::Queue => {
            json!({ "state": if paused { "Paused" } else { "Running" }, "pausedAt": at, "pausedReason": reason })
        }
        Scope::Project(id) => json!({ "projectId": id, "paused": paused, "pausedAt": at, "pausedReason": reason }),
        Scope::Agent(route) => json!({
            "agent": split_route(route).0,
            "agentInstanceId": split_route(route).1,
            "paused": paused,
            "pausedAt": at,
            "pausedReason": reason,
            "pausedBy": pause.map(|pause| &pause.paused_by),
            "expiresAt": null,
            "updatedAt": at,
        }),
    };
    if let Some(until) = pause.and_then(|pause| pause.expires_at) {
        body["expiresAt"] = json!(Stamp(until));
    }
    body
}

pub async fn pause(
    State(app): State<App>,
    Target(scope): Target,
    mutation: Mutation,
    Body(mut request): Body<PauseRequest>,
) -> Result<Response> {
    request.reason = clean_reason(&app.engine, request.reason)?;
    let pause = mutation.apply(move |transaction| {
        let pause = request.accept(scope, BY, transaction.now())?;
        transaction.pause(&pause)?;
        reply(StatusCode::OK, &describe(&pause.scope, Some(&pause)))
    });
    pause.await
}

#[derive(Deserialize)]
pub struct Resume {
    reason: Option<String>,
}

pub async fn resume(
    State(app): State<App>,
    Target(scope): Target,
    mutation: Mutation,
    Body(body): Body<Resume>,
) -> Result<Response> {
    let reason = clean_reason(&app.engine, body.reason)?;
    let resume = mutation.apply(move |transaction| {
        transaction.resume(&scope, BY, reason)?;
        if let Scope::Agent(route) = &scope {
            transaction.end_outages(route)?;
        }
        // An instance stays paused while its kind is.
        let pauses = transaction.pauses(transaction.now())?;
        let covering = if let Scope::Agent(route) = &scope { pauses.of_agent(route) } else { None };
        reply(StatusCode::OK, &describe(&scope, covering))
    });
    resume.await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    reason: String,
    timeout_seconds: u32,
}

pub async fn drain(
    State(App { engine, closing, .. }): State<App>,
    mutation: Mutation,
    Body(body): Body<Drain>,
) -> Result<Response> {
    if !(1..=3600).contains(&body.timeout_seconds) {
        return Err(ApiError::bad_request("timeoutSeconds must be from 1 to 3600"));
    }
    let request = PauseRequest { reason: clean_reason(&engine, Some(body.reason))?, ..PauseRequest::default() };
    let pause_for_good = move |transaction: &mut Transaction| {
        let pause = request.accept(Scope::Queue, BY, transaction.now())?;
        match transaction.pauses(transaction.now())?.of(&Scope::Queue) {
            Some(Pause { expires_at: None, .. }) => Ok(()),
            _ => transaction.pause(&pause),
        }
    };
    engine.store.write(pause_for_good).await?;
    let limit = Duration::from_secs(body.timeout_seconds.into());
    closing.run_until_cancelled(tokio::time::timeout(limit, engine.no_worker_runs())).await;
    let running = engine.capacity().workers_busy;
    let answer = mutation.apply(move |transaction| {
        let mut body = describe(&Scope::Queue, transaction.pauses(transaction.now())?.of(&Scope::Queue));
        (body["drained"], body["currentlyRunning"]) = ((running == 0).into(), running.into());
        reply(StatusCode::OK, &body)
    });
    answer.await
}

pub async fn status(State(App { engine, .. }): State<App>) -> Result<Json<Value>> {
    let status = engine
        .clone()
        .store
        .read(move |view| {
            let pauses = view.pauses(Utc::now())?;
            let mut status = describe(&Scope::Queue, pauses.of(&Scope::Queue));
            let settings = &engine.config().settings;
            let gates = settings
                .projects
                .iter()
                .map(|project| refactor_gate(view, settings, project))
                .collect::<Result<Vec<_>, _>>()?;
            status["refactorGates"] = gates.into_iter().flatten().collect();
            let of_projects = pauses.0.iter().filter(|pause| matches!(pause.scope, Scope::Project(_)));
            status["pausedProjects"] = of_projects.map(|pause| describe(&pause.scope, Some(pause))).collect();
            status["configError"] = engine.config_status().error.into();
            Ok(status)
        })
        .await;
    Ok(Json(status?))
}

fn refactor_gate(view: &View, settings: &Settings, project: &Project) -> codeybox_store::Result<Option<Value>> {
    let load = view.load(&project.id, settings, Utc::now())?;
    let (id, state, reason) = match (load.refactor_in_flight, load.refactor_draining) {
        (Some(id), _) => (id, "locked", "a refactor is in flight"),
        (None, Some(id)) => (id, "draining", "a refactor waits for the items in flight to end"),
        (None, None) => return Ok(None),
    };
    Ok(Some(json!({
        "projectId": project.id,
        "state": state,
        "refactorWorkItemId": id,
        "refactorInFlight": u32::from(load.refactor_in_flight.is_some()),
        "otherInFlight": load.in_flight,
        "reason": reason,
    })))
}

pub async fn paused_agents(State(app): State<App>) -> Result<Json<Value>> {
    let pauses = app.engine.store.read(|view| view.pauses(Utc::now())).await?;
    let of_agents = pauses.0.iter().filter(|pause| matches!(pause.scope, Scope::Agent(_)));
    Ok(Json(of_agents.map(|pause| describe(&pause.scope, Some(pause))).collect()))
}
