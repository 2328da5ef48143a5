//! The service itself: its health, projects and workers.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
};
use codeybox_model::{ProjectId, Refusal};
use serde_json::{Value, json};

use crate::{
    App,
    error::{ApiError, Result},
    wire::{Project, Stamp},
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

pub async fn project(State(app): State<App>, id: Result<Path<String>, PathRejection>) -> Result<Json<Project>> {
    let id: ProjectId = id.map_err(|_| ApiError::bad_request("invalid id"))?.parse().map_err(ApiError::bad_request)?;
    let config = app.engine.config();
    let catalog = config.catalog();
    Ok(Json(catalog.project(id.as_str()).map_err(|unknown| Refusal::NotFound(unknown.to_string()))?.into()))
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
