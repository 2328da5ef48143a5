//! `codeybox backup` and `codeybox restore`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};
use codeybox_engine::backup;

use crate::{
    sources::{ConfigFile, state_directory},
    terminal,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The backup, which is a directory
    directory: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

pub fn back_up(Arguments { directory, config }: Arguments) -> Result<ExitCode> {
    let settings = config.or_here().or_users().settings()?;
    let state = state_directory(&settings)?;
    backup::back_up(&state, &settings, &directory).map_err(|error| anyhow!(error))?;
    let (from, to) = (state.display(), directory.display());
    terminal::line(&format!("Backed up {from} to {to}. The config and its plugins are not in it."))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn restore(Arguments { directory, config }: Arguments) -> Result<ExitCode> {
    let settings = config.or_here().or_users().settings()?;
    let state = state_directory(&settings)?;
    backup::restore(&directory, &state, &settings).await.map_err(|error| anyhow!(error))?;
    terminal::line(&format!(
        "Restored into {}, with the queue paused. Start the service, cancel the items that have landed since the backup, \
         and run `codeybox queue resume`.",
        state.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}
