//! `Idempotency-Key`. Every mutating handler writes through [`Mutation`], so none can forget it.

use std::convert::Infallible;

use axum::{
    extract::{FromRef, FromRequestParts, Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use codeybox_store::{IdempotencyKey, Reply, Store, Transaction};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{
    App,
    error::{ApiError, Result},
    input,
};

const MAX_KEY_CHARS: usize = 200;

/// Answers a repeated request before any handler can find fault with it.
pub async fn replay(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    let header = request.headers().get("idempotency-key").filter(|_| !request.method().is_safe());
    let key = header.map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned());
    let Some(key) = key.filter(|key| !key.is_empty()) else { return Ok(next.run(request).await) };
    if key.chars().count() > MAX_KEY_CHARS {
        return Err(ApiError::bad_request(format!("Idempotency-Key must be at most {MAX_KEY_CHARS} characters")));
    }
    let (mut parts, body) = request.into_parts();
    let body = input::bytes(Request::from_parts(parts.clone(), body)).await?;
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let digest = Sha256::new().chain_update(format!("{} {target}\n", parts.method)).chain_update(&body).finalize();
    let kept_since = chrono::Utc::now() - app.engine.config().settings.retention.idempotency_keys.0;
    let key = IdempotencyKey { key, request: hex::encode(digest), kept_since };
    parts.extensions.insert(key.clone());
    match app.engine.store.read(move |view| view.earlier_reply(&key)).await? {
        Some(reply) => Ok(respond(reply, true)),
        None => Ok(next.run(Request::from_parts(parts, body.into())).await),
    }
}

pub struct Mutation {
    store: Store,
    key: Option<IdempotencyKey>,
}

impl<S: Sync> FromRequestParts<S> for Mutation
where
    App: FromRef<S>,
{
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        Ok(Self { store: App::from_ref(state).engine.store.clone(), key: parts.extensions.remove() })
    }
}

impl Mutation {
    /// Commits the change together with its reply. Of two equal requests that race, the second only reads that reply.
    pub async fn apply(
        self,
        change: impl FnOnce(&mut Transaction) -> codeybox_store::Result<Reply> + Send + 'static,
    ) -> Result<Response> {
        let write = self.store.write(move |transaction| {
            let Some(key) = &self.key else { return Ok((change(transaction)?, false)) };
            if let Some(reply) = transaction.earlier_reply(key)? {
                return Ok((reply, true));
            }
            let reply = change(transaction)?;
            transaction.remember_reply(key, &reply)?;
            Ok((reply, false))
        });
        let (reply, replayed) = write.await?;
        Ok(respond(reply, replayed))
    }
}

pub fn reply(status: StatusCode, body: &impl Serialize) -> codeybox_store::Result<Reply> {
    let body = serde_json::to_string(body).map_err(|error| codeybox_store::Error::Database(error.to_string()))?;
    Ok(Reply { status: status.as_u16(), location: None, body })
}

fn respond(reply: Reply, replayed: bool) -> Response {
    let mut response = ([(header::CONTENT_TYPE, "application/json")], reply.body).into_response();
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or_default();
    let headers = response.headers_mut();
    headers.extend(reply.location.and_then(|location| Some((header::LOCATION, HeaderValue::try_from(location).ok()?))));
    if replayed {
        headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
    }
    response
}
