//! `codeybox plugin list` and `inspect`

use anyhow::{Result, anyhow};
use codeybox_engine::config::{KnownPlugin, PluginState};
use codeybox_model::manifest::Setting;
use codeybox_server::PluginRecord;
use serde_json::{Value, json};

use super::{consent, source};
use crate::{
    client::{Format, each, rows, table, text},
    sources::ConfigFile,
    terminal,
};

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Inspect {
    /// A plugin's id, a file or an HTTPS URL
    plugin: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn list(file: &ConfigFile, List { format }: List) -> Result<()> {
    let plugins = source::known(&file.settings()?)?;
    let records = Value::from_iter(plugins.iter().map(|known| json!(PluginRecord::from(known))));
    let rows = rows(&records).map(|plugin| {
        let origin = if plugin["bundled"] == true { "bundled" } else { text(&plugin["path"]) };
        let [id, version, kind, state] = ["id", "version", "kind", "state"].map(|key| text(&plugin[key]));
        [id, version, kind, state, origin].map(String::from)
    });
    let full = table(["ID", "VERSION", "KIND", "STATE", "FROM"], rows);
    format.print(&records, &each(&records, |plugin| text(&plugin["id"]).into()), &full)?;
    plugins.refusals().for_each(|why| terminal::warn(&why));
    Ok(())
}

pub async fn inspect(file: &ConfigFile, Inspect { plugin: name, json }: Inspect) -> Result<()> {
    let (known, absence) = if source::is_id(&name) {
        let plugins = source::known(&file.settings()?)?;
        (plugins.get(&name).map_err(|error| anyhow!(error))?.clone(), plugins.absence(&name))
    } else {
        let plugin = source::fetch(&name).await?;
        let (id, state) = (plugin.manifest().id.clone(), PluginState::Refused("it is not installed".into()));
        (KnownPlugin { id, state, plugin: Some(plugin), entry: Default::default() }, None)
    };
    if json {
        return Ok(terminal::line(&terminal::json(&json!(PluginRecord::from(&known))))?);
    }
    let Some(plugin) = &known.plugin else { return Err(anyhow!(absence.unwrap_or_default())) };
    let (manifest, pinned) = (plugin.manifest(), known.entry.sha256.is_some().then_some(&known.entry.grants[..]));
    let setting = |(name, Setting { shape, description, required, default }): (&String, &Setting)| {
        let need = if *required {
            ", required".into()
        } else {
            default.as_ref().map(|it| format!(", default {it}")).unwrap_or_default()
        };
        format!("  {name} ({shape}{need}): {description}\n")
    };
    let settings = match manifest.settings.is_empty() {
        true => "It has no settings.\n".into(),
        false => format!("Settings:\n{}", String::from_iter(manifest.settings.iter().map(setting))),
    };
    terminal::write(&[consent::heading(plugin), consent::requests(manifest, pinned), settings].join("\n"))?;
    consent::warnings(manifest)?.iter().chain(&absence).for_each(|warning| terminal::warn(warning));
    Ok(())
}
