//! `codeybox demo`: the real pipeline, sandbox and git, with a script in place of the agent.

mod serve;

use std::{fs, path::Path, process::ExitCode};

use anyhow::{Result, bail};
use codeybox_model::{State, request::NewItem, settings::layers};
use serde_json::json;

use crate::{
    detect::shell_gate,
    local::{Local, only_project},
    sources::ConfigFile,
    terminal,
    user_git::git,
};

const TASK: &str = "Make greet.sh take a name: `greet.sh Ada` should print `Hello, Ada!`";
const FILES: [(&str, &str); 2] = [("greet.sh", "echo \"Hello, world!\"\n"), ("test.sh", include_str!("test.sh"))];

#[derive(clap::Args)]
pub struct Arguments {
    /// Run the service with a moving queue instead, and print the address of its dashboard
    #[arg(long)]
    serve: bool,
    /// Where it listens [default: a free port of 127.0.0.1]
    #[arg(long, requires = "serve", default_value = "http://127.0.0.1:0", hide_default_value = true)]
    url: String,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode> {
    terminal::start_logging("off");
    let directory = tempfile::tempdir()?;
    if arguments.serve {
        return serve::execute(directory.path(), &arguments.url).await;
    }
    let upstream = sample_repository(directory.path(), &FILES)?;
    let project = json!({
        "Id": "demo",
        "RepositoryUrl": upstream,
        "Agent": "scripted",
        "Audit": { "Custom": [shell_gate("tests", vec!["sh", "test.sh"])] },
        "Upstream": { "Kind": "git-generic" },
    });
    let file = ConfigFile::default();
    let settings = file.settings_with(|tree| {
        only_project(tree, project, |_| false);
        let agent = json!({ "Plugin": "command", "Config": { "Argv": ["sh", "-c", include_str!("agent.sh")] } });
        *layers::entry(tree, "Agents") = json!({ "scripted": agent });
    })?;
    terminal::line(&format!(
        "The agent in this demo is scripted: no model is called and no key is needed.\n\
         The sandbox ({}), the gate, the merge and the push are real.\n\nTask: {TASK}\n",
        settings.sandbox_provider
    ))?;

    let local = Local::open(&file, settings).await?;
    let request =
        NewItem { project_id: "demo".into(), title: "Greet by name".into(), prompt: TASK.into(), ..NewItem::default() };
    let item = local.run(request).await;
    local.close().await;
    let item = item?;
    if item.state != State::Done {
        bail!("{}", item.failure.map(|failure| failure.message).unwrap_or_default());
    }
    let history = git(Path::new(&upstream), &["log", "--graph", "--format=%h %s", "--no-color", "main"])?;
    let change = git(Path::new(&upstream), &["diff-tree", "--patch", "main^", "main"])?;
    terminal::line(&format!("\nThe upstream now has:\n{history}\n\n{change}\n"))?;
    terminal::line("To see the dashboard: codeybox demo --serve")?;
    terminal::line("Next, in a repository of your own: codeybox run \"your task\" --check \"your test command\"")?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the path of a bare repository with one commit.
fn sample_repository(directory: &Path, files: &[(&str, &str)]) -> Result<String> {
    fs::create_dir_all(directory)?;
    let clone = directory.join("sample");
    git(directory, &["init", "--quiet", "--initial-branch=main", "--object-format=sha1", "--template=", "sample"])?;
    for (name, content) in files {
        fs::write(clone.join(name), content)?;
        git(&clone, &["update-index", "--add", name])?;
    }
    // Plumbing, so that the user's hooks and signing play no part.
    let tree = git(&clone, &["write-tree"])?;
    let identity = ["-c", "user.name=CodeyBox", "-c", "user.email=codeybox@local"];
    let commit =
        git(&clone, &[&identity[..], &["commit-tree", "--no-gpg-sign", "-m", "Start the project", &tree]].concat())?;
    git(&clone, &["update-ref", "refs/heads/main", &commit])?;
    git(directory, &["clone", "--quiet", "--bare", "--template=", "sample", "upstream.git"])?;
    Ok(directory.join("upstream.git").display().to_string())
}
