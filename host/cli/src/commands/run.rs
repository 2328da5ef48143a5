//! `codeybox run`: one task, from HEAD to a new branch.
//!
//! The new branch is made first and serves as the base, which pins the starting point while the user works on.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow, bail, ensure};
use codeybox_model::{
    ItemId, State, WorkItem,
    manifest::{Kind, Manifest},
    network::HostRule,
    request::NewItem,
    settings::layers,
};
use codeybox_runtime::Plugin;
use serde_json::{Value, json};

use super::{
    plugin::consent::{Terms, put_on_trial},
    read_prompt, title_of,
};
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
    /// The agent to use [default: claude]
    #[arg(long, value_name = "KIND")]
    agent: Option<String>,
    /// Use this shell command as the agent. It gets the task on stdin
    #[arg(long, value_name = "CMD", conflicts_with = "agent")]
    agent_command: Option<String>,
    /// Try this plugin file, with nothing installed: an agent does the task, and a provider makes its sandboxes
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
    /// A shell command that must pass; the agent gets its output and tries again. May be repeated
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Let the agent, the checks and the installing of dependencies reach this host. May be repeated
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<HostRule>,
    /// Do not install dependencies, whatever lockfiles there are
    #[arg(long)]
    no_setup: bool,
    #[command(flatten)]
    config: ConfigFile,
}

impl Arguments {
    fn chosen_agent(&self, tried: Option<&Plugin>) -> Result<Option<String>> {
        let named = self.agent_command.as_ref().map(|_| "command".into()).or(self.agent.clone());
        match tried.map(Plugin::manifest) {
            Some(Manifest { id, kind: Kind::Agent(_), .. }) => {
                ensure!(named.is_none(), "--plugin is an agent, so leave out --agent and --agent-command");
                Ok(Some(id.clone()))
            }
            _ => Ok(named),
        }
    }
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode> {
    terminal::start_logging("off");
    let task = match &arguments.prompt_file {
        Some(path) => read_prompt(path)?,
        None => arguments.task.clone().unwrap_or_default(),
    };
    let (repository, title) = (UserRepository::here()?, title_of(&task));
    arguments.check.iter().try_for_each(|command| require_program(command))?;
    let branch = branch_name(&repository, &title);
    let tried = arguments.plugin.as_deref().map(Plugin::from_file).transpose().map_err(|error| anyhow!(error))?;
    ensure!(tried.is_some() || arguments.terms.is_empty(), "--yes, --set and --native go with --plugin");
    let agent = arguments.chosen_agent(tried.as_ref())?;
    let local = open(&arguments, &repository, &branch, tried.as_ref()).await?;

    let head = repository.head();
    if !repository.git(&["--no-optional-locks", "status", "--porcelain"])?.is_empty() {
        terminal::remark("starting from HEAD; your uncommitted edits are left out, and stay as they are");
    }
    if let Some(head) = &head {
        repository.git(&["branch", "--no-track", &branch, head])?;
    }
    let ran = local.run(NewItem { project_id: PROJECT.into(), agent, title, prompt: task, ..NewItem::default() }).await;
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
            bail!(
                "{error}\nThe work is safe. Get it with: git fetch {} {}:rescued",
                shlex::try_quote(&source)?,
                edits.tip
            );
        }
    }
    match item.sandbox() {
        Some(kept) => terminal::remark(&format!(
            "the agent's last edits are only in the {} sandbox {}; the run's state is in {}",
            kept.provider,
            kept.name,
            local.keep().display()
        )),
        None => local.close().await,
    }
    conclude(&item, edits.map(|_| branch.as_str()))
}

