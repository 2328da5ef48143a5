//! What `codeybox plugin check` looks at.

use std::path::Path;

use codeybox_model::{FailureKind, Halt, manifest::Kind};
use codeybox_runtime::{
    Plugin,
    conformance::{self, Finding, agent::Recording},
};

use super::{Check, Checks, Status};
use crate::Engine;

/// Whether a plugin compiles, and fits its world. None of it is run.
pub async fn verify(engine: &Engine, plugin: &Plugin) -> Result<(), String> {
    Ok(engine.runtime.verify(plugin).await?)
}

/// Runs the suite for the plugin's kind. `recorded` holds an agent's recorded output.
pub async fn of_plugin(engine: &Engine, id: &str, recorded: Option<&Path>) -> Vec<Check> {
    let config = engine.config();
    let mut checks = Checks { engine, config: &config, done: Vec::new() };
    let load = async {
        let known = config.plugins.get(id)?;
        config.plugins.absence(id).map_or(Ok(()), Err)?;
        let plugin = known.plugin.as_ref().ok_or("it has no file")?;
        let settings = plugin.manifest().configure(&known.entry.config, "its settings");
        let settings = settings.map_err(|why| format!("{why} Give it with --set KEY=VALUE"))?;
        verify(engine, plugin).await.map(|()| (plugin, settings.to_string()))
    };
    let loaded = load.await;
    checks.finding(id, "loads, and fits its world", loaded.as_ref().map(drop).map_err(Clone::clone));
    match loaded {
        Ok((plugin, settings)) if matches!(plugin.manifest().kind, Kind::Agent(_)) => {
            checks.agent_plugin(plugin, &settings, recorded).await
        }
        Ok(_) => drop(checks.sandbox(id, true).await),
        Err(_) => {}
    }
    checks.done
}

impl Checks<'_> {
    pub(super) fn finding(&mut self, subject: &str, name: &str, finding: Finding) {
        let failed = |why| Halt::failed(FailureKind::Infrastructure, format!("{name}: {why}"));
        self.note(subject, finding.map(|()| name.into()).map_err(failed));
    }

    async fn agent_plugin(&mut self, plugin: &Plugin, settings: &str, recorded: Option<&Path>) {
        let (id, agent) = (&plugin.manifest().id, self.engine.runtime.agent(plugin));
        for (name, finding) in conformance::agent::check(&agent, settings).await {
            self.finding(id, &name, finding);
        }
        let Some(directory) = recorded else {
            let detail = "nothing was replayed; save the CLI's output in recorded/NAME.log, or give --recorded".into();
            return self.done.push(Check { status: Status::Warning, subject: id.clone(), detail });
        };
        let files = match Recording::names_in(directory) {
            Ok(files) if !files.is_empty() => files,
            other => {
                let why = other.map_or_else(|error| error.to_string(), |_| "it has no .log file".into());
                return self.finding(id, &directory.display().to_string(), Err(why));
            }
        };
        for file in files {
            let replay =
                async { conformance::agent::replay(&agent, settings, &Recording::read(&directory.join(&file))?).await };
            self.finding(id, &format!("replays {file}"), replay.await);
        }
    }
}
