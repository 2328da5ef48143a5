//! Settings joined with what they refer to: plugin files, and credentials in the environment.

mod projects;

use std::collections::{BTreeMap, BTreeSet};

use codeybox_gateway::Upstream;
use codeybox_model::{
    FailureKind, Halt, ProjectId,
    manifest::{AgentNeeds, Api, Credential, Isolation, Kind, ProviderNeeds},
    network::Reach,
    request::Catalog,
    secrets::{Masker, Secret},
    settings::{AgentEntry, Project, Settings, layers, named},
};
use codeybox_runtime::Plugin;
use projects::UpstreamConfig;
pub(crate) use projects::prompts;
use serde_json::{Map, Value};

pub type Environment = BTreeMap<String, String>;

pub struct Config {
    pub settings: Settings,
    pub masker: Masker,
    pub(crate) agents: BTreeMap<String, AgentConfig>,
    pub(crate) providers: BTreeMap<String, ProviderConfig>,
    /// The providers that new sandboxes come from.
    pub(crate) providers_in_use: BTreeSet<String>,
    /// The upstreams of the projects that push, with their tokens.
    pub(crate) upstreams: BTreeMap<ProjectId, UpstreamConfig>,
}

#[derive(Clone)]
pub(crate) struct AgentConfig {
    pub name: String,
    pub plugin: Plugin,
    pub needs: AgentNeeds,
    pub settings: String,
    pub model: Option<String>,
    /// An error says which variable to set.
    pub api: Result<Option<ApiAccess>, String>,
}

/// How an agent's program reaches its model.
#[derive(Clone)]
pub(crate) struct ApiAccess {
    pub upstream: Upstream,
    /// The service's variable that the credential came from.
    pub source: String,
    pub token_variable: String,
    pub url_variable: String,
}

pub(crate) struct ProviderConfig {
    pub plugin: Plugin,
    pub needs: ProviderNeeds,
    pub settings: String,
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
        let (providers, providers_in_use) = providers(&settings, &plugins)?;
        let mut agents = agents(&settings, &plugins, environment)?;
        add_instances(&mut agents, &settings, environment)?;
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
        let credentials = agents.values().flat_map(|agent| &agent.needs.api).flat_map(|api| &api.credentials);
        secrets.extend(credentials.filter_map(|credential| secret(environment, &credential.from)));
        secrets.extend(
            agents.values().flat_map(|agent| agent.api.iter().flatten()).map(|api| api.upstream.credential.clone()),
        );
        Ok(Self { masker: Masker::new(&secrets)?, settings, agents, providers, providers_in_use, upstreams })
    }

    pub fn catalog(&self) -> Catalog<'_> {
        let agents = self.agents.keys().map(String::as_str).collect();
        Catalog { settings: &self.settings, agents, masker: &self.masker }
    }

    pub(crate) fn project(&self, id: &ProjectId) -> Result<&Project, Halt> {
        self.settings.project(id).ok_or_else(|| no_longer_configured("project", id.as_str()))
    }

    pub(crate) fn agent(&self, name: &str) -> Result<&AgentConfig, Halt> {
        named(&self.agents, name).map(|(_, agent)| agent).ok_or_else(|| no_longer_configured("agent", name))
    }
}

impl AgentConfig {
    pub fn api(&self) -> Result<Option<ApiAccess>, Halt> {
        self.api.clone().map_err(|fix| Halt::failed(FailureKind::AuthRequired, fix))
    }

