//! The `codeybox queue` commands for an item that needs a person: its plan, its findings and its questions.

use std::process::ExitCode;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, Format, each, rows, stack, text},
    terminal,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print an item's plan
    Plan { id: String },
    /// Show what the auditors found in the last round
    Findings {
        id: String,
        /// Show every round
        #[arg(long)]
        all: bool,
    },
    /// List what an item's agent has asked
    Questions { id: String },
    /// Answer a question. The item goes on once none is open
    Answer {
        id: String,
        question: String,
        #[arg(allow_hyphen_values = true)]
        answer: String,
    },
    /// Close a question without an answer
    DismissQuestion {
        id: String,
        question: String,
        #[arg(long)]
        reason: Option<String>,
    },
}

pub async fn execute(client: &Client, command: Command, format: Format) -> Result<ExitCode> {
    let get =
        async |id: &str, part: &str| client.json(client.get(&format!("{}{part}", client.item_path(id).await?))).await;
    let close = async |id: &str, action: &str, body: Value| {
        let reply = client.call(Method::POST, &format!("{}/{action}", client.item_path(id).await?), body).await?;
        let full = match reply["questionState"].as_str() {
            Some(state) => format!("Nothing was changed: the question is {state} already"),
            None => format!("The question is {}", text(&reply["status"])),
        };
        format.print(&reply, text(&reply["status"]), &full)
    };
    let show = |reply: &Value, quiet: &str, full: &str, if_none: &str| {
        if full.is_empty() {
            terminal::remark(if_none);
        }
        format.print(reply, quiet, full)
    };
    match command {
        Command::Plan { id } => {
            let plan = &get(&id, "").await?["planArtifact"];
            show(plan, text(plan), text(plan), "the item has no plan")?;
        }
        Command::Findings { id, all } => {
            let mut reports = get(&id, "/audit-reports").await?;
            reports.as_array_mut().filter(|_| !all).map(|list| list.drain(..list.len().saturating_sub(1)).count());
            show(
                &reports,
                &each(&reports, |round| verdict(round).into()),
                &each(&reports, report),
                "the item has not been audited",
            )?;
        }
        Command::Questions { id } => {
            let questions = get(&id, "/questions").await?;
            let ids = each(&questions, |question| text(&question["questionId"]).into());
            show(&questions, &ids, &each(&questions, question), "the agent has asked nothing")?;
        }
        Command::Answer { id, question, answer } => {
            close(&id, "answer", json!({ "questionId": question, "answer": answer })).await?
        }
        Command::DismissQuestion { id, question, reason } => {
            close(&id, "dismiss-question", json!({ "questionId": question, "reason": reason })).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn indented(text: &str, by: usize) -> String {
    Vec::from_iter(text.trim_end().lines().map(|line| format!("{:by$}{line}", ""))).join("\n")
}

fn verdict(report: &Value) -> &'static str {
    if report["passed"] == true { "passed" } else { "failed" }
}

fn report(report: &Value) -> String {
    let auditor = |run: &Value| {
        let findings = rows(&report["findings"]).filter(|f| f["auditor"] == run["name"]);
        let outcome = text(&run["outcome"]).replace("noVerdict", "no verdict");
        stack([format!("  {}: {outcome}", text(&run["name"]))].into_iter().chain(findings.map(finding)))
    };
    let heading = format!("Round {} on the {}: {}", report["iteration"], text(&report["stage"]), verdict(report));
    stack([heading, each(&report["auditors"], auditor)])
}

fn finding(finding: &Value) -> String {
    let location = finding["location"].as_str().map(|at| format!(" ({at})")).unwrap_or_default();
    let on_base = if finding["failsOnBase"] == true { ", as it does on the base" } else { "" };
    let heading = format!("    {}: {}{location}{on_base}", text(&finding["severity"]), text(&finding["title"]));
    stack([heading, indented(text(&finding["description"]), 6)])
}

fn question(question: &Value) -> String {
    let reply = question["answerText"].as_str().or(question["dismissReason"].as_str());
    stack([
        format!("{} ({})", text(&question["questionId"]), text(&question["state"])),
        indented(text(&question["questionText"]), 2),
        indented(&reply.map(|reply| format!("→ {reply}")).unwrap_or_default(), 2),
    ])
}
