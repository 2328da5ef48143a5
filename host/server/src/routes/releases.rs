//! GitHub's release webhook. Its signature stands in for a key.

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use codeybox_model::{ItemId, release::Notice, settings::GITHUB_CLIENT};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::items::unused_id;
use crate::{
    App,
    error::{ApiError, Result},
    input,
    openapi::{Describe, Operation, Reply},
};

const SIGNATURE: &str = "X-Hub-Signature-256";
const EVENT: &str = "X-GitHub-Event";

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", tag = "status", rename_all_fields = "camelCase")]
pub enum Receipt {
    Queued {
        work_item_id: ItemId,
    },
    /// The release has an item already.
    Duplicate {
        work_item_id: ItemId,
    },
    Ignored {
        reason: String,
    },
}

impl Describe for Request {}

impl Describe for Receipt {
    fn describe(operation: &mut Operation) {
        operation.header(SIGNATURE, "`sha256=` and the HMAC of the body, in hex");
        operation.header(EVENT, "Anything but `release` is ignored");
        operation.body::<Map<String, Value>>();
        operation.json_reply::<Self>("202", "Accepted");
    }
}

pub async fn note(State(App { engine, .. }): State<App>, request: Request) -> Result<Reply<Receipt>> {
    let (config, headers) = (engine.config(), request.headers().clone());
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let off = || ApiError::no_route().hint("to turn it on, set Changelog.GitHubWebhookSecretEnvVar");
    let (secret, body) = (config.release_secret.as_ref().ok_or_else(off)?, input::bytes(request).await?);
    if !secret.has_signed(&body, header(SIGNATURE)) {
        let hint = "give GitHub the secret that Changelog.GitHubWebhookSecretEnvVar names";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "the signature is wrong").hint(hint));
    }
    let accepted = |receipt| Ok(Reply::of((StatusCode::ACCEPTED, Json(receipt))));
    if header(EVENT) != "release" {
        return accepted(Receipt::Ignored { reason: "it is not a release event".into() });
    }
    // A form is what GitHub sends unless it is told otherwise.
    let is_form = header("Content-Type").starts_with("application/x-www-form-urlencoded");
    let payload = url::form_urlencoded::parse(&body).find(|(name, _)| is_form && name == "payload");
    let notice: Notice = serde_json::from_slice(payload.as_ref().map_or(&body[..], |(_, json)| json.as_bytes()))
        .map_err(|error| ApiError::bad_request(format!("the body is not a release event: {error}")))?;
    let mut request = match notice.changelog_item(&config.settings) {
        Ok(request) => request,
        Err(reason) => {
            tracing::info!(reason, "ignored a release event from GitHub");
            return accepted(Receipt::Ignored { reason });
        }
    };
    // Or a secret in the notes would get the delivery refused, and GitHub does not try again.
    request.prompt = config.masker.mask(&request.prompt).into_owned();
    let queue = engine.store.write(move |transaction| {
        let project = config.catalog().project(&request.project_id)?.id.clone();
        if let Some(work_item_id) = transaction.by_external_id(&project, &notice.external_id())? {
            return Ok(Receipt::Duplicate { work_item_id });
        }
        transaction.act_as(GITHUB_CLIENT);
        let item = request.accept(&config.catalog(), unused_id(transaction, &project)?, transaction.now())?;
        Ok(Receipt::Queued { work_item_id: transaction.create(item, &[])?.id })
    });
    accepted(queue.await?)
}
