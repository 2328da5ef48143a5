//! `codeybox queue pause`, `resume`, `drain` and `status`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use codeybox_model::settings::Span;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, Format, each, segment, stack, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start no more items. Running ones go on
    Pause {
        /// Shown on every item that waits
        #[arg(long)]
        reason: String,
        /// Only this project's
        #[arg(long)]
        project: Option<String>,
    },
    /// End a pause; or, with an id, run a cancelled item again
    Resume {
        #[arg(conflicts_with = "project")]
        id: Option<String>,
        /// End this project's pause
        #[arg(long)]
        project: Option<String>,
        /// For an item: work, audit or merge [default: work]
        #[arg(long, value_name = "PHASE", requires = "id")]
        from: Option<String>,
        /// For an item: recorded in the event log
        #[arg(long, requires = "id")]
        reason: Option<String>,
    },
    /// Pause, and wait until no worker runs; fail if some still do
    Drain {
        /// Shown on every item that waits
        #[arg(long)]
        reason: String,
        /// How long to wait
        #[arg(long, value_name = "DURATION", default_value = "5m")]
        timeout: Span,
    },
    /// Say whether the queue runs, and what holds projects back
    Status,
}

fn queue_of(project: Option<String>) -> String {
    project.map_or("/queue".into(), |id| format!("/projects/{}/queue", segment(&id)))
}

fn describe(reply: &Value) -> String {
    let subject = reply["projectId"].as_str().map_or("The queue".into(), |id| format!("Project {id}"));
    match reply["pausedReason"].as_str() {
        Some(reason) => {
            let until = reply["expiresAt"].as_str().map(|at| format!(" until {at}")).unwrap_or_default();
            format!("{subject} is paused since {}{until}: {reason}", text(&reply["pausedAt"]))
        }
        None => format!("{subject} is running"),
    }
}

pub async fn execute(client: &Client, command: Command, format: Format) -> Result<ExitCode> {
    let reply = match command {
        Command::Resume { id: Some(id), from, reason, .. } => {
            let path = format!("{}/resume", client.item_path(&id).await?);
            let reply = client.call(Method::POST, &path, json!({ "from": from, "reason": reason })).await?;
            format.print(&reply, text(&reply["state"]), &format!("Resuming from {}", text(&reply["from"])))?;
            return Ok(ExitCode::SUCCESS);
        }
        Command::Resume { project, .. } => {
            client.call(Method::POST, &format!("{}/resume", queue_of(project)), json!({})).await?
        }
        Command::Pause { reason, project } => {
            client.call(Method::POST, &format!("{}/pause", queue_of(project)), json!({ "reason": reason })).await?
        }
        Command::Drain { reason, timeout } => drain(client, &reason, timeout.0).await?,
        Command::Status => client.json(client.get("/queue/status")).await?,
    };
    let gates = each(&reply["refactorGates"], |gate| {
        let [project, state, id] = ["projectId", "state", "refactorWorkItemId"].map(|key| text(&gate[key]));
        format!("Project {project} is {state} for refactor {id}")
    });
    let config =
        reply["configError"].as_str().map(|error| format!("The last edit of the config was not applied: {error}"));
    let lines = [describe(&reply), each(&reply["pausedProjects"], describe), gates, config.unwrap_or_default()];
    format.print(&reply, text(&reply["state"]), &stack(lines))?;
    if reply["drained"] == false {
        bail!(
            "{} worker(s) are still running; drain again, or restart and let recovery resume them",
            reply["currentlyRunning"]
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// In steps of a minute, so that no request outlasts a proxy's patience or our own.
async fn drain(client: &Client, reason: &str, timeout: Duration) -> Result<Value> {
    let mut left = timeout.as_secs().max(1);
    loop {
        let step = left.min(60);
        let reply =
            client.call(Method::POST, "/queue/drain", json!({ "reason": reason, "timeoutSeconds": step })).await?;
        left -= step;
        if left == 0 || reply["drained"] == true {
            return Ok(reply);
        }
    }
}
