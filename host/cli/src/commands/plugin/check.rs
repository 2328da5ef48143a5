//! `codeybox plugin check`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, ensure};
use codeybox_engine::checks;
use codeybox_model::{manifest::Kind, settings::layers};
use codeybox_runtime::Plugin;
use serde_json::Value;

use super::{
    consent::{Terms, put_on_trial},
    source,
};
use crate::{commands::doctor, local::Local, sources::ConfigFile, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .wasm file, or the id of a bundled or installed plugin
    plugin: String,
    /// For an agent, the directory of recorded output [default: recorded, beside the file]
    #[arg(long, value_name = "DIR")]
    recorded: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    terms: Terms,
}

pub async fn execute(
    config: &ConfigFile,
    Arguments { plugin: name, recorded, json, terms }: Arguments,
) -> Result<ExitCode> {
    terminal::start_logging("off");
    let file = (!source::is_id(&name)).then(|| Path::new(&name));
    let (plugin, approval) = match file {
        Some(file) => {
            let plugin = Plugin::from_file(file).map_err(|error| anyhow!(error))?;
            // Here an agent plugin only answers questions: nothing is run for it, and it gets no credential.
            let approval = match plugin.manifest().kind {
                Kind::Agent(_) => terms.without_asking(&plugin)?,
                Kind::Provider(_) => {
                    terms.approve(&plugin, &Default::default(), "Check it, which uses all of that?")?
                }
            };
            (plugin, approval)
        }
        None => {
            let plugins = source::known(&config.settings()?)?;
            let known = plugins.get(&name).map_err(|error| anyhow!(error))?;
            let plugin = known.plugin.clone().with_context(|| plugins.absence(&name).unwrap_or_default())?;
            (plugin.clone(), terms.settings(plugin.manifest())?)
        }
    };
    let is_agent = matches!(plugin.manifest().kind, Kind::Agent(_));
    ensure!(is_agent || recorded.is_none(), "--recorded is for an agent plugin");
    let beside = file.and_then(Path::parent).map(|directory| directory.join("recorded")).filter(|path| path.exists());
    let settings = config.settings_with(|tree| {
        put_on_trial(tree, plugin.manifest(), file, approval);
        *layers::entry(tree, "Projects") = Value::Null;
    })?;
    let local = Local::open(config, settings).await?;
    let found = checks::of_plugin(&local.engine, &plugin.manifest().id, recorded.or(beside).as_deref()).await;
    local.close().await;
    doctor::report(&found, json)
}
