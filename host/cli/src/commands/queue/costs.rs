//! `codeybox queue costs`

use anyhow::Result;
use serde_json::Value;

use super::add::only_project;
use crate::{
    client::{Client, Format, each, rows, segment, stack, table, text},
    commands::agents::route,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// With none, the project's last 30 days
    id: Option<String>,
    /// The project's id [default: the only one]
    #[arg(long, conflicts_with = "id")]
    project: Option<String>,
}

pub async fn execute(client: &Client, Arguments { id, project }: Arguments, format: Format) -> Result<()> {
    let path = match (&id, project) {
        (Some(id), _) => client.item_path(id).await?,
        (None, Some(project)) => format!("/projects/{}", segment(&project)),
        (None, None) => format!("/projects/{}", segment(&only_project(client).await?)),
    };
    let costs = client.json(client.get(&format!("{path}/costs"))).await?;
    let budget = if id.is_none() { client.json(client.get(&format!("{path}/budget"))).await? } else { Value::Null };

    let phases =
        costs["byPhase"].as_object().into_iter().flatten().map(|(phase, sum)| row(format!("phase {phase}"), sum));
    let agent = |sum: &Value| row(format!("agent {} {}", route(sum), text(&sum["modelId"])), sum);
    let agents = rows(&costs["byAgent"]).map(agent);
    let rows = phases.chain(agents).chain([row("total".into(), &costs["totals"])]);
    let unpriced = |model: &Value| match text(model) {
        model if model == codeybox_model::costs::UNREPORTED => "An agent did not report its tokens.".into(),
        model => format!("The model {model} has no price; give it one under Prices."),
    };
    let standing = budget["pct"].as_f64().map(|percent| {
        format!(
            "{percent:.0}% of the monthly budget of ${} is spent ({}).",
            budget["monthlyBudgetUsd"],
            text(&budget["thresholdState"])
        )
    });
    let full = stack([
        table(["", "INPUT", "CACHED", "CACHE WRITE", "OUTPUT", "USD"], rows),
        each(&costs["totals"]["unpricedModels"], unpriced),
        standing.unwrap_or_default(),
    ]);
    format.print(&costs, &dollars(&costs["totals"]), &full)
}

fn row(name: String, sum: &Value) -> [String; 6] {
    let [input, cached, written, output] =
        ["inputTokens", "cachedInputTokens", "cacheWriteTokens", "outputTokens"].map(|key| sum[key].to_string());
    [name, input, cached, written, output, dollars(sum)]
}

fn dollars(sum: &Value) -> String {
    match (sum["estimatedUsd"].as_f64(), sum["pricedUsd"].as_f64()) {
        (Some(usd), _) => format!("{usd:.4}"),
        (None, Some(known)) if known > 0.0 => format!("unknown, over {known:.4}"),
        (None, _) => "unknown".into(),
    }
}
