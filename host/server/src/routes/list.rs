//! Listing work items. The reply is streamed, so its size costs no memory.

use axum::{
    Json,
    body::Body,
    extract::State as Shared,
    http::{HeaderValue, header},
    response::IntoResponse,
};
use codeybox_engine::Engine;
use codeybox_model::{ItemId, ProjectId, State};
use codeybox_store::{Filter, View};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    App,
    error::{ApiError, Result},
    input::{Id, MAX_PAGE, Query},
    openapi::{Describe, Operation, Reply},
    records::Records,
    wire::Record,
};

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    #[serde(alias = "project")]
    project_id: Option<ProjectId>,
    /// One or more, with commas between.
    state: Option<String>,
    /// Up to 1000. Without it the whole list is streamed.
    limit: Option<u32>,
    /// The `X-Next-Cursor` of the page before.
    cursor: Option<i64>,
    /// Goes only with `limit`.
    id_prefix: Option<String>,
    /// Goes only with `limit` and `projectId`.
    external_id: Option<String>,
    /// Leaves each `prompt` empty, since one can be a megabyte.
    #[serde(default)]
    omit_prompt: bool,
}

pub struct Items;

impl Describe for Items {
    fn describe(operation: &mut Operation) {
        Json::<Vec<Record>>::describe(operation);
        operation.reply_header("X-Next-Cursor", "Set if `limit` left items out");
    }
}

pub async fn items(
    Shared(App { engine, .. }): Shared<App>,
    Query(parameters): Query<Parameters>,
) -> Result<Reply<Items>> {
    let Parameters { project_id, state, limit, cursor, id_prefix, external_id, omit_prompt } = parameters;
    if limit.is_some_and(|limit| !(1..=MAX_PAGE).contains(&limit)) {
        return Err(ApiError::bad_request(format!("limit must be from 1 to {MAX_PAGE}; leave it out for all items")));
    }
    let states = state.iter().flat_map(|list| list.split(',')).map(|name| State::parse(name.trim()));
    let states = states.collect::<Result<_, _>>()?;
    let known = |id: ProjectId| engine.config().catalog().project(id.as_str()).map_or(id, |project| project.id.clone());
    let filter = Filter { project: project_id.map(known), states, before: cursor };

    let most = limit.unwrap_or(MAX_PAGE);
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
    let mut response =
        ([(header::CONTENT_TYPE, "application/json")], stream(engine, first, rest, omit_prompt)).into_response();
    response.headers_mut().extend(cursor.map(|cursor| (header::HeaderName::from_static("x-next-cursor"), cursor)));
    Ok(Reply::of(response))
}

pub async fn dependents(Shared(App { engine, .. }): Shared<App>, Id(id): Id) -> Result<Reply<Json<Vec<Record>>>> {
    let ids = engine.store.read(move |view| view.item(id).and_then(|_| view.dependents(id))).await?;
    Ok(Reply::of(([(header::CONTENT_TYPE, "application/json")], stream(engine, ids, None, false))))
}

/// Up to `limit` ids, and the cursor after them if there are more.
async fn page(engine: &Engine, filter: Filter, limit: u32) -> codeybox_store::Result<(Vec<ItemId>, Option<i64>)> {
    let mut found = engine.store.read(move |view| view.list(&filter, limit + 1)).await?;
    let more = found.len() > limit as usize;
    found.truncate(limit as usize);
    let next = found.last().filter(|_| more).map(|(sequence, _)| *sequence);
    Ok((found.into_iter().map(|(_, id)| id).collect(), next))
}

fn stream(engine: Engine, mut ids: Vec<ItemId>, mut rest: Option<Filter>, omit_prompt: bool) -> Body {
    let chunks = async_stream::try_stream! {
        let mut separator = b'[';
        loop {
            ids.reverse();
            while !ids.is_empty() {
                let (mut records, mut chunk) = (Records::of(&engine), Vec::new());
                records.omit_prompt = omit_prompt;
                (chunk, ids) = engine.store.read(move |view| fill(&mut chunk, view, &mut ids, &records).map(|()| (chunk, ids))).await?;
                chunk[0] = std::mem::replace(&mut separator, b',');
                yield chunk;
            }
            let Some(filter) = rest.take() else { break };
            let next;
            (ids, next) = page(&engine, filter.clone(), MAX_PAGE).await?;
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
