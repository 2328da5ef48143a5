//! Server-sent events, read from the store. A slow client only falls behind: nothing is buffered for it.

use axum::{
    extract::State,
    http::HeaderMap,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use codeybox_model::{ItemId, ProjectId, event::LoggedEvent};
use futures_util::StreamExt;
use serde::Deserialize;

use crate::{
    App,
    error::{ApiError, Result},
    input::{Id, Query},
    wire::Envelope,
};

const BATCH: u32 = 128;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    last_event_id: Option<i64>,
    project_id: Option<ProjectId>,
    event_type: Option<String>,
}

impl Parameters {
    /// The header wins, because a browser that reconnects sends it along with the first URL.
    fn resume_after(&self, headers: &HeaderMap) -> Result<Option<i64>> {
        let Some(header) = headers.get("last-event-id").filter(|value| !value.is_empty()) else {
            return Ok(self.last_event_id);
        };
        let sequence = header.to_str().ok().and_then(|text| text.trim().parse().ok());
        sequence.map(Some).ok_or_else(|| ApiError::bad_request("Last-Event-ID must be the id of an event"))
    }

    fn wants(&self, event: &LoggedEvent) -> bool {
        let project = event.item.as_ref().map(|item| item.project_id.as_str()).unwrap_or_default();
        self.project_id.as_ref().is_none_or(|wanted| wanted.as_str().eq_ignore_ascii_case(project))
            && self.event_type.as_ref().is_none_or(|names| names.split(',').any(|name| name.trim() == event.name))
    }
}

/// Starts at the item's first event, and ends once the item has.
pub async fn of_item(
    State(app): State<App>,
    Id(id): Id,
    Query(wanted): Query<Parameters>,
    headers: HeaderMap,
) -> Result<Response> {
    app.engine.store.read(move |view| view.item(id)).await?;
    let after = wanted.resume_after(&headers)?.unwrap_or(0);
    Ok(stream(app, Some(id), after, wanted))
}

/// Starts now.
pub async fn of_all(State(app): State<App>, Query(wanted): Query<Parameters>, headers: HeaderMap) -> Result<Response> {
    let after = match wanted.resume_after(&headers)? {
        Some(after) => after,
        None => app.engine.store.read(|view| view.last_event_sequence()).await?,
    };
    Ok(stream(app, None, after, wanted))
}

fn stream(App { engine, closing, .. }: App, item: Option<ItemId>, mut after: i64, wanted: Parameters) -> Response {
    let events = async_stream::stream! {
        // Sends the headers at once, so that the client knows that it is subscribed.
        yield Ok(Event::default().comment("keepalive"));
        let mut logged = engine.store.event_signal();
        loop {
            logged.mark_unchanged();
            let read = engine.store.read(move |view| {
                let ended = item.map(|id| view.item(id)).transpose()?.is_some_and(|item| item.state.is_terminal());
                Ok((view.events_after(after, item, BATCH)?, ended))
            });
            // A client that reconnects goes on from its last event.
            let Ok((batch, ended)) = read.await else { break };
            let caught_up = batch.len() < BATCH as usize;
            for event in batch {
                after = event.sequence;
                if wanted.wants(&event) {
                    let head = Event::default().id(after.to_string()).event(&event.name);
                    yield head.json_data(Envelope::new(event, &engine.config().settings));
                }
            }
            if caught_up && (ended || logged.changed().await.is_err()) {
                break;
            }
        }
    };
    Sse::new(events.take_until(closing.cancelled_owned()))
        .keep_alive(KeepAlive::new().text("keepalive"))
        .into_response()
}
