//! `codeybox webhooks`

use std::process::ExitCode;

use anyhow::{Result, bail};
use codeybox_model::DeliveryId;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, Connection, Format, each, one_line, rows, segment, table, text, time};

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
        /// Only this one: its id, or the start of that [default: all]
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
            let path = format!("/endpoints/{}", segment(&endpoint));
            let delivery = match delivery {
                Some(start) if start.parse::<DeliveryId>().is_err() => Some(whole_id(&client, &path, &start).await?),
                whole => whole,
            };
            let reply = client.call(Method::POST, &format!("{path}/resend"), json!({ "deliveryId": delivery })).await?;
            format.print(
                &reply,
                &reply["deliveries"].to_string(),
                &format!("Sending {} again", reply["deliveries"]),
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn whole_id(client: &Client, endpoint_path: &str, start: &str) -> Result<String> {
    let (failed, start) =
        (client.json(client.get(&format!("{endpoint_path}/failures?limit=1000"))).await?, start.to_lowercase());
    match Vec::from_iter(rows(&failed).map(|it| text(&it["deliveryId"])).filter(|id| id.starts_with(&start)))[..] {
        [id] => Ok(id.into()),
        [] => bail!("no recent failed delivery starts with {start}; give a whole id from `codeybox webhooks failed`"),
        _ => bail!("several failed deliveries start with {start}; give more digits"),
    }
}
