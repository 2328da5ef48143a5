//! `codeybox events`

use std::process::ExitCode;

use anyhow::Result;
use codeybox_model::{event::Event, text::cut};
use serde_json::Value;

use crate::client::{Connection, Format, one_line, text, time};

const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this work item's
    #[arg(long, value_name = "ID")]
    item: Option<String>,
    /// Only those of these names, such as work_item.done,work_item.failed
    #[arg(long = "type", value_name = "A,B", value_parser = known_names)]
    names: Option<String>,
    /// Only those that this API key caused
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// How many of the newest to print
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
    /// Then keep printing new ones, through restarts too
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

fn known_names(list: &str) -> Result<String, String> {
    match list.split(',').find(|name| !Event::names().any(|known| known == name.trim())) {
        Some(unknown) => Err(format!("there is no event '{unknown}'; see the events' reference")),
        None => Ok(list.into()),
    }
}

pub async fn execute(
    Arguments { item, names, actor, limit, follow, connection, format }: Arguments,
) -> Result<ExitCode> {
    let client = connection.open()?;
    let item = match item {
        Some(id) => Some(text(&client.json(client.get(&client.item_path(&id).await?)).await?["id"]).to_owned()),
        None => None,
    };
    // First, so that the pages and the stream meet with no gap and no overlap.
    let newest = client.json(client.get("/events?limit=1")).await?[0]["sequence"].as_i64().unwrap_or_default();
    let (filter, mut events) = ([("workItemId", &item), ("eventType", &names), ("actor", &actor)], Vec::<Value>::new());
    while events.len() < limit {
        let before = events.last().and_then(|event| event["sequence"].as_i64()).unwrap_or(newest + 1);
        let size = PAGE.min(limit - events.len());
        let page = client
            .json(client.get("/events").query(&filter).query(&[("before", before), ("limit", size as i64)]))
            .await?;
        let page = page.as_array().cloned().unwrap_or_default();
        let is_last = page.len() < size;
        events.extend(page);
        if is_last {
            break;
        }
    }
    let print = |event: &Value| format.print(event, text(&event["eventType"]), &line(event));
    events.iter().rev().try_for_each(print)?;
    if !follow {
        return Ok(ExitCode::SUCCESS);
    }
    let mut last = newest.to_string();
    let is_wanted = |event: &Value| {
        item.as_ref().is_none_or(|id| event["workItem"]["id"] == **id)
            && actor.as_ref().is_none_or(|name| event["actor"] == **name)
    };
    loop {
        let request = client.get("/workitems/events").query(&[("eventType", &names)]);
        client.read_events(request, &mut last, |event| if is_wanted(event) { print(event) } else { Ok(()) }).await?;
    }
}

fn line(event: &Value) -> String {
    let detail = |(name, value): (&String, &Value)| format!(" {name}={}", one_line(&value.to_string(), 120));
    let details: String = event["details"].as_object().into_iter().flatten().map(detail).collect();
    let by = event["actor"].as_str().map(|name| format!(" by {name}")).unwrap_or_default();
    let item = cut(event["workItem"]["id"].as_str().unwrap_or("-"), 8);
    format!("{}  {item:8}  {}{by}{details}", time(&event["emittedAt"]), text(&event["eventType"]))
}
