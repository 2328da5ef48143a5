//! What an item has produced: its diff and its log.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use codeybox_engine::Diff;
use serde::Deserialize;
use serde_json::json;

use crate::{
    App,
    error::{ApiError, Result},
    input::{Id, Query},
};

const MAX_JSON_DIFF_BYTES: u64 = 1 << 20;
const MAX_RAW_DIFF_BYTES: u64 = 10 << 20;
const MAX_DIFF_FILES: usize = 1000;
const TAIL_BYTES: u64 = 16 << 10;
const LOG_PIECE_BYTES: u64 = 1 << 20;

pub async fn diff(State(App { engine, .. }): State<App>, Id(id): Id, headers: HeaderMap) -> Result<Response> {
    let item = engine.store.read(move |view| view.item(id)).await?;
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let as_json = accept.to_ascii_lowercase().contains("application/json");
    let limit = if as_json { MAX_JSON_DIFF_BYTES } else { MAX_RAW_DIFF_BYTES };
    let Some((work, Diff { files, mut patch, truncated })) =
        engine.diff(&item, limit).await.map_err(ApiError::internal)?
    else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    if !as_json {
        patch += if truncated { "[diff truncated at 10 MiB]\n" } else { "" };
        return Ok(([(header::CONTENT_TYPE, "text/x-diff; charset=utf-8")], patch).into_response());
    }
    let mut body = json!({
        "workItemId": id,
        "baseBranch": item.base_branch,
        "workBranch": item.work_branch,
        "baseCommitSha": work.base,
        "workCommitSha": work.tip,
        "filesChanged": files.len(),
        "linesAdded": files.iter().map(|file| file.added).sum::<u64>(),
        "linesRemoved": files.iter().map(|file| file.removed).sum::<u64>(),
        "diff": patch,
        "truncated": truncated,
    });
    if files.len() > MAX_DIFF_FILES {
        let masker = &engine.config().masker;
        body["changedFiles"] = files.iter().map(|file| masker.mask(&file.path)).collect();
        body["hint"] = format!("over {MAX_DIFF_FILES} files changed; ask for text/x-diff, or fetch the branch").into();
    }
    Ok(Json(body).into_response())
}

pub async fn tail(State(App { engine, .. }): State<App>, Id(id): Id) -> Result<String> {
    engine.store.read(move |view| view.item(id)).await?;
    engine.logs.tail(id, TAIL_BYTES).map_err(ApiError::internal)
}

#[derive(Deserialize)]
pub struct From {
    #[serde(default)]
    offset: u64,
}

pub async fn log(State(App { engine, .. }): State<App>, Id(id): Id, Query(from): Query<From>) -> Result<Response> {
    engine.store.read(move |view| view.item(id)).await?;
    let piece = engine.logs.read(id, from.offset, LOG_PIECE_BYTES).map_err(ApiError::internal)?;
    Ok(([("x-next-offset", piece.next_offset.to_string())], piece.text).into_response())
}
