//! Every route that needs the key.

mod events;
mod items;
mod list;
mod output;
pub mod service;

use axum::{
    Router,
    routing::{get, post},
};

use crate::App;

pub fn router() -> Router<App> {
    Router::new()
        .route("/workitems", get(list::items).post(items::create))
        .route("/workitems/events", get(events::of_all))
        .route("/workitems/{id}", get(items::show).delete(items::cancel))
        .route("/workitems/{id}/retry", post(items::retry))
        .route("/workitems/{id}/events", get(events::of_item))
        .route("/workitems/{id}/diff", get(output::diff))
        .route("/workitems/{id}/stdout-tail", get(output::tail))
        .route("/workitems/{id}/log", get(output::log))
        .route("/projects", get(service::projects))
        .route("/projects/{id}", get(service::project))
        .route("/workers", get(service::workers))
}
