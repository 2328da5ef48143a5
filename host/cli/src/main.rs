//! The `codeybox` program: the service, its client, and the commands that need neither.

mod api_key;
mod client;
mod commands;
mod config_editor;
mod detect;
mod local;
mod sources;
mod terminal;
mod user_git;
mod watcher;

use std::{process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};
use codeybox_runtime::native;
use commands::{agents, config, demo, doctor, init, plugin, prompts, queue, quota, run, serve, workers};

/// Runs coding agents in sandboxes, audits their work and lands it.
#[derive(Parser)]
#[command(name = "codeybox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one task on this repository, with no config and no service
    Run(run::Arguments),
    /// Watch a scripted agent take a sample task through work, a failed gate, rework and merge
    Demo,
    /// Write a commented config for this repository
    Init(init::Arguments),
    /// Check this machine and the config, and say how to fix what is wrong
    Doctor(doctor::Arguments),
    /// Run the service
    Serve(serve::Arguments),
    /// Add, follow and manage the service's work items
    Queue(queue::Arguments),
    /// Pause and resume agents
    Agents(agents::Arguments),
    /// Show which agents can run, and which are paused, out of quota or out of service
    Quota(quota::Arguments),
    /// Show the service's workers and sandboxes
    Workers(workers::Arguments),
    /// Check the config, or show the values in force
    Config(config::Arguments),
    /// Write the planner's and the reviewers' prompts as files to edit
    Prompts(prompts::Arguments),
    /// Install and manage plugins, or write one
    Plugin(plugin::Arguments),
    #[command(name = native::COMMAND, hide = true)]
    NativeCall { library: std::path::PathBuf, sha256: String },
}

async fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(arguments) => run::execute(arguments).await,
        Command::Demo => demo::execute().await,
        Command::Init(arguments) => init::execute(arguments),
        Command::Doctor(arguments) => doctor::execute(arguments).await,
        Command::Serve(arguments) => serve::execute(arguments).await,
        Command::Queue(arguments) => queue::execute(arguments).await,
        Command::Agents(arguments) => agents::execute(arguments).await,
        Command::Quota(arguments) => quota::execute(arguments).await,
        Command::Workers(arguments) => workers::execute(arguments).await,
        Command::Config(arguments) => config::execute(arguments),
        Command::Prompts(arguments) => prompts::execute(arguments),
        Command::Plugin(arguments) => plugin::execute(arguments).await,
        Command::NativeCall { library, sha256 } => Ok(native::serve(&library, &sha256).map(|()| ExitCode::SUCCESS)?),
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(execute(command));
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_timeout(Duration::from_millis(500));
        result
    });
    result.unwrap_or_else(|error| terminal::report(&error))
}
