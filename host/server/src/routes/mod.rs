//! Every route that needs the key.

mod agents;
mod edits;
mod events;
mod items;
mod list;
mod output;
mod pauses;
mod review;
pub mod service;

use axum::{
    Router,
    routing::{get, patch, post, put},
};

use crate::App;

pub fn router() -> Router<App> {
    let mut router = Router::new();
    for target in ["/queue", "/projects/{project}/queue", "/agents/{agent}", "/agents/{agent}/instances/{instance}"] {
        router = router
            .route(&format!("{target}/pause"), post(pauses::pause))
            .route(&format!("{target}/resume"), post(pauses::resume));
    }
    router
        .route("/workitems", get(list::items).post(items::create))
        .route("/workitems/events", get(events::of_all))
        .route("/workitems/reorder", post(edits::reorder))
        .route("/workitems/{id}", get(items::show).patch(edits::patch).delete(items::cancel))
        .route("/workitems/{id}/prompt", put(edits::prompt))
        .route("/workitems/{id}/priority", patch(edits::priority))
        .route("/workitems/{id}/promote", post(edits::promote))
        .route("/workitems/{id}/abandon", post(edits::abandon))
        .route("/workitems/{id}/uncancel", post(edits::uncancel))
        .route("/workitems/{id}/resume", post(edits::resume))
        .route("/workitems/{id}/dependents", get(list::dependents))
        .route("/workitems/{id}/retry", post(items::retry))
        .route("/workitems/{id}/events", get(events::of_item))
        .route("/workitems/{id}/audit-reports", get(review::reports))
        .route("/workitems/{id}/questions", get(review::questions))
        .route("/workitems/{id}/answer", post(review::answer))
        .route("/workitems/{id}/dismiss-question", post(review::dismiss))
        .route("/workitems/{id}/costs", get(agents::item_costs))
        .route("/workitems/{id}/diff", get(output::diff))
        .route("/workitems/{id}/stdout-tail", get(output::tail))
        .route("/workitems/{id}/log", get(output::log))
        .route("/projects", get(service::projects))
        .route("/projects/{project}", get(service::project))
        .route("/projects/{project}/budget/usage", get(service::budget_usage))
        .route("/projects/{project}/budget", get(agents::budget))
        .route("/projects/{project}/costs", get(agents::project_costs))
        .route("/quota", get(agents::quota))
        .route("/queue/status", get(pauses::status))
        .route("/queue/drain", post(pauses::drain))
        .route("/agents/paused", get(pauses::paused_agents))
        .route("/plugins", get(service::plugins))
        .route("/config", get(service::config_status))
        .route("/workers/status", get(service::pool_status))
        .route("/workers", get(service::workers))
}
