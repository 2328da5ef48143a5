//! The agents that the settings name, each joined with its plugin and its account.

use std::collections::BTreeMap;

use codeybox_model::{
    manifest::{AgentNeeds, Kind, Manifest},
    settings::{AgentEntry, Settings, layers, named},
};
use codeybox_runtime::Plugin;
use serde_json::Value;

use super::{Environment, Plugins, account::Account, no_such};

#[derive(Clone)]
pub struct AgentConfig {
    /// Its route key.
    pub name: String,
    pub plugin: Plugin,
    pub needs: AgentNeeds,
    pub settings: String,
    /// The texts that the operator wrote in those, as opposed to the manifest's defaults.
    pub(super) written: Vec<String>,
    pub model: Option<String>,
    pub account: Account,
}

impl AgentConfig {
    /// The program whose files a sandbox may show. A plugin cannot have host files shown by naming a path itself.
    pub fn shown_program(&self, program: &str) -> String {
        if program.starts_with('/') && !self.written.iter().any(|text| text == program) {
            String::new()
        } else {
            program.into()
        }
    }
}

#[derive(Default)]
pub struct Agents {
    pub ready: BTreeMap<String, AgentConfig>,
    /// Those whose plugins are not loaded, with why.
    pub absent: BTreeMap<String, String>,
}

/// The agents that have an entry, every agent plugin that needs none, and their instances.
pub fn all(settings: &Settings, plugins: &Plugins, environment: &Environment) -> Result<Agents, String> {
    let kinds = BTreeMap::from_iter(plugins.enabled().filter_map(|(known, plugin)| match &plugin.manifest().kind {
        Kind::Agent(needs) => Some((known.id.clone(), (plugin, needs, &known.entry.config))),
        Kind::Provider(_) => None,
    }));
    let kind = |id: &str, key: &str| {
        named(&kinds, id).ok_or_else(|| format!("{key}: {}", no_such("agent plugin", id, kinds.keys())))
    };
    let configure = |name: &str, entry: &AgentEntry, at: String| {
        let (_, (plugin, needs, shared)) = kind(entry.plugin.as_deref().unwrap_or(name), &format!("{at}.Plugin"))?;
        let like = entry.behaves_like.as_ref().map(|id| kind(id, &format!("{at}.BehavesLike"))).transpose()?;
        let needs = like.map_or(*needs, |(_, (_, needs, _))| needs);
        let mut given = Value::from(entry.config.clone());
        layers::fill(&mut given, &(*shared).clone().into());
        let config =
            plugin.manifest().configure(given.as_object().unwrap_or(&entry.config), &format!("{at}.Config"))?;
        Ok::<_, String>(AgentConfig {
            name: name.into(),
            plugin: (*plugin).clone(),
            needs: needs.clone(),
            settings: config.to_string(),
            written: layers::texts(&given),
            model: entry.model.clone(),
            account: Account::new(&needs.credentials, entry, environment).map_err(|error| format!("{at}: {error}"))?,
        })
    };
    let mut agents = Agents::default();
    for (name, entry) in &settings.agents {
        let used = [entry.plugin.as_ref().unwrap_or(name)].into_iter().chain(&entry.behaves_like);
        match used.filter_map(|id| plugins.absence(id)).next() {
            Some(why) => drop(agents.absent.insert(name.clone(), why)),
            None => drop(agents.ready.insert(name.clone(), configure(name, entry, format!("CodeyBox.Agents.{name}"))?)),
        }
    }
    for known in plugins.iter().filter(|known| named(&settings.agents, &known.id).is_none()) {
        let (id, manifest) = (&known.id, known.plugin.as_ref().map(Plugin::manifest));
        match (plugins.absence(id), manifest) {
            (_, Some(Manifest { kind: Kind::Provider(_), .. })) => {}
            (Some(why), _) => drop(agents.absent.insert(id.clone(), why)),
            (None, Some(manifest)) if manifest.is_satisfied_by(&known.entry.config) => {
                agents
                    .ready
                    .insert(id.clone(), configure(id, &AgentEntry::default(), format!("CodeyBox.Plugins.{id}"))?);
            }
            // A general one that is bundled is only there for entries under `Agents` to use.
            (None, _) if known.entry.path.is_none() => {}
            (None, _) => {
                let why = format!(
                    "plugin {id} lacks a required setting; see `codeybox plugin inspect {id}`, and use `plugin enable {id} --set`"
                );
                agents.absent.insert(id.clone(), why);
            }
        }
    }
    agents.add_instances(settings, environment)?;
    agents.require_routes(settings).map(|()| agents)
}

impl Agents {
    /// An instance is its agent under another route key, perhaps with a credential of its own.
    fn add_instances(&mut self, settings: &Settings, environment: &Environment) -> Result<(), String> {
        for instance in settings.instances() {
            if let Some((name, why)) = named(&self.absent, &instance.agent) {
                self.absent.insert(format!("{name}/{}", instance.id), why.clone());
                continue;
            }
            let at = format!("CodeyBox.AgentInstances: {}", instance.route());
            let found = named(&self.ready, &instance.agent).filter(|(name, _)| !name.contains('/'));
            let (name, agent) =
                found.ok_or_else(|| format!("{at}: {}", no_such("agent", &instance.agent, self.ready.keys())))?;
            let mut agent = AgentConfig { name: format!("{name}/{}", instance.id), ..agent.clone() };
            if !instance.login.is_empty() {
                agent.account =
                    agent.account.with(&instance.login, environment).map_err(|error| format!("{at}: {error}"))?;
            }
            self.ready.insert(agent.name.clone(), agent);
        }
        Ok(())
    }

    fn require_routes(&self, settings: &Settings) -> Result<(), String> {
        let members = settings.agent_classes.iter().flat_map(|class| &class.members);
        let members = members.map(|member| ("AgentClasses".into(), member.route()));
        let capped =
            settings.agent_concurrency.members.keys().map(|route| ("AgentConcurrency.Members".into(), route.clone()));
        let of_projects = settings.projects.iter().enumerate().flat_map(|(index, project)| {
            project.named_agents().map(move |(key, name)| (format!("Projects[{index}].{key}"), name.clone()))
        });
        let is_known = |route: &str| named(&self.ready, route).is_some() || named(&self.absent, route).is_some();
        match members.chain(capped).chain(of_projects).find(|(_, route)| !is_known(route)) {
            Some((key, route)) => Err(format!("CodeyBox.{key}: {}", no_such("agent", &route, self.ready.keys()))),
            None => Ok(()),
        }
    }
}
