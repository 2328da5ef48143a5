//! The event log: by the page, and as server-sent events. A slow client only falls behind; nothing is buffered for it.

use axum::{
    Extension, Json,
    extract::State,
    http::HeaderMap,
    response::{
        Sse,
        sse::{Event, KeepAlive},
    },
};
use codeybox_model::{
    ItemId, ProjectId,
    event::{Envelope, LoggedEvent},
};
use codeybox_store::EventFilter;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    App,
    access::Caller,
    error::{ApiError, Result},
    input::{Id, Query, page_size},
    openapi::{Describe, Operation, Reply},
};

const BATCH: u32 = 128;

const MAX_NAMES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    /// Only those whose `sequence` is lower.
    before: Option<i64>,
    /// From 1 to 1000. Default: 100.
    limit: Option<u32>,
    work_item_id: Option<ItemId>,
    /// One or more, with commas between.
    event_type: Option<String>,
    /// The name of an API key.
    actor: Option<String>,
}

pub async fn page(State(App { engine, .. }): State<App>, Query(page): Query<Page>) -> Result<Json<Vec<Envelope>>> {
    let names =
        Vec::from_iter(page.event_type.iter().flat_map(|names| names.split(',')).map(|name| name.trim().into()));
    if names.len() > MAX_NAMES {
        return Err(ApiError::bad_request(format!("eventType may have up to {MAX_NAMES} names")));
    }
    let (filter, limit) = (EventFilter { item: page.work_item_id, names, actor: page.actor }, page_size(page.limit)?);
    let events =
        engine.store.read(move |view| view.events_before(page.before.unwrap_or(i64::MAX), &filter, limit)).await?;
    let settings = &engine.config().settings;
    Ok(Json(events.into_iter().map(|event| Envelope::new(event, settings)).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    /// Start after this event.
    last_event_id: Option<i64>,
    project_id: Option<ProjectId>,
    /// One or more, with commas between.
    event_type: Option<String>,
}

pub struct Stream;

impl Describe for Stream {
    fn describe(operation: &mut Operation) {
        operation.header("Last-Event-ID", "Takes the place of `lastEventId`");
        operation.text_reply("text/event-stream", "Server-sent events, each with an `Envelope` as its data");
    }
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
        let project = event.project().map(|id| id.to_string()).unwrap_or_default();
        self.project_id.as_ref().is_none_or(|wanted| wanted.as_str().eq_ignore_ascii_case(&project))
            && self.event_type.as_ref().is_none_or(|names| names.split(',').any(|name| name.trim() == event.name))
    }
}

/// Starts at the item's first event, and ends once the item has.
pub async fn of_item(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    Query(wanted): Query<Parameters>,
    headers: HeaderMap,
) -> Result<Reply<Stream>> {
    app.engine.store.read(move |view| view.item(id)).await?;
    let after = wanted.resume_after(&headers)?.unwrap_or(0);
    Ok(stream(app, caller, Some(id), after, wanted))
}

/// Starts now.
pub async fn of_all(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(wanted): Query<Parameters>,
    headers: HeaderMap,
) -> Result<Reply<Stream>> {
    let end = app.engine.store.read(|view| view.last_event_sequence()).await?;
    // After a restore, a client may be ahead of the log.
    let after = wanted.resume_after(&headers)?.map_or(end, |after| after.min(end));
    Ok(stream(app, caller, None, after, wanted))
}

fn stream(app: App, caller: Caller, item: Option<ItemId>, mut after: i64, wanted: Parameters) -> Reply<Stream> {
    let engine = app.engine.clone();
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
    let end = async move { app.closing.run_until_cancelled(app.revokes(&caller)).await };
    Reply::of(Sse::new(events.take_until(end)).keep_alive(KeepAlive::new().text("keepalive")))
}
