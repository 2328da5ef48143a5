//! The agents that the settings name, each joined with its plugin and its account.

use std::collections::BTreeMap;

use codeybox_model::{
    manifest::{AgentNeeds, Kind},
    settings::{AgentEntry, Settings, layers, named},
};
use codeybox_runtime::Plugin;
use serde_json::Value;

use super::{Environment, account::Account, no_such, plugin_config};

#[derive(Clone)]
pub struct AgentConfig {
    /// Its route key.
    pub name: String,
    pub plugin: Plugin,
    pub needs: AgentNeeds,
    pub settings: String,
    pub model: Option<String>,
    pub account: Account,
}

/// The agents that have an entry, every agent plugin that needs none, and their instances.
pub fn all(
    settings: &Settings,
    plugins: &BTreeMap<String, Plugin>,
    environment: &Environment,
) -> Result<BTreeMap<String, AgentConfig>, String> {
    let kinds = BTreeMap::from_iter(plugins.iter().filter_map(|(id, plugin)| match &plugin.manifest().kind {
        Kind::Agent(needs) => Some((id.clone(), (plugin, needs))),
        Kind::Provider(_) => None,
    }));
    let kind = |id: &str, key: &str| {
        named(&kinds, id).ok_or_else(|| format!("{key}: {}", no_such("enabled agent plugin", id, kinds.keys())))
    };
    let configure = |name: &str, entry: &AgentEntry, at: String| {
        let (id, (plugin, needs)) = kind(entry.plugin.as_deref().unwrap_or(name), &format!("{at}.Plugin"))?;
        let like = entry.behaves_like.as_ref().map(|id| kind(id, &format!("{at}.BehavesLike"))).transpose()?;
        let needs = like.map_or(*needs, |(_, (_, needs))| needs);
        let mut given = Value::from(entry.config.clone());
        layers::fill(&mut given, &plugin_config(settings, id).into());
        let config =
            plugin.manifest().configure(given.as_object().unwrap_or(&entry.config), &format!("{at}.Config"))?;
        Ok::<_, String>(AgentConfig {
            name: name.into(),
            plugin: (*plugin).clone(),
            needs: needs.clone(),
            settings: config.to_string(),
            model: entry.model.clone(),
            account: Account::new(&needs.credentials, entry, environment).map_err(|error| format!("{at}: {error}"))?,
        })
    };
    let mut agents = BTreeMap::new();
    for (name, entry) in &settings.agents {
        agents.insert(name.clone(), configure(name, entry, format!("CodeyBox.Agents.{name}"))?);
    }
    for (id, (plugin, _)) in kinds.iter().filter(|(id, _)| named(&settings.agents, id).is_none()) {
        if plugin.manifest().is_satisfied_by(&plugin_config(settings, id)) {
            agents.insert(id.clone(), configure(id, &AgentEntry::default(), format!("CodeyBox.Plugins.{id}"))?);
        }
    }
    add_instances(&mut agents, settings, environment)?;
    require_routes(&agents, settings).map(|()| agents)
}

/// An instance is its agent under another route key, perhaps with a credential of its own.
fn add_instances(
    agents: &mut BTreeMap<String, AgentConfig>,
    settings: &Settings,
    environment: &Environment,
) -> Result<(), String> {
    for instance in settings.instances() {
        let at = format!("CodeyBox.AgentInstances: {}", instance.route());
        let found = named(agents, &instance.agent).filter(|(name, _)| !name.contains('/'));
        let (name, agent) =
            found.ok_or_else(|| format!("{at}: {}", no_such("agent", &instance.agent, agents.keys())))?;
        let mut agent = AgentConfig { name: format!("{name}/{}", instance.id), ..agent.clone() };
        if !instance.login.is_empty() {
            agent.account =
                agent.account.with(&instance.login, environment).map_err(|error| format!("{at}: {error}"))?;
        }
        agents.insert(agent.name.clone(), agent);
    }
    Ok(())
}

fn require_routes(agents: &BTreeMap<String, AgentConfig>, settings: &Settings) -> Result<(), String> {
    let members = settings.agent_classes.iter().flat_map(|class| &class.members).map(|m| ("AgentClasses", m.route()));
    let capped = settings.agent_concurrency.members.keys().map(|route| ("AgentConcurrency.Members", route.clone()));
    let unknown = members.chain(capped).find(|(_, route)| named(agents, route).is_none());
    unknown.map_or(Ok(()), |(key, route)| Err(format!("CodeyBox.{key}: {}", no_such("agent", &route, agents.keys()))))
}
