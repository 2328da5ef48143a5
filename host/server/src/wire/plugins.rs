//! A plugin, as `GET /plugins` and `codeybox plugin list --json` describe it.

use std::collections::BTreeMap;

use codeybox_engine::{
    Health,
    config::{KnownPlugin, PluginState},
};
use codeybox_model::manifest::{Isolation, Kind, Setting};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginRecord {
    pub id: String,
    /// `enabled`, `disabled`, or `refused` for a file that is unreadable or not approved.
    state: &'static str,
    /// Why it was refused, and how to mend that.
    error: Option<String>,
    bundled: bool,
    path: Option<String>,
    /// Of the file as it was last read.
    sha256: Option<String>,
    /// `agent` or `provider`. This and the next three are null if the file is unreadable.
    kind: Option<&'static str>,
    version: Option<String>,
    interface_version: Option<String>,
    description: Option<String>,
    isolation: Option<Isolation>,
    grants: Vec<GrantRecord>,
    settings: BTreeMap<String, Setting>,
    /// For a provider, each place where the service uses it.
    pub in_use: Vec<ProviderUse>,
}

#[derive(Serialize, JsonSchema)]
struct GrantRecord {
    /// As the config's `Grants` spells it.
    grant: String,
    meaning: String,
    granted: bool,
}

#[derive(Serialize, Default, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderUse {
    host_id: Option<String>,
    healthy: bool,
    error: Option<String>,
    description: Option<String>,
    enforces: Vec<String>,
    /// `gateway`, or `open` if the provider cannot confine the network.
    egress: Option<&'static str>,
    copies: bool,
    warnings: Vec<String>,
}

impl From<&KnownPlugin> for PluginRecord {
    fn from(KnownPlugin { id, state, plugin, entry }: &KnownPlugin) -> Self {
        let (state, error) = match state {
            PluginState::Enabled => ("enabled", None),
            PluginState::Disabled => ("disabled", None),
            PluginState::Refused(why) => ("refused", Some(why.clone())),
        };
        let (manifest, sha256) = (plugin.as_ref().map(|it| it.manifest()), plugin.as_ref().and_then(|it| it.sha256()));
        let bundled = plugin.is_some() && sha256.is_none();
        let grants = manifest.iter().flat_map(|manifest| manifest.grants()).map(|grant| GrantRecord {
            granted: bundled || entry.grants.contains(&grant.to_string()),
            meaning: grant.meaning(),
            grant: grant.to_string(),
        });
        Self {
            id: id.clone(),
            state,
            error,
            bundled,
            path: entry.path.as_ref().map(|path| path.display().to_string()),
            sha256: sha256.map(Into::into),
            kind: manifest.map(|manifest| manifest.kind_name()),
            version: manifest.map(|manifest| manifest.version.clone()),
            interface_version: plugin.as_ref().map(|plugin| plugin.interface_version().to_string()),
            description: manifest.map(|manifest| manifest.description.clone()),
            isolation: manifest
                .and_then(|it| if let Kind::Provider(needs) = &it.kind { Some(needs.isolation) } else { None }),
            grants: grants.collect(),
            settings: manifest.map(|manifest| manifest.settings.clone()).unwrap_or_default(),
            in_use: Vec::new(),
        }
    }
}

impl ProviderUse {
    pub fn new(host_id: Option<&str>, found: Result<Health, String>) -> Self {
        let host_id = host_id.map(Into::into);
        match found {
            Err(error) => Self { host_id, error: Some(error), ..Self::default() },
            Ok(Health { description, enforces, confines_network, copies, warnings }) => Self {
                host_id,
                healthy: true,
                error: None,
                description: Some(description),
                enforces,
                egress: Some(if confines_network { "gateway" } else { "open" }),
                copies,
                warnings,
            },
        }
    }
}
