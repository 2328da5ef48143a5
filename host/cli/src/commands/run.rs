//! `codeybox run`: one task, from HEAD to a new branch.
//!
//! The new branch is made first and serves as the base, which pins the starting point while the user works on.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use codeybox_model::{
    ItemId, State, WorkItem,
    request::NewItem,
    settings::{default_agent, layers},
};
use serde_json::{Value, json};

use super::{read_prompt, title_of};
use crate::{
    detect,
    local::{Local, only_project},
    sources::ConfigFile,
    terminal,
    user_git::UserRepository,
};

const PROJECT: &str = "run";
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    /// What the agent should do
    #[arg(required_unless_present = "prompt_file", conflicts_with = "prompt_file")]
    task: Option<String>,
    /// Read the task from a file, or - for stdin
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// The agent to use
    #[arg(long, value_name = "KIND", default_value_t = default_agent())]
    agent: String,
    /// Use this shell command as the agent. It gets the task on stdin
    #[arg(long, value_name = "CMD", conflicts_with = "agent")]
    agent_command: Option<String>,
    /// A shell command that must pass; the agent gets its output and tries again. May be repeated
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Do not install dependencies, whatever lockfiles there are
    #[arg(long)]
    no_setup: bool,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode> {
    terminal::start_logging("off");
    let task = match &arguments.prompt_file {
        Some(path) => read_prompt(path)?,
        None => arguments.task.clone().unwrap_or_default(),
    };
    let (repository, title) = (UserRepository::here()?, title_of(&task));
    let branch = branch_name(&title);
    let local = open(&arguments, &repository, &branch).await?;

    let head = repository.head();
    if !repository.git(&["--no-optional-locks", "status", "--porcelain"])?.is_empty() {
        terminal::remark("starting from HEAD; your uncommitted edits are left out, and stay as they are");
    }
    if let Some(head) = &head {
        repository.git(&["branch", "--no-track", &branch, head])?;
    }
    let ran = local.run(NewItem { project_id: PROJECT.into(), title, prompt: task, ..NewItem::default() }).await;
    let edits = ran.as_ref().ok().and_then(WorkItem::newest_edits);
    if let (None, Some(head)) = (&edits, &head) {
        repository.git(&["update-ref", "-d", &format!("refs/heads/{branch}"), head])?;
    }
    let item = ran?;
    if let Some(edits) = &edits {
        let source = local.engine.repository_path(&item.project_id).display().to_string();
        let refspec = format!("{}:refs/heads/{branch}", edits.tip);
        let flags = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc"];
        if let Err(error) =
            repository.git(&[&["-c", "protocol.version=2", "fetch"], &flags[..], &[&source, &refspec]].concat())
        {
            local.keep();
            bail!("{error}\nThe work is safe. Get it with: git fetch {} {}", shlex::try_quote(&source)?, edits.tip);
        }
    }
    match item.sandbox() {
        Some(_) => {
            terminal::remark(&format!("the agent's last edits are only in {}/sandboxes", local.keep().display()))
        }
        None => local.close().await,
    }
    conclude(&item, edits.map(|_| branch.as_str()))
}

async fn open(arguments: &Arguments, repository: &UserRepository, branch: &str) -> Result<Local> {
    let gates = arguments.check.iter().zip(1..).map(|(command, number)| {
        let name = if arguments.check.len() == 1 { "check".into() } else { format!("check {number}") };
        detect::shell_gate(&name, vec!["sh", "-c", command])
    });
    let identity = |key| repository.git(&["config", "--get", key]).ok();
    let (name, email) = identity("user.name").zip(identity("user.email")).unzip();
    let agent = if arguments.agent_command.is_some() { "command" } else { &arguments.agent };
    let project = json!({
        "Id": PROJECT,
        "RepositoryUrl": repository.root.to_string_lossy(),
        "BaseBranch": branch,
        "Agent": agent,
        "GitAuthorName": name,
        "GitAuthorEmail": email,
        "Setup": detect::propose(repository).setup.filter(|_| !arguments.no_setup),
        "Audit": { "Custom": Value::from_iter(gates) },
    });
    let file = arguments.config.clone().or_users();
    let settings = file.settings_with(|tree| {
        only_project(tree, project);
        if let Some(command) = &arguments.agent_command {
            *layers::entry(tree, "Agents") = json!({ agent: { "Config": { "Argv": ["sh", "-c", command] } } });
        }
    })?;
    // The project is ours, so the user knows its agent only by the flag.
    Local::open(&file, settings).await.map_err(|error| match format!("{error:#}").split_once("Projects[0].Agent: ") {
        Some((_, cause)) => anyhow::anyhow!("--agent: {cause}; or give --agent-command"),
        None => error,
    })
}

fn branch_name(title: &str) -> String {
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(5);
    let slug: String = words.map(|word| format!("{}-", word.to_ascii_lowercase())).collect();
    format!("codeybox/{slug}{}", &ItemId::random().short()[..6])
}

fn conclude(item: &WorkItem, branch: Option<&str>) -> Result<ExitCode> {
    match (item.state, branch) {
        (State::Done, Some(branch)) => {
            terminal::labelled(terminal::GOOD, "Done.", &format!(" The result is on branch {branch}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        (_, Some(branch)) => {
            terminal::labelled(terminal::NOTE, "Unfinished.", &format!(" The work so far is on branch {branch}"))?
        }
        (_, None) => terminal::labelled(terminal::NOTE, "Unfinished.", " There are no edits, so no branch was made")?,
    }
    match &item.failure {
        Some(failure) if item.state != State::Cancelled => bail!("{}", failure.message),
        _ => Ok(ExitCode::from(INTERRUPTED)),
    }
}
