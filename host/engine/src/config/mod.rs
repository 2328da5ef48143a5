//! Settings joined with what they refer to: plugin files, and credentials in the environment.

mod account;
mod agents;
mod projects;
mod providers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use account::ApiAccess;
pub(crate) use agents::AgentConfig;
use codeybox_model::{
    FailureKind, Halt, ProjectId,
    request::Catalog,
    secrets::{Masker, Secret},
    settings::{Project, Settings, named},
};
use codeybox_runtime::Plugin;
use projects::UpstreamConfig;
pub(crate) use projects::prompts;
use serde_json::{Map, Value};

pub type Environment = BTreeMap<String, String>;

pub struct Config {
    pub settings: Arc<Settings>,
    pub masker: Masker,
    pub(crate) agents: BTreeMap<String, AgentConfig>,
    pub plugins: BTreeMap<String, Plugin>,
    pub(crate) providers: providers::Providers,
    /// The providers that new sandboxes come from.
    pub(crate) providers_in_use: BTreeSet<String>,
    /// The upstreams of the projects that push, with their tokens.
    pub(crate) upstreams: BTreeMap<ProjectId, UpstreamConfig>,
}

impl Config {
    /// `secrets` are the caller's own, to be masked with the rest.
    pub fn new(
        settings: Settings,
        environment: &Environment,
        bundled: &[&'static [u8]],
        mut secrets: Vec<Secret>,
    ) -> Result<Self, String> {
        let plugins = enabled_plugins(&settings, bundled)?;
        let providers = providers::all(&settings, &plugins, environment)?;
        let providers_in_use = providers::in_use(&settings, &providers)?;
        secrets.extend(providers.values().filter_map(|provider| provider.api.as_ref()?.token.clone().ok()));
        let agents = agents::all(&settings, &plugins, environment)?;
        let mut upstreams = BTreeMap::new();
        for (index, project) in settings.projects.iter().enumerate() {
            let checked = projects::require_agents(project, &agents).and_then(|()| prompts(project));
            let upstream = checked
                .and_then(|_| projects::upstream(project, environment))
                .map_err(|error| format!("CodeyBox.Projects[{index}].{error}"))?;
            secrets.extend(
                project.repository_url.secrets().chain(upstream.iter().flat_map(|upstream| upstream.remote.secrets())),
            );
            upstreams.extend(upstream.map(|upstream| (project.id.clone(), upstream)));
        }
        secrets.extend(agents.values().flat_map(|agent| agent.account.secrets()));
        Ok(Self {
            masker: Masker::new(&secrets)?,
            settings: settings.into(),
            agents,
            plugins,
            providers,
            providers_in_use,
            upstreams,
        })
    }

    /// The routes that a project or a class names.
    pub(crate) fn routes_in_use(&self) -> impl Iterator<Item = &str> {
        let settings = &self.settings;
        let of_projects = settings.projects.iter().flat_map(Project::named_agents);
        let of_projects = of_projects.map(|(_, name)| name.clone());
        let members = settings.agent_classes.iter().flat_map(|class| &class.members).map(|member| member.route());
        let named = BTreeSet::from_iter(of_projects.chain(members).map(|route| route.to_ascii_lowercase()));
        self.agents.keys().map(String::as_str).filter(move |route| named.contains(&route.to_ascii_lowercase()))
    }

    /// Those, and the ones that have been set up so that an item could ask for them.
    pub fn routes_on_offer(&self) -> BTreeSet<&str> {
        let set_up = self.agents.values().filter(|agent| agent.account.is_set_up()).map(|agent| agent.name.as_str());
        self.routes_in_use().chain(set_up).collect()
    }

    /// The masker, once it knows what the login files hold now. Their CLIs renew them at any time.
    pub(crate) fn current_masker(&self) -> &Masker {
        let accounts =
            self.agents.values().map(|agent| &agent.account).filter(|account| account.login_file().is_some());
        self.masker.learn(accounts.flat_map(|account| account.secrets()).collect());
        &self.masker
    }

    pub fn catalog(&self) -> Catalog<'_> {
        let agents = self.agents.keys().map(String::as_str).collect();
        Catalog { settings: &self.settings, agents, masker: self.current_masker() }
    }

    pub(crate) fn project(&self, id: &ProjectId) -> Result<&Project, Halt> {
        self.settings.project(id).ok_or_else(|| no_longer_configured("project", id.as_str()))
    }

    pub(crate) fn agent(&self, name: &str) -> Result<&AgentConfig, Halt> {
        named(&self.agents, name).map(|(_, agent)| agent).ok_or_else(|| no_longer_configured("agent", name))
    }
}

pub(crate) fn no_longer_configured(what: &str, name: &str) -> Halt {
    Halt::failed(FailureKind::Configuration, format!("{what} {name} is no longer configured; put it back, then retry"))
}

fn no_such<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> String {
    format!("there is no {what} '{name}'; use one of {}", known.map(String::as_str).collect::<Vec<_>>().join(", "))
}

/// Trimmed, because keys are often pasted, or read from files, with a line ending.
fn secret(environment: &Environment, variable: &str) -> Option<Secret> {
    environment.get(variable).map(|value| value.trim()).filter(|value| !value.is_empty()).map(Secret::new)
}

fn enabled_plugins(settings: &Settings, bundled: &[&'static [u8]]) -> Result<BTreeMap<String, Plugin>, String> {
    let mut plugins = BTreeMap::new();
    for bytes in bundled {
        let plugin = Plugin::from_bytes((*bytes).into())?;
        plugins.insert(plugin.manifest().id.clone(), plugin);
    }
    for (name, entry) in &settings.plugins {
        let at = format!("CodeyBox.Plugins.{name}");
        if let Some(path) = entry.path.as_ref().filter(|_| entry.enabled) {
            let plugin = Plugin::from_file(path).map_err(|error| format!("{at}.Path: {error}"))?;
            let id = plugin.manifest().id.clone();
            if !id.eq_ignore_ascii_case(name) {
                return Err(format!("{at}.Path: that file is the plugin '{id}'; name the entry after it"));
            }
            plugins.insert(id, plugin);
        } else if entry.path.is_none() && named(&plugins, name).is_none() {
            return Err(format!("{at}: {}, or give a Path", no_such("bundled plugin", name, plugins.keys())));
        }
    }
    plugins.retain(|id, _| named(&settings.plugins, id).is_none_or(|(_, entry)| entry.enabled));
    Ok(plugins)
}

fn plugin_config(settings: &Settings, id: &str) -> Map<String, Value> {
    named(&settings.plugins, id).map(|(_, entry)| entry.config.clone()).unwrap_or_default()
}
