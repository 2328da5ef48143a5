//! `codeybox queue add`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use codeybox_model::{BranchName, request::NewItem, settings::lenient};
use reqwest::Method;

use super::follow;
use crate::{
    client::{Client, Format, rows, text},
    commands::{read_prompt, title_of},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("text").required(true))]
pub struct Arguments {
    /// What the agent should do
    #[arg(group = "text")]
    task: Option<String>,
    /// The same, as an option
    #[arg(long, group = "text", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the task from a file, or - for stdin
    #[arg(long, group = "text", value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// The project's id [default: the only one]
    #[arg(long)]
    project: Option<String>,
    /// The commit's subject [default: the task's first line]
    #[arg(long)]
    title: Option<String>,
    /// The agent [default: the project's]
    #[arg(long)]
    agent: Option<String>,
    /// Use whichever member of this entry of AgentClasses is available [default: the project's]
    #[arg(long, value_name = "CLASS", conflicts_with = "agent")]
    agent_class: Option<String>,
    /// Use only members of the class with this QualityScore or more
    #[arg(long, value_name = "N")]
    min_model_score: Option<i64>,
    /// The branch to merge into [default: the project's]
    #[arg(long, value_name = "BRANCH")]
    base_branch: Option<BranchName>,
    /// The branch to keep the work on [default: codeybox/ID]
    #[arg(long, value_name = "BRANCH")]
    work_branch: Option<BranchName>,
    /// Whether to push, in a project that has an upstream [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    push_upstream: Option<bool>,
    /// From -1000 to 1000; higher goes first [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Start only once this item is done. May be repeated
    #[arg(long, value_name = "ID")]
    depends_on: Vec<String>,
    /// Your own name for the item, unique in its project
    #[arg(long, value_name = "NAME")]
    external_id: Option<String>,
    /// Run it alone in its project
    #[arg(long)]
    refactor: bool,
    /// Run it only on an agent or in a sandbox that has this capability. May be repeated
    #[arg(long, value_name = "TAG")]
    capability: Vec<String>,
    /// Use this entry of the project's Audit.Profiles
    #[arg(long, value_name = "NAME")]
    auditor_profile: Option<String>,
    /// Whether the agent first writes a plan, which is reviewed [default: the project's]
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    plan: Option<String>,
    /// surgical, moderate or refactor [default: the project's]
    #[arg(long, value_name = "SCOPE")]
    change_scope: Option<String>,
    /// For one turn of the agent [default: the project's]
    #[arg(long, value_name = "N")]
    work_timeout_minutes: Option<i64>,
    /// For merging [default: 60]
    #[arg(long, value_name = "N")]
    merge_timeout_minutes: Option<i64>,
    /// The most rounds of audit [default: the project's]
    #[arg(long, value_name = "N")]
    audit_max_iterations: Option<u32>,
    /// Follow the item until it ends, as `queue watch` does
    #[arg(long)]
    watch: bool,
}

pub async fn execute(client: &Client, arguments: Arguments, format: Format) -> Result<ExitCode> {
    let prompt = match &arguments.prompt_file {
        Some(path) => read_prompt(path)?,
        None => arguments.task.or(arguments.prompt).unwrap_or_default(),
    };
    let project_id = match arguments.project {
        Some(project) => project,
        None => only_project(client).await?,
    };
    let knobs = serde_json::json!({ "plan": arguments.plan, "changeScope": arguments.change_scope });
    let request = NewItem {
        project_id,
        title: arguments.title.unwrap_or_else(|| title_of(&prompt)),
        prompt,
        agent: arguments.agent,
        agent_class_id: arguments.agent_class,
        min_model_score: arguments.min_model_score,
        base_branch: arguments.base_branch,
        work_branch: arguments.work_branch,
        push_upstream: arguments.push_upstream,
        priority: arguments.priority,
        depends_on: client.expand_ids(arguments.depends_on).await?,
        external_id: arguments.external_id,
        is_refactor: arguments.refactor,
        work_timeout_minutes: arguments.work_timeout_minutes,
        merge_timeout_minutes: arguments.merge_timeout_minutes,
        audit_max_iterations: arguments.audit_max_iterations,
        required_capabilities: arguments.capability,
        auditor_profile: arguments.auditor_profile,
        knobs: lenient::read(&knobs, "knobs").map_err(anyhow::Error::msg)?,
        ..NewItem::default()
    };
    let item = client.json(client.request(Method::POST, "/workitems").json(&request)).await?;
    let id = text(&item["id"]);
    format.print(&item, id, &format!("Queued {id}"))?;
    if arguments.watch {
        follow::watch(client, &format!("/workitems/{id}"), format).await
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn only_project(client: &Client) -> Result<String> {
    let projects = client.json(client.get("/projects")).await?;
    match &Vec::from_iter(rows(&projects).map(|project| text(&project["id"])))[..] {
        [only] => Ok((*only).into()),
        [] => bail!("the service has no project; add one to its config (`codeybox init` writes one)"),
        several => bail!("choose a project with --project: {}", several.join(", ")),
    }
}
