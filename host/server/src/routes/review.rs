//! Where a person comes in: what the auditors found, and what the agent asks.

use axum::{Json, extract::State};
use codeybox_model::{Edit, ItemId, Refusal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    App,
    error::Result,
    idempotency::{Committed, Mutation},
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

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    question_id: String,
    /// Up to 4,000 characters.
    answer: String,
}

pub async fn answer(
    State(app): State<App>,
    Id(id): Id,
    mutation: Mutation,
    Body(body): Body<Answer>,
) -> Result<Committed<200, Closed>> {
    let (config, by) = (app.engine.config(), mutation.actor.clone());
    close(id, mutation, "answered", move |edit| edit.answer(&body.question_id, body.answer, &by, &config.catalog()))
        .await
}

#[derive(Deserialize, JsonSchema)]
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
) -> Result<Committed<200, Closed>> {
    let reason = clean_reason(&app.engine, body.reason)?;
    close(id, mutation, "dismissed", move |edit| edit.dismiss_question(&body.question_id, reason)).await
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Closed {
    /// `answered`, `dismissed`, or `no-op` if the question was not open.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    question_state: Option<&'static str>,
}

async fn close(
    id: ItemId,
    mutation: Mutation,
    status: &'static str,
    change: impl FnOnce(&mut Edit) -> Result<Option<&'static str>, Refusal> + Send + 'static,
) -> Result<Committed<200, Closed>> {
    let close = mutation.apply(move |transaction| {
        let question_state = transaction.edit(id, |edit| Ok(change(edit)?))?.1;
        Ok(Closed { status: question_state.map_or(status, |_| "no-op"), question_state })
    });
    close.await
}
