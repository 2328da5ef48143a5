//! The sandbox providers, each joined with its settings for one host and with what its manifest asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use codeybox_model::{
    manifest::{Isolation, Kind, ProviderApi},
    settings::{PluginEntry, Settings, layers, named, provider_key},
};
use codeybox_runtime::{Api, ProviderSetup};
use serde_json::{Map, Value};

use super::{Environment, KnownPlugin, Plugins, no_such, secret};

pub type Providers = BTreeMap<String, Arc<ProviderSetup>>;

/// Every provider that can be used, since old sandboxes may be of any.
pub fn all(settings: &Settings, plugins: &Plugins, environment: &Environment) -> Result<Providers, String> {
    let (mut providers, members) = (Providers::new(), settings.sandbox_members());
    for (KnownPlugin { id, entry, .. }, plugin) in plugins.enabled() {
        let (manifest, at) = (plugin.manifest(), format!("CodeyBox.Plugins.{id}"));

        let needs = if let Kind::Provider(needs) = &manifest.kind { Some(needs) } else { None };
        let api = api(needs.and_then(|needs| needs.api.as_ref()), entry, environment)
            .map_err(|why| format!("{at}: {why}"))?;
        let Some(needs) = needs else {
            match entry.hosts.is_empty() {
                true => continue,
                false => return Err(format!("{at}.Hosts is for sandbox providers; remove it")),
            }
        };
        let is_member = members.iter().any(|member| member.provider().eq_ignore_ascii_case(id));
        let plain = (is_member || manifest.is_satisfied_by(&entry.config)).then(|| (None, Map::new()));
        for (host, own) in entry.hosts.iter().map(|(host, own)| (Some(host.as_str()), own.clone())).chain(plain) {
            let mut given = Value::from(own);
            layers::fill(&mut given, &entry.config.clone().into());
            let at = host.map_or(format!("{at}.Config"), |host| format!("{at}.Hosts.{host}"));
            let variable = |name: &String| Some((name.clone(), environment.get(name)?.clone()));
            let pinned = |name: &String| Some((name.clone(), named(&entry.native_helpers, name)?.1.clone()));
            let setup = ProviderSetup {
                key: provider_key(id, host),
                plugin: plugin.clone(),
                needs: needs.clone(),
                settings: manifest.configure(given.as_object().unwrap_or(&entry.config), &at)?.to_string(),
                environment: needs.environment.iter().filter_map(variable).collect(),
                api: api.clone(),
                written: layers::texts(&given),
                native_helpers: needs.native.iter().filter_map(pinned).collect(),
                longest_silence: settings.guests.silence_timeout.0,
                guest_env: settings.guests.env.clone().into_iter().collect(),
            };
            providers.insert(setup.key.clone(), setup.into());
        }
    }
    Ok(providers)
}

fn api(asked: Option<&ProviderApi>, entry: &PluginEntry, environment: &Environment) -> Result<Option<Api>, String> {
    let Some(asked) = asked else {
        return match entry.base_url.is_none() && entry.token_environment_variable.is_none() {
            true => Ok(None),
            false => Err("BaseUrl and TokenEnvironmentVariable are for a sandbox provider with an API; an agent's go under Agents".into()),
        };
    };
    let (token, variable) = match &entry.token_environment_variable {
        // Its value is not repeated, in case it is the token itself.
        Some(name) => (secret(environment, name), "the variable that TokenEnvironmentVariable names".into()),
        None => (asked.from.iter().find_map(|name| secret(environment, name)), asked.from.join(" or ")),
    };
    let token = token.ok_or(format!("there is no token; set {variable} in CodeyBox's environment, and restart it"));
    Ok(Some(Api { url: entry.base_url.clone().unwrap_or(asked.url.clone()), token }))
}

/// The keys of those that members name, leaving out any whose plugin is not loaded.
pub fn in_use(settings: &Settings, plugins: &Plugins, providers: &Providers) -> Result<BTreeSet<String>, String> {
    let at = if settings.sandbox_classes.is_empty() { "CodeyBox.SandboxProvider" } else { "CodeyBox.SandboxClasses" };
    let check = |key: String| match named(providers, &key) {
        None if key.contains('@') => Err(format!(
            "{at}: {}, or add the HostId to its plugin's Hosts",
            no_such("provider@host", &key, providers.keys())
        )),
        None => Err(format!("{at}: {}", no_such("enabled provider", &key, providers.keys()))),
        Some((key, provider))
            if provider.needs.isolation == Isolation::None && !settings.dangerously_allow_process_sandbox =>
        {
            Err(format!(
                "{at}: '{key}' isolates nothing, so an agent could do all that this user can. \
             Choose another provider, or set DangerouslyAllowProcessSandbox to true"
            ))
        }
        Some((key, _)) => Ok(key.clone()),
    };
    settings
        .sandbox_members()
        .iter()
        .filter(|member| plugins.absence(&member.provider_kind).is_none())
        .map(|member| check(member.provider()))
        .collect()
}