async fn open(
    arguments: &Arguments,
    repository: &UserRepository,
    branch: &str,
    tried: Option<&Plugin>,
) -> Result<Local> {
    let approve = |plugin: &Plugin| match plugin.manifest().grants().is_empty() {
        true => arguments.terms.without_asking(plugin),
        false => arguments.terms.approve(plugin, &Default::default(), "Run the task with it?"),
    };
    let trial = tried.zip(tried.map(approve).transpose()?);
    let gates = arguments.check.iter().zip(1..).map(|(command, number)| {
        let name = if arguments.check.len() == 1 { "check".into() } else { format!("check {number}") };
        detect::shell_gate(&name, vec!["sh", "-c", command])
    });
    let identity = |key| repository.git(&["config", "--get", key]).ok();
    let (name, email) = identity("user.name").zip(identity("user.email")).unzip();

    let [listed, also_public] =
        ["run", "run-setup"].map(|profile| (!arguments.allow_host.is_empty()).then_some(profile));
    let project = json!({
        "Id": PROJECT,
        "RepositoryUrl": repository.root.to_string_lossy(),
        "BaseBranch": branch,
        "Agent": arguments.chosen_agent(tried)?,
        "AllowAgentQuestions": false,
        "GitAuthorName": name,
        "GitAuthorEmail": email,
        "Setup": detect::propose(repository).setup.filter(|_| !arguments.no_setup),
        "Audit": { "Custom": (!arguments.check.is_empty()).then(|| Value::from_iter(gates)) },
        "NetworkProfiles": { "Work": listed, "AuditTool": listed, "SetupRerun": listed, "Setup": also_public },
    });
    let file = arguments.config.clone().or_users();
    let settings = file.settings_with(|tree| {
        only_project(tree, project, |key| key != "upstream" && !(key == "setup" && arguments.no_setup));
        let (mut hosts, profiles) = (
            Vec::from_iter(arguments.allow_host.iter().map(HostRule::to_string)),
            layers::entry(tree, "SandboxNetworkProfiles"),
        );
        layers::fill(profiles, &json!({ "run": { "Allow": hosts } }));
        hosts.push("*".into());
        layers::fill(profiles, &json!({ "run-setup": { "Allow": hosts } }));
        if let Some((plugin, approval)) = trial {
            put_on_trial(tree, plugin.manifest(), arguments.plugin.as_deref(), approval);
        }
        if let Some(command) = &arguments.agent_command {
            *layers::entry(tree, "Agents") = json!({ "command": { "Config": { "Argv": ["sh", "-c", command] } } });
        }
    })?;
    // The project is ours, so the user knows its agent only by the flag.
    Local::open(&file, settings).await.map_err(|error| match format!("{error:#}").split_once("Projects[0].Agent: ") {
        Some((_, cause)) => anyhow!("--agent: {cause}; or give --agent-command"),
        None => error,
    })
}

/// Inside `sh -c` a missing program looks like a check that failed, and would be sent to the agent.
fn require_program(command: &str) -> Result<()> {
    let first = command.split_whitespace().next().unwrap_or_default();
    if first.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte)) {
        let found = std::process::Command::new("sh").args(["-c", "command -v \"$1\"", "sh", first]).output()?;
        ensure!(found.status.success(), "--check: {first:?} is not on PATH; install it, or give its path");
    }
    Ok(())
}

fn branch_name(repository: &UserRepository, title: &str) -> String {
    // Git cannot hold `codeybox/…` beside a branch that is called just that.
    let separator = if repository.git(&["show-ref", "--verify", "refs/heads/codeybox"]).is_ok() { '-' } else { '/' };
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(5);
    let slug: String = words.map(|word| format!("{}-", word.to_ascii_lowercase())).collect();
    format!("codeybox{separator}{slug}{}", &ItemId::random().short()[..6])
}

fn conclude(item: &WorkItem, branch: Option<&str>) -> Result<ExitCode> {
    for refused in &item.refused_hosts {
        terminal::remark(&format!("the sandbox was refused {0}; to allow that, add --allow-host {0}", refused.host));
    }
    match (item.state, branch) {
        (State::Done, Some(branch)) => {
            terminal::labelled(terminal::GOOD, "Done.", &format!(" The result is on branch {branch}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        (State::NoActionRequired, _) => {
            let reason = item.failure.as_ref().map_or("", |failure| &failure.message);
            terminal::labelled(terminal::GOOD, "Done.", &format!(" The agent found {reason}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        (_, Some(branch)) => {
            terminal::labelled(terminal::NOTE, "Unfinished.", &format!(" The work so far is on branch {branch}"))?
        }
        (_, None) => {
            terminal::labelled(terminal::NOTE, "Unfinished.", " No edits were captured, so no branch was made")?
        }
    }
    match &item.failure {
        Some(failure) if item.state != State::Cancelled => {
            bail!("{}", failure.message.lines().next().unwrap_or_default())
        }
        _ => Ok(ExitCode::from(INTERRUPTED)),
    }
}
