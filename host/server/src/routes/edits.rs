//! Changing an item's task, its place in the queue, or whether it is wanted at all.

use std::collections::HashSet;

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use codeybox_model::{Edit, ItemId, Refusal, item::RetryFrom, patch::Patch};
use codeybox_store::Reply;
use serde::Deserialize;
use serde_json::json;

use crate::{
    App,
    error::{ApiError, Result},
    idempotency::{Mutation, reply},
    input::{Body, Id, clean_reason},
    records::Records,
};

pub async fn patch(
    State(app): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(patch): Body<Patch>,
) -> Result<Response> {
    let records = Records::of(&app.engine);
    let patch = mutation.apply(move |transaction| {
        let depends_on = patch.depends_on.clone();
        transaction.edit(id, |edit| Ok(edit.patch(patch, &records.config.catalog())?))?;
        depends_on.map(|names| transaction.set_dependencies(id, &names)).transpose()?;
        reply(StatusCode::OK, &records.read(transaction, id)?)
    });
    patch.await
}

#[derive(Deserialize)]
pub struct NewPrompt {
    prompt: String,
}

pub async fn prompt(
    State(app): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(new): Body<NewPrompt>,
) -> Result<Response> {
    let config = app.engine.config();
    let replace = mutation.apply(move |transaction| {
        let (item, ()) = transaction.edit(id, |edit| Ok(edit.set_prompt(new.prompt, &config.catalog())?))?;
        reply(StatusCode::OK, &json!({ "id": id, "promptRevision": item.prompt_revision }))
    });
    replace.await
}

#[derive(Deserialize)]
pub struct NewPriority {
    priority: i32,
}

pub async fn priority(
    State(app): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(new): Body<NewPriority>,
) -> Result<Response> {
    let config = app.engine.config();
    let set = mutation.apply(move |transaction| {
        let mut body = json!({ "id": id, "priority": new.priority });
        if transaction.item(id)?.priority == new.priority {
            body["status"] = "no-op".into();
        }
        transaction.edit(id, |edit| Ok(edit.set_priority(Some(new.priority), &config.catalog())?))?;
        reply(StatusCode::OK, &body)
    });
    set.await
}

/// For the changes that answer `{ id, state }`.
async fn change(
    id: ItemId,
    mutation: Mutation,
    change: impl FnOnce(&mut Edit) -> Result<(), Refusal> + Send + 'static,
) -> Result<Response> {
    let change = mutation.apply(move |transaction| {
        let (item, ()) = transaction.edit(id, |edit| Ok(change(edit)?))?;
        reply(StatusCode::OK, &json!({ "id": id, "state": item.state }))
    });
    change.await
}

pub async fn promote(State(app): State<App>, Id(id): Id, mutation: Mutation) -> Result<Response> {
    let config = app.engine.config();
    change(id, mutation, move |edit| edit.set_priority(None, &config.catalog())).await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Abandon {
    #[serde(default)]
    discard_sandbox: bool,
}

pub async fn abandon(
    State(App { engine, .. }): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(body): Body<Abandon>,
) -> Result<Response> {
    engine.make_room();
    engine.check_for_late_landing(id).await?;
    change(id, mutation, move |edit| edit.abandon(body.discard_sandbox)).await.inspect(|_| engine.sweep_sandboxes())
}

pub async fn uncancel(Id(id): Id, mutation: Mutation) -> Result<Response> {
    change(id, mutation, Edit::uncancel).await
}

#[derive(Deserialize)]
pub struct Resume {
    from: Option<String>,
    reason: Option<String>,
}

pub async fn resume(
    State(App { engine, .. }): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(body): Body<Resume>,
) -> Result<Response> {
    let from = match body.from.as_deref().map_or(Ok(RetryFrom::Work), RetryFrom::parse) {
        Ok(from @ (RetryFrom::Work | RetryFrom::Audit | RetryFrom::Merge)) => from,
        _ => return Err(ApiError::bad_request("from must be work, audit or merge")),
    };
    let reason = clean_reason(&engine, body.reason)?;
    let resume = mutation.apply(move |transaction| {
        let (item, ()) = transaction.edit(id, |edit| Ok(edit.resume(from, reason)?))?;
        engine.require_repository(&item).map_err(Refusal::Gone)?;
        reply(StatusCode::OK, &json!({ "id": id, "from": from.to_string(), "state": item.state }))
    });
    resume.await
}

#[derive(Deserialize)]
pub struct Order {
    ids: Vec<ItemId>,
}

pub async fn reorder(State(app): State<App>, mutation: Mutation, Body(Order { ids }): Body<Order>) -> Result<Response> {
    let given: HashSet<_> = ids.iter().copied().collect();
    if given.len() < ids.len() {
        return Err(ApiError::bad_request("ids names an item twice"));
    }
    let queued: HashSet<_> = app.engine.store.read(|view| view.reorderable()).await?.into_iter().collect();
    if given != queued {
        let mismatch = json!({
            "error": "ids must be exactly the queued items",
            "missingFromRequest": Vec::from_iter(queued.difference(&given)),
            "unknownInRequest": Vec::from_iter(given.difference(&queued)),
        });
        return Ok((StatusCode::BAD_REQUEST, Json(mismatch)).into_response());
    }
    // One that starts or arrives meanwhile does no harm: only these items' own positions are shared out.
    let reorder = mutation.apply(move |transaction| {
        transaction.reorder(&ids)?;
        Ok(Reply { status: StatusCode::NO_CONTENT.as_u16(), location: None, body: String::new() })
    });
    reorder.await
}
