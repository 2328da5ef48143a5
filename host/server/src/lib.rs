//! The REST API and the dashboard. [`routes`] turn requests into store operations, and [`wire`] is what clients see.

mod access;
mod dashboard;
mod error;
mod idempotency;
mod input;
mod listener;
mod metrics;
mod openapi;
mod records;
mod routes;
mod wire;

use std::{io, sync::Arc, time::Duration};

use axum::{extract::DefaultBodyLimit, middleware};
use codeybox_engine::Engine;
use codeybox_model::secrets::Secret;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use crate::wire::plugins::PluginRecord;
use crate::{error::ApiError, listener::Closable};

/// A prompt of 1 MiB can take six as JSON.
const MAX_BODY_BYTES: usize = 8 << 20;
/// A connection that was accepted just before closing gets this long to send its request.
const LAST_REQUEST: Duration = Duration::from_millis(50);
const LAST_REPLY: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct App {
    engine: Engine,
    api_key: Arc<Secret>,
    /// Ends the event streams, which would otherwise hold up a shutdown for ever.
    closing: CancellationToken,
}

/// Serves until `closing` is cancelled and the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    api_key: Secret,
    closing: CancellationToken,
) -> io::Result<()> {
    let app = App { engine, api_key: Arc::new(api_key), closing: closing.clone() };
    let router = routes::keyed()
        .into_router()
        .fallback(async || ApiError::no_route())
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(middleware::from_fn_with_state(app.clone(), idempotency::replay))
        .layer(middleware::from_fn_with_state(app.clone(), access::require_key))
        .merge(
            routes::open()
                .into_router()
                .merge(dashboard::router())
                .method_not_allowed_fallback(async || ApiError::wrong_method()),
        )
        .layer(middleware::from_fn_with_state(app.clone(), access::refuse_foreign_pages))
        .layer(middleware::from_fn(metrics::time_request))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(app);
    let closed_for = |span| {
        let closing = closing.clone();
        async move {
            closing.cancelled().await;
            tokio::time::sleep(span).await;
        }
    };
    let server = axum::serve(Closable::new(listener, closing.clone()), router);
    tokio::select! {
        result = server.with_graceful_shutdown(closed_for(LAST_REQUEST)) => result,
        () = closed_for(LAST_REPLY) => Ok(()),
    }
}
