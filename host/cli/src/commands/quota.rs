//! `codeybox quota`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use super::agents::route;
use crate::client::{Connection, Format, each, one_line, rows, table, text, time};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(Arguments { connection, format }: Arguments) -> Result<ExitCode> {
    let client = connection.open()?;
    let quota = client.json(client.get("/quota")).await?;
    let row = |probe: &Value| {
        let cap = probe["maxConcurrent"].as_u64().map(|cap| format!(" of {cap}")).unwrap_or_default();
        let until = if probe["paused"] == true { &probe["pauseExpiresAt"] } else { &probe["nextTryAt"] };
        [
            route(probe),
            text(&probe["modelId"]).into(),
            text(&probe["classId"]).into(),
            format!("{}{cap}", probe["running"]),
            text(&probe["dispatchStatus"]).into(),
            time(until),
            one_line(text(&probe["dispatchReason"]), 200),
        ]
    };
    let rows = rows(&quota["probes"]).map(row);
    let full = table(["AGENT", "MODEL", "CLASS", "RUNNING", "STATUS", "UNTIL (UTC)", "REASON"], rows);
    format.print(
        &quota,
        &each(&quota["probes"], |probe| format!("{} {}", route(probe), text(&probe["dispatchStatus"]))),
        &full,
    )?;
    Ok(ExitCode::SUCCESS)
}
