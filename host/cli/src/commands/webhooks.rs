//! `codeybox webhooks`

use std::process::ExitCode;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Connection, Format, each, one_line, rows, segment, table, text, time};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List an endpoint's failed deliveries, newest first
    Failed {
        /// The endpoint's name
        endpoint: String,
        /// How many, up to 1000
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Send an endpoint's failed deliveries again, each with the id that it had
    Resend {
        /// The endpoint's name
        endpoint: String,
        /// Only this one [default: all]
        delivery: Option<String>,
    },
}

pub async fn execute(Arguments { command, connection, format }: Arguments) -> Result<ExitCode> {
    let client = connection.open()?;
    match command {
        None => {
            let endpoints = client.json(client.get("/endpoints")).await?;
            let row = |it: &Value| {
                [
                    text(&it["name"]).into(),
                    text(&it["origin"]).into(),
                    it["backlog"].to_string(),
                    it["failed"].to_string(),
                ]
            };
            let full = table(["NAME", "TO", "BACKLOG", "FAILED"], rows(&endpoints).map(row));
            format.print(&endpoints, &each(&endpoints, |it| text(&it["name"]).into()), &full)?;
        }
        Some(Command::Failed { endpoint, limit }) => {
            let failed =
                client.json(client.get(&format!("/endpoints/{}/failures?limit={limit}", segment(&endpoint)))).await?;
            let row = |it: &Value| {
                [
                    text(&it["deliveryId"]).into(),
                    time(&it["failedAt"]),
                    text(&it["eventType"]).into(),
                    one_line(text(&it["error"]), 100),
                ]
            };
            let full = table(["DELIVERY", "FAILED", "EVENT", "ERROR"], rows(&failed).map(row));
            format.print(&failed, &each(&failed, |it| text(&it["deliveryId"]).into()), &full)?;
        }
        Some(Command::Resend { endpoint, delivery }) => {
            let path = format!("/endpoints/{}/resend", segment(&endpoint));
            let reply = client.call(Method::POST, &path, json!({ "deliveryId": delivery })).await?;
            format.print(
                &reply,
                &reply["deliveries"].to_string(),
                &format!("Sending {} again", reply["deliveries"]),
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
