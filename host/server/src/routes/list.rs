//! Listing work items. The reply is streamed, so its size costs no memory.

use axum::{
    body::Body,
    extract::State as Shared,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};
use codeybox_engine::Engine;
use codeybox_model::{ItemId, ProjectId, State};
use codeybox_store::{Filter, View};
use serde::Deserialize;

use crate::{
    App,
    error::{ApiError, Result},
    input::{Id, Query},
    records::Records,
};

const MAX_LIMIT: u32 = 1000;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    #[serde(alias = "project")]
    project_id: Option<ProjectId>,
    state: Option<String>,
    limit: Option<u32>,
    cursor: Option<i64>,
    id_prefix: Option<String>,
    external_id: Option<String>,
}

pub async fn items(Shared(App { engine, .. }): Shared<App>, Query(parameters): Query<Parameters>) -> Result<Response> {
    let Parameters { project_id, state, limit, cursor, id_prefix, external_id } = parameters;
    if limit.is_some_and(|limit| !(1..=MAX_LIMIT).contains(&limit)) {
        return Err(ApiError::bad_request(format!("limit must be from 1 to {MAX_LIMIT}; leave it out for all items")));
    }
    let states = state.iter().flat_map(|list| list.split(',')).map(|name| State::parse(name.trim()));
    let states = states.collect::<Result<_, _>>()?;
    let known = |id: ProjectId| engine.config().catalog().project(id.as_str()).map_or(id, |project| project.id.clone());
    let filter = Filter { project: project_id.map(known), states, before: cursor };

    let most = limit.unwrap_or(MAX_LIMIT);
    let (first, next) = match (id_prefix, external_id, state.is_some() || cursor.is_some()) {
        (None, None, _) => page(&engine, filter.clone(), most).await?,
        (Some(prefix), None, false) if filter.project.is_none() => {
            (engine.store.read(move |view| view.ids_starting_with(&prefix.to_ascii_lowercase(), most)).await?, None)
        }
        (None, Some(name), false) => {
            let project = filter.project.clone();
            let found = engine.store.read(move |view| view.with_external_id(project.as_ref(), &name)).await?;
            (found.into_iter().take(most as usize).collect(), None)
        }
        _ => {
            return Err(ApiError::bad_request(
                "idPrefix goes only with limit, and externalId only with limit and projectId",
            ));
        }
    };
    let cursor = next.filter(|_| limit.is_some()).map(HeaderValue::from);
    let rest = next.filter(|_| limit.is_none()).map(|before| Filter { before: Some(before), ..filter });
    let mut response = ([(header::CONTENT_TYPE, "application/json")], stream(engine, first, rest)).into_response();
    response.headers_mut().extend(cursor.map(|cursor| (header::HeaderName::from_static("x-next-cursor"), cursor)));
    Ok(response)
}

pub async fn dependents(Shared(App { engine, .. }): Shared<App>, Id(id): Id) -> Result<Response> {
    let ids = engine.store.read(move |view| view.item(id).and_then(|_| view.dependents(id))).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], stream(engine, ids, None)).into_response())
}

/// Up to `limit` ids, and the cursor after them if there are more.
async fn page(engine: &Engine, filter: Filter, limit: u32) -> codeybox_store::Result<(Vec<ItemId>, Option<i64>)> {
    let mut found = engine.store.read(move |view| view.list(&filter, limit + 1)).await?;
    let more = found.len() > limit as usize;
    found.truncate(limit as usize);
    let next = found.last().filter(|_| more).map(|(sequence, _)| *sequence);
    Ok((found.into_iter().map(|(_, id)| id).collect(), next))
}

fn stream(engine: Engine, mut ids: Vec<ItemId>, mut rest: Option<Filter>) -> Body {
    let chunks = async_stream::try_stream! {
        let mut separator = b'[';
        loop {
            ids.reverse();
            while !ids.is_empty() {
                let (records, mut chunk) = (Records::of(&engine), Vec::new());
                (chunk, ids) = engine.store.read(move |view| fill(&mut chunk, view, &mut ids, &records).map(|()| (chunk, ids))).await?;
                chunk[0] = std::mem::replace(&mut separator, b',');
                yield chunk;
            }
            let Some(filter) = rest.take() else { break };
            let next;
            (ids, next) = page(&engine, filter.clone(), MAX_LIMIT).await?;
            rest = next.map(|before| Filter { before: Some(before), ..filter });
        }
        yield if separator == b'[' { b"[]".to_vec() } else { b"]".to_vec() };
    };
    Body::from_stream(futures_util::StreamExt::map(chunks, |chunk: codeybox_store::Result<Vec<u8>>| chunk))
}

/// Takes ids from the end of `ids` until a chunk is full. Each record has a comma before it.
fn fill(chunk: &mut Vec<u8>, view: &View, ids: &mut Vec<ItemId>, records: &Records) -> codeybox_store::Result<()> {
    while let Some(id) = ids.pop_if(|_| chunk.len() < CHUNK_BYTES) {
        chunk.push(b',');
        serde_json::to_writer(&mut *chunk, &records.read(view, id)?)
            .map_err(|error| codeybox_store::Error::Database(error.to_string()))?;
    }
    Ok(())
}