    /// As commit trailers name it.
    pub fn label(&self) -> String {
        self.model.as_ref().map_or(self.name.clone(), |model| format!("{}/{model}", self.name))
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

/// Every provider that can be used, since old sandboxes may be of any, and the ids of those that members name.
fn providers(
    settings: &Settings,
    plugins: &BTreeMap<String, Plugin>,
) -> Result<(BTreeMap<String, ProviderConfig>, BTreeSet<String>), String> {
    let (mut providers, members) = (BTreeMap::new(), settings.sandbox_members());
    for (id, plugin) in plugins {
        let Kind::Provider(needs) = &plugin.manifest().kind else { continue };
        let given = plugin_config(settings, id);
        if plugin.manifest().is_satisfied_by(&given)
            || members.iter().any(|member| member.provider_kind.eq_ignore_ascii_case(id))
        {
            let settings = plugin.manifest().configure(&given, &format!("CodeyBox.Plugins.{id}.Config"))?.to_string();
            providers.insert(id.clone(), ProviderConfig { plugin: plugin.clone(), needs: needs.clone(), settings });
        }
    }
    let key = if settings.sandbox_classes.is_empty() { "CodeyBox.SandboxProvider" } else { "CodeyBox.SandboxClasses" };
    let check = |kind: &str| match named(&providers, kind) {
        None => Err(format!("{key}: {}", no_such("enabled provider", kind, providers.keys()))),
        Some((id, provider))
            if provider.needs.isolation == Isolation::None && !settings.dangerously_allow_process_sandbox =>
        {
            Err(format!(
                "{key}: '{id}' isolates nothing, so an agent could do all that this user can. \
             Choose another provider, or set DangerouslyAllowProcessSandbox to true"
            ))
        }
        Some((id, _)) => Ok(id.clone()),
    };
    let in_use = members.iter().map(|member| check(&member.provider_kind)).collect::<Result<_, _>>()?;
    Ok((providers, in_use))
}

/// The agents that have an entry, and every agent plugin that needs none.
fn agents(
    settings: &Settings,
    plugins: &BTreeMap<String, Plugin>,
    environment: &Environment,
) -> Result<BTreeMap<String, AgentConfig>, String> {
    let is_agent = |plugin: &Plugin| matches!(plugin.manifest().kind, Kind::Agent(_));
    let kinds: BTreeMap<_, _> = plugins.iter().filter(|(_, p)| is_agent(p)).map(|(id, p)| (id.clone(), p)).collect();
    let configure = |name: &str, entry: &AgentEntry, at: String| {
        let kind = entry.plugin.as_deref().unwrap_or(name);
        let found = named(&kinds, kind).map(|(id, plugin)| (id, *plugin, &plugin.manifest().kind));
        let Some((id, plugin, Kind::Agent(needs))) = found else {
            return Err(format!("{at}.Plugin: {}", no_such("enabled agent plugin", kind, kinds.keys())));
        };
        if entry.base_url.is_some() && needs.api.is_none() {
            return Err(format!("{at}.BaseUrl: plugin {id} has no model API; use a network profile to allow hosts"));
        }
        let mut given = Value::from(entry.config.clone());
        layers::fill(&mut given, &plugin_config(settings, id).into());
        let config =
            plugin.manifest().configure(given.as_object().unwrap_or(&entry.config), &format!("{at}.Config"))?;
        Ok(AgentConfig {
            name: name.into(),
            plugin: plugin.clone(),
            needs: needs.clone(),
            settings: config.to_string(),
            model: entry.model.clone(),
            api: needs.api.as_ref().map(|api| api_access(name, entry, api, None, environment)).transpose(),
        })
    };
    let mut agents = BTreeMap::new();
    for (name, entry) in &settings.agents {
        agents.insert(name.clone(), configure(name, entry, format!("CodeyBox.Agents.{name}"))?);
    }
    for (id, plugin) in kinds.iter().filter(|(id, _)| named(&settings.agents, id).is_none()) {
        if plugin.manifest().is_satisfied_by(&plugin_config(settings, id)) {
            agents.insert(id.clone(), configure(id, &AgentEntry::default(), format!("CodeyBox.Plugins.{id}"))?);
        }
    }
    Ok(agents)
}

/// An instance is its agent under another route key, perhaps with a credential of its own.
fn add_instances(
    agents: &mut BTreeMap<String, AgentConfig>,
    settings: &Settings,
    environment: &Environment,
) -> Result<(), String> {
    for (index, instance) in settings.agent_instances.iter().enumerate() {
        let at = format!("CodeyBox.AgentInstances[{index}]");
        let found = named(agents, &instance.agent).filter(|(name, _)| !name.contains('/'));
        let (name, agent) =
            found.ok_or_else(|| format!("{at}.Agent: {}", no_such("agent", &instance.agent, agents.keys())))?;
        let (route, mut agent) = (format!("{name}/{}", instance.id), agent.clone());
        if let Some(variable) = &instance.token_environment_variable {
            let api = agent
                .needs
                .api
                .as_ref()
                .ok_or(format!("{at}.TokenEnvironmentVariable: agent {name} takes no credential"))?;
            let entry = named(&settings.agents, name).map(|(_, entry)| entry.clone()).unwrap_or_default();
            agent.api = api_access(&route, &entry, api, Some(variable), environment).map(Some);
        }
        agents.insert(route, agent);
    }
    Ok(())
}

/// `own` is an instance's variable, which takes the place of the plugin's.
fn api_access(
    agent: &str,
    entry: &AgentEntry,
    api: &Api,
    own: Option<&str>,
    environment: &Environment,
) -> Result<ApiAccess, String> {
    let found = match own {
        None => api.credentials.iter().find_map(|kind| Some((kind, secret(environment, &kind.from)?))),
        Some(variable) => secret(environment, variable).and_then(|value| {
            let fits =
                |kind: &&Credential| kind.begins_with.as_ref().is_some_and(|start| value.expose().starts_with(start));
            Some((api.credentials.iter().find(fits).or(api.credentials.first())?, value))
        }),
    };
    let (kind, credential) = found.ok_or_else(|| {
        let variables: Vec<_> = api.credentials.iter().map(|kind| kind.from.as_str()).collect();
        let variables =
            own.map_or(variables.join(" or "), |_| "the variable that its TokenEnvironmentVariable names".into());
        format!("agent {agent} has no credential; set {variables} in CodeyBox's environment")
    })?;
    // Where the user's own shell points the CLI elsewhere, the credential is meant for that place.
    let from_environment = environment.get(&api.url_variable).filter(|url| !url.is_empty() && entry.base_url.is_none());
    let from_environment = from_environment.map(|url| url.parse()).transpose();
    let chosen = entry.base_url.clone().or(from_environment.map_err(|_| format!("{} is not a URL", api.url_variable))?);
    let (url, reach) = chosen.map_or((api.url.clone(), Reach::PublicAddresses), |url| (url, Reach::AnyAddress));
    Ok(ApiAccess {
        upstream: Upstream { url, reach, header: kind.header.clone(), prefix: kind.prefix.clone(), credential },
        source: own.unwrap_or(&kind.from).into(),
        token_variable: kind.variable.clone(),
        url_variable: api.url_variable.clone(),
    })
}
