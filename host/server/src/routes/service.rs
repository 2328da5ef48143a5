//! The service itself: its health, projects, workers and plugins.

use axum::{Json, extract::State};
use codeybox_model::admission::{DAY, HOUR};
use serde_json::{Value, json};

use crate::{
    App,
    error::Result,
    input::KnownProject,
    wire::{
        Project, Stamp,
        plugins::{PluginRecord, ProviderUse},
    },
};

pub async fn health(State(app): State<App>) -> Json<Value> {
    let disks = app.engine.disk_space().into_iter().map(|disk| {
        json!({
            "path": disk.path.to_string_lossy(),
            "freeBytes": disk.free_bytes,
            "thresholdBytes": disk.threshold_bytes,
            "belowThreshold": disk.is_low(),
        })
    });
    Json(json!({ "status": "ok", "disk": disks.collect::<Vec<_>>() }))
}

pub async fn projects(State(app): State<App>) -> Json<Vec<Project>> {
    Json(app.engine.config().settings.projects.iter().map(Project::from).collect())
}

pub async fn project(KnownProject(project): KnownProject) -> Json<Project> {
    Json((&project).into())
}

pub async fn workers(State(app): State<App>) -> Result<Json<Vec<Value>>> {
    let workers = app.engine.store.read(|view| view.workers()).await?.into_iter().map(|worker| {
        json!({
            "workerId": worker.id,
            "hostName": worker.process.host_name,
            "processId": worker.process.pid,
            "startedAt": Stamp(worker.started_at),
            "lastHeartbeatAt": Stamp(worker.last_heartbeat_at),
            "currentWorkItemId": worker.item,
        })
    });
    Ok(Json(workers.collect()))
}

pub async fn pool_status(State(App { engine, .. }): State<App>) -> Result<Json<Value>> {
    let (queued, registered) =
        engine.store.read(|view| Ok((view.count_in(codeybox_model::State::Queued)?, view.workers()?))).await?;
    let (config, slots) = (engine.config(), engine.occupied_slots());
    let occupied = slots.iter().map(|slot| {
        json!({
            "workerIndex": slot.index,
            "workItemId": slot.item,
            "registryWorkerId": registered.iter().map(|worker| worker.id).find(|id| *id == slot.worker),
            "acquiredAt": Stamp(slot.acquired_at),
        })
    });
    let members = config.settings.sandbox_members().into_iter().map(|member| {
        let class = config.settings.sandbox_classes.iter().find(|class| class.members.contains(&member));
        json!({
            "memberId": member.member_id,
            "classId": class.map(|class| &class.id),
            "classDisplayName": class.and_then(|class| class.display_name.as_ref()),
            "providerKind": member.provider_kind,
            "hostId": member.host_id,
            "capacity": member.capacity,
            "inFlight": engine.member_use(&member.member_id).in_flight,
        })
    });
    Ok(Json(json!({
        "maxConcurrent": config.settings.max_workers(),
        "currentlyRunning": slots.len(),
        "queuedCount": queued,
        "lastSpawnAt": engine.last_spawn_at().map(Stamp),
        "occupiedSlots": Value::from_iter(occupied),
        "maxConcurrentSandboxes": config.settings.max_sandboxes(),
        "sandboxMembers": Value::from_iter(members),
    })))
}

pub async fn budget_usage(
    State(App { engine, .. }): State<App>,
    KnownProject(project): KnownProject,
) -> Result<Json<Value>> {
    let (config, now, id) = (engine.config(), chrono::Utc::now(), project.id);
    let usage = engine.store.read(move |view| {
        let load = view.load(&id, &config.settings, now)?;
        Ok(json!({
            "lastHour": view.starts_since(&id, now - HOUR)?,
            "last24h": view.starts_since(&id, now - DAY)?,
            "currentlyInFlight": load.in_flight + u32::from(load.refactor_in_flight.is_some()),
            "limits": {
                "perHour": load.budget.max_items_per_hour,
                "perDay": load.budget.max_items_per_day,
                "concurrent": load.budget.max_concurrent_for_project,
            },
        }))
    });
    Ok(Json(usage.await?))
}

pub async fn config_status(State(app): State<App>) -> Json<Value> {
    let status = app.engine.config_status();
    Json(
        json!({ "loadedAt": Stamp(status.loaded_at), "error": status.error, "restartRequired": status.restart_required }),
    )
}

pub async fn plugins(State(App { engine, .. }): State<App>) -> Json<Vec<PluginRecord>> {
    let mut plugins = Vec::from_iter(engine.config().plugins.iter().map(PluginRecord::from));
    for (key, found) in engine.provider_health().await {
        let (id, host) = key.split_once('@').map_or((&*key, None), |(id, host)| (id, Some(host)));
        if let Some(plugin) = plugins.iter_mut().find(|plugin| plugin.id == id) {
            plugin.in_use.push(ProviderUse::new(host, found));
        }
    }
    Json(plugins)
}
