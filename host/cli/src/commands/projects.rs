//! `codeybox projects`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use crate::client::{Connection, Format, each, rows, segment, stack, table, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show this project, with its budget [default: list them all]
    id: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(Arguments { id, connection, format }: Arguments) -> Result<ExitCode> {
    let client = connection.open()?;
    let Some(id) = id else {
        let projects = client.json(client.get("/projects")).await?;
        let row = |it: &Value| ["id", "defaultAgent", "upstreamKind", "repositoryUrl"].map(|key| text(&it[key]).into());
        let full = table(["ID", "AGENT", "UPSTREAM", "REPOSITORY"], rows(&projects).map(row));
        format.print(&projects, &each(&projects, |it| text(&it["id"]).into()), &full)?;
        return Ok(ExitCode::SUCCESS);
    };
    let read = async |part: &str| client.json(client.get(&format!("/projects/{}{part}", segment(&id)))).await;
    let (mut project, budget, starts) = tokio::try_join!(read(""), read("/budget"), read("/budget/usage"))?;
    let of = |limit: &Value| {
        limit.as_f64().filter(|limit| *limit > 0.0).map(|limit| format!(" of {limit}")).unwrap_or_default()
    };
    let caps = &starts["limits"];
    let full = stack([
        format!("Repository  {}", text(&project["repositoryUrl"])),
        format!("Agent       {}", project["defaultAgentClass"].as_str().unwrap_or(text(&project["defaultAgent"]))),
        format!("Auditors    {}", each(&project["auditors"], |name| text(name).into()).replace('\n', ", ")),
        format!("In flight   {}{}", starts["currentlyInFlight"], of(&caps["concurrent"])),
        format!(
            "Started     {}{} in the last hour, {}{} in a day",
            starts["lastHour"],
            of(&caps["perHour"]),
            starts["last24h"],
            of(&caps["perDay"])
        ),
        format!(
            "Spent       ${:.2}{} in 30 days",
            budget["currentSpendUsd"].as_f64().unwrap_or_default(),
            of(&budget["monthlyBudgetUsd"])
        ),
        budget["projectQueue"]["pausedReason"].as_str().map(|why| format!("Paused      {why}")).unwrap_or_default(),
    ]);
    (project["budget"], project["budgetUsage"]) = (budget, starts);
    format.print(&project, text(&project["id"]), &full)?;
    Ok(ExitCode::SUCCESS)
}
