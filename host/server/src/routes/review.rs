//! Where a person comes in: what the auditors found, and what the agent asks.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use codeybox_model::{Edit, ItemId, Refusal};
use serde::Deserialize;
use serde_json::json;

use crate::{
    App,
    error::Result,
    idempotency::{Mutation, reply},
    input::{Body, Id, clean_reason},
    wire::{Question, Report},
};

pub async fn reports(State(app): State<App>, Id(id): Id) -> Result<Json<Vec<Report>>> {
    let reports = app.engine.store.read(move |view| view.item(id).and_then(|_| view.reports(id))).await?;
    Ok(Json(reports.into_iter().map(Report::from).collect()))
}

pub async fn questions(State(app): State<App>, Id(id): Id) -> Result<Json<Vec<Question>>> {
    let item = app.engine.store.read(move |view| view.item(id)).await?;
    Ok(Json(item.questions.into_iter().map(|question| Question::new(id, question)).collect()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    question_id: String,
    answer: String,
}

pub async fn answer(
    State(app): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(body): Body<Answer>,
) -> Result<Response> {
    let config = app.engine.config();
    close(id, mutation, "answered", move |edit| edit.answer(&body.question_id, body.answer, "api", &config.catalog()))
        .await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dismissal {
    question_id: String,
    reason: Option<String>,
}

pub async fn dismiss(
    State(app): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(body): Body<Dismissal>,
) -> Result<Response> {
    let reason = clean_reason(&app.engine, body.reason)?;
    close(id, mutation, "dismissed", move |edit| edit.dismiss_question(&body.question_id, reason)).await
}

async fn close(
    id: ItemId,
    mutation: Mutation,
    status: &'static str,
    change: impl FnOnce(&mut Edit) -> Result<Option<&'static str>, Refusal> + Send + 'static,
) -> Result<Response> {
    let close = mutation.apply(move |transaction| {
        let body = match transaction.edit(id, |edit| Ok(change(edit)?))?.1 {
            None => json!({ "status": status }),
            Some(state) => json!({ "status": "no-op", "questionState": state }),
        };
        reply(StatusCode::OK, &body)
    });
    close.await
}
