//! `codeybox init`

use std::{
    fs,
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use codeybox_model::{
    remote::Remote,
    settings::{DEFAULT_URL, default_agent},
};
use serde_json::{Value, json};

use crate::{detect, sources::CONFIG_NAME, terminal, user_git::UserRepository};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the config, or - for stdout
    #[arg(long, short, visible_alias = "config", value_name = "FILE", default_value = CONFIG_NAME)]
    output: PathBuf,
    /// Take work from this repository's `origin` remote, and push what passes the gates to it
    #[arg(long)]
    push: bool,
}

pub fn execute(Arguments { output, push }: Arguments) -> Result<ExitCode> {
    let repository = UserRepository::here()?;
    let text = config_text(&repository, push)?;
    if output.as_os_str() == "-" {
        terminal::write(&text)?;
        return Ok(ExitCode::SUCCESS);
    }
    let name = output.display().to_string();
    match fs::File::create_new(&output).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{name} exists; move it away, or use --output"),
        written => written.with_context(|| format!("cannot write {name}"))?,
    }
    let quoted = shlex::try_quote(&name)?;
    let flag = if name == CONFIG_NAME { String::new() } else { format!(" --config {quoted}") };
    let pushing = if push {
        "Work that passes the gates is pushed to origin."
    } else {
        "Nothing is pushed until you say so in it."
    };
    terminal::line(&format!(
        "Wrote {name}. {pushing} Next:\n  codeybox doctor{flag}\n  codeybox serve{flag}\n  codeybox queue add \"your task\""
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn config_text(repository: &UserRepository, push: bool) -> Result<String> {
    let folder = repository.root.file_name().unwrap_or_default().to_string_lossy();
    let id: String =
        folder.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(64).collect();
    // Parsing takes any token out of the address.
    let origin = repository.git(&["remote", "get-url", "origin"]).ok().and_then(|url| url.parse::<Remote>().ok());
    let has_token = origin.as_ref().is_some_and(|origin| origin.secrets().next().is_some());
    let origin = origin.map(|mut origin| {
        origin.anchor(&repository.root);
        json!(origin)
    });
    let (url, base, upstream) = match (push, origin) {
        (true, None) => bail!("--push needs a remote named origin; add one with `git remote add origin URL`"),
        (true, Some(origin)) if has_token => {
            terminal::remark(
                "the token in origin's address was left out; give it to the service as CODEYBOX_PUSH_TOKEN",
            );
            (origin, None, r#""Upstream": { "Kind": "git-generic", "TokenEnvVar": "CODEYBOX_PUSH_TOKEN" }"#.to_owned())
        }
        (true, Some(origin)) => (origin, None, r#""Upstream": { "Kind": "git-generic" }"#.to_owned()),
        (false, origin) => {
            let to = origin.unwrap_or_else(|| json!("git@example.com:you/app.git"));
            let branch = repository.git(&["symbolic-ref", "--quiet", "--short", "HEAD"]).ok();
            let upstream = format!(r#"// "Upstream": {{ "Kind": "git-generic", "GenericUrl": {to} }}"#);
            (json!(repository.root.to_string_lossy()), branch, upstream)
        }
    };
    let base = base.filter(|name| name.parse::<codeybox_model::BranchName>().is_ok());
    let base = base.map_or(r#"// "BaseBranch": "main","#.into(), |name| format!(r#""BaseBranch": {},"#, json!(name)));

    let proposal = detect::propose(repository);
    let list = |value: &Value| value.to_string().replace("\",\"", "\", \"");
    let setup = proposal.setup.map_or(
        r#"// "Setup": { "Argv": ["make", "deps"], "KeyFiles": ["deps.lock"] },"#.into(),
        |setup| {
            format!(r#""Setup": {{ "Argv": {}, "KeyFiles": {} }},"#, list(&setup["Argv"]), list(&setup["KeyFiles"]))
        },
    );
    let gate =
        |gate: &Value| format!(r#"{{ "Kind": "shell", "Name": {}, "Argv": {} }},"#, gate["Name"], list(&gate["Argv"]));
    let gates = match &proposal.gates[..] {
        [] => format!("// {}", gate(&detect::shell_gate("tests", vec!["make", "test"]))),
        gates => Vec::from_iter(gates.iter().map(gate)).join("\n            "),
    };
    Ok(format!(
        include_str!("init.jsonc"),
        urls = json!(DEFAULT_URL),
        id = json!(if id.is_empty() { "project" } else { &id }),
        agent = json!(default_agent()),
        url = url,
        base = base,
        setup = setup,
        gates = gates,
        upstream = upstream,
    ))
}
