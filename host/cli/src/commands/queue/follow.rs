//! `codeybox queue watch` and `codeybox queue logs`. Both carry on through a restart of the service.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use codeybox_model::State;

use serde_json::{Value, json};

use super::view;
use crate::{
    client::{Client, Format, text},
    terminal,
};

const POLL: Duration = Duration::from_millis(250);

async fn current(client: &Client, path: &str) -> Result<(Value, State)> {
    let item: Value = client.send_patiently(client.get(path)).await?.json().await?;
    let state = State::parse(text(&item["state"]))?;
    Ok((item, state))
}

pub async fn watch(client: &Client, path: &str, format: Format) -> Result<ExitCode> {
    client.send(client.get(path)).await?;
    let mut last = String::from("0");
    loop {
        let print = |envelope: &Value| format.print(envelope, "", &view::event(envelope).unwrap_or_default());
        client.read_events(client.get(&format!("{path}/events")), &mut last, print).await?;
        let (item, state) = current(client, path).await?;
        if state.is_terminal() {
            if !format.json {
                format.print(&item, text(&item["state"]), text(&item["location"]))?;
            }
            return Ok(if state.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        tokio::time::sleep(POLL).await;
    }
}

pub async fn logs(client: &Client, path: &str, follow: bool, format: Format) -> Result<()> {
    client.send(client.get(path)).await?;
    let (mut offset, mut last_round) = (String::from("0"), !follow);
    loop {
        let response = client.send_patiently(client.get(&format!("{path}/log")).query(&[("offset", &offset)])).await?;
        offset = response.headers().get("x-next-offset").context("the reply has no offset")?.to_str()?.into();
        match response.text().await? {
            piece if format.json && !piece.is_empty() => terminal::line(&terminal::json(&json!({ "text": piece })))?,
            piece if !piece.is_empty() => terminal::log(&piece)?,
            _ if last_round => return Ok(()),
            _ => {
                last_round = current(client, path).await?.1.is_terminal();
                tokio::time::sleep(POLL).await;
            }
        }
    }
}
