//! The endpoints that webhooks go to, and the deliveries that they did not take.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
};
use codeybox_engine::Engine;
use codeybox_model::{DeliveryId, Refusal, event::Event, settings::named};
use codeybox_store::FailedDelivery;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    App,
    error::{ApiError, Result},
    idempotency::{Committed, Mutation},
    input::{Body, Query, page_size},
    openapi::Describe,
    wire::Stamp,
};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub name: String,
    /// Without the rest of the address, which may be a secret.
    origin: String,
    signed: bool,
    event_filter: Vec<String>,
    /// Events that it has yet to be offered. Those that its filter passes over count for a moment.
    pub backlog: i64,
    pub failed: i64,
}

pub async fn read_endpoints(engine: &Engine) -> Result<Vec<Endpoint>> {
    let config = engine.config();
    let read = engine.store.read(move |view| {
        let last = view.last_event_sequence()?;
        let endpoints = config.webhooks.iter().map(|(name, (webhook, secret))| {
            let (done_through, failed) = view.webhook_progress(name)?.unwrap_or((last, 0));
            let (origin, event_filter, backlog) =
                (webhook.origin(), webhook.event_filter.clone(), (last - done_through).max(0));
            Ok(Endpoint { name: webhook.name.clone(), origin, signed: secret.is_some(), event_filter, backlog, failed })
        });
        endpoints.collect()
    });
    Ok(read.await?)
}

pub async fn endpoints(State(app): State<App>) -> Result<Json<Vec<Endpoint>>> {
    read_endpoints(&app.engine).await.map(Json)
}

type Name = std::result::Result<Path<String>, PathRejection>;

impl<T> Describe for Path<T> {}

fn known(app: &App, name: Name) -> Result<String> {
    let (config, name) = (app.engine.config(), name.map(|Path(name)| name).unwrap_or_default());
    let found = named(&config.webhooks, &name).map(|(name, _)| name.clone());
    found.ok_or_else(|| {
        let (name, available) =
            (codeybox_model::text::cut(&name, 80).into(), config.webhooks.keys().cloned().collect());
        ApiError::not_found(Refusal::Unknown { what: "webhook endpoint", name, available })
    })
}

#[derive(Deserialize, JsonSchema)]
pub struct Page {
    /// Only those whose `sequence` is lower.
    before: Option<i64>,
    /// From 1 to 1000. Default: 100.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// As in `X-CodeyBox-Delivery`.
    delivery_id: String,
    sequence: i64,
    event_type: String,
    error: String,
    failed_at: Stamp,
    resending: bool,
}

pub async fn failures(State(app): State<App>, name: Name, Query(page): Query<Page>) -> Result<Json<Vec<Failure>>> {
    let (name, before, limit) = (known(&app, name)?, page.before.unwrap_or(i64::MAX), page_size(page.limit)?);
    let failed = app.engine.store.read(move |view| view.failed_deliveries(&name, before, limit)).await?;
    let describe = |FailedDelivery { delivery, error, failed_at, is_resending }| Failure {
        delivery_id: delivery.id.0.hyphenated().to_string(),
        sequence: delivery.sequence,
        event_type: delivery.event,
        error,
        failed_at: Stamp(failed_at),
        resending: is_resending,
    };
    Ok(Json(failed.into_iter().map(describe).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resend {
    /// With none, all of the endpoint's failed deliveries.
    #[schemars(with = "Option<String>")]
    delivery_id: Option<DeliveryId>,
}

#[derive(Serialize, JsonSchema)]
pub struct Resending {
    deliveries: usize,
}

pub async fn resend(
    State(app): State<App>,
    name: Name,
    mutation: Mutation,
    Body(body): Body<Resend>,
) -> Result<Committed<202, Resending>> {
    let endpoint = known(&app, name)?;
    let resend = mutation.apply(move |transaction| {
        let deliveries = transaction.resend_deliveries(&endpoint, body.delivery_id)?;
        if deliveries > 0 {
            // This is also what wakes the endpoint's courier.
            transaction.log(&Event::ResendRequested { endpoint, deliveries })?;
        } else if body.delivery_id.is_some() {
            Err(Refusal::NotFound("the endpoint has no such failed delivery".into()))?;
        }
        Ok(Resending { deliveries })
    });
    resend.await
}
