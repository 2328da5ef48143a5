//! `codeybox api`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use reqwest::Method;

use crate::{client::Connection, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as GET or POST
    #[arg(value_parser = |text: &str| text.to_ascii_uppercase().parse::<Method>())]
    method: Method,
    /// With its query, such as /workitems?limit=5
    #[arg(id = "route", value_name = "PATH")]
    path: String,
    /// JSON
    body: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(Arguments { method, path, body, connection }: Arguments) -> Result<ExitCode> {
    ensure!(path.starts_with('/'), "the path must begin with /");
    let client = connection.open()?;
    let request =
        client.request(method, &path).header("content-type", "application/json").body(body.unwrap_or_default());
    let (mut response, mut pending) = (client.send(request).await?, Vec::new());
    // By the line, so that a stream shows as it comes and no character is split.
    while let Some(chunk) = response.chunk().await? {
        pending.extend_from_slice(&chunk);
        if let Some(at) = chunk.iter().rposition(|byte| *byte == b'\n') {
            let rest = pending.split_off(pending.len() - chunk.len() + at + 1);
            terminal::verbatim_unless_terminal(&String::from_utf8_lossy(&std::mem::replace(&mut pending, rest)))?;
        }
    }
    pending.extend((!pending.is_empty()).then_some(b'\n'));
    terminal::verbatim_unless_terminal(&String::from_utf8_lossy(&pending))?;
    Ok(ExitCode::SUCCESS)
}
