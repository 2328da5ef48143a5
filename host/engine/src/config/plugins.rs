//! The plugins that are bundled or that the settings name. One from a file loads only as the operator approved it.

use std::collections::BTreeMap;

use codeybox_model::{
    manifest::{Grant, Kind, Manifest},
    settings::{NativeHelper, PluginEntry, Settings, named},
};
use codeybox_runtime::{Plugin, native};

use super::no_such;

#[derive(Debug, Clone, PartialEq)]
pub enum PluginState {
    Enabled,
    Disabled,
    /// Its file is unreadable, or is not what was approved. This says why, and how to mend it.
    Refused(String),
}

#[derive(Clone)]
pub struct KnownPlugin {
    pub id: String,
    pub state: PluginState,
    /// None if its file cannot be read as a plugin.
    pub plugin: Option<Plugin>,
    pub entry: PluginEntry,
}

pub struct Plugins(BTreeMap<String, KnownPlugin>);

impl Plugins {
    /// A file that cannot be loaded is no error here: the rest of the service goes on without it.
    pub fn load(settings: &Settings, bundled: &[&'static [u8]]) -> Result<Self, String> {
        let mut known = BTreeMap::new();
        for bytes in bundled {
            let (plugin, entry) = (Plugin::bundled(bytes)?, PluginEntry::default());
            let id = plugin.manifest().id.clone();
            known.insert(id.clone(), KnownPlugin { id, state: PluginState::Enabled, plugin: Some(plugin), entry });
        }
        for (name, entry) in &settings.plugins {
            let at = format!("CodeyBox.Plugins.{name}");
            let replaced = named(&known, name).map(|(id, _)| id.clone()).and_then(|id| known.remove(&id));
            let found = match (&entry.path, replaced.and_then(|replaced| replaced.plugin)) {
                (Some(path), _) => Plugin::from_file(path).map_err(|why| format!("{why}. Install it again")),
                (None, None) => {
                    let unknown = no_such("bundled plugin", name, known.keys());
                    return Err(format!("{at}: {unknown}, or add it with `codeybox plugin install`"));
                }
                (None, Some(_)) if entry.sha256.is_some() || !entry.grants.is_empty() => {
                    return Err(format!("{at}: Sha256 and Grants are for a plugin with a Path; remove them"));
                }
                (None, Some(bundled)) => Ok(bundled),
            };
            let approved = found.clone().and_then(|plugin| require_approval(name, entry, &plugin));
            let state = match approved {
                _ if !entry.enabled => PluginState::Disabled,
                Ok(()) => PluginState::Enabled,
                Err(why) => PluginState::Refused(why),
            };
            let manifest = found.as_ref().ok().map(Plugin::manifest).filter(|it| it.id.eq_ignore_ascii_case(name));
            if let (Some(manifest), PluginState::Enabled) = (manifest, &state) {
                check_entry(manifest, entry, &at)?;
            }
            let id = manifest.map_or(name, |manifest| &manifest.id).clone();
            known.insert(id.clone(), KnownPlugin { id, state, plugin: found.ok(), entry: entry.clone() });
        }
        Ok(Self(known))
    }

    pub fn iter(&self) -> impl Iterator<Item = &KnownPlugin> {
        self.0.values()
    }

    pub fn get(&self, id: &str) -> Result<&KnownPlugin, String> {
        named(&self.0, id).map(|(_, known)| known).ok_or_else(|| no_such("plugin", id, self.0.keys()))
    }

    pub(super) fn enabled(&self) -> impl Iterator<Item = (&KnownPlugin, &Plugin)> {
        self.iter()
            .filter(|known| known.state == PluginState::Enabled)
            .filter_map(|known| Some((known, known.plugin.as_ref()?)))
    }

    /// Why each plugin that should be loaded is not.
    pub fn refusals(&self) -> impl Iterator<Item = String> {
        self.iter()
            .filter(|known| matches!(known.state, PluginState::Refused(_)))
            .filter_map(|known| self.absence(&known.id))
    }

    /// Why a plugin that is known cannot be used.
    pub fn absence(&self, id: &str) -> Option<String> {
        let KnownPlugin { id, state, .. } = self.get(id).ok()?;
        match state {
            PluginState::Enabled => None,
            PluginState::Disabled => Some(format!("plugin {id} is disabled; run `codeybox plugin enable {id}`")),
            PluginState::Refused(why) => Some(format!("plugin {id} is not loaded: {why}")),
        }
    }
}

fn require_approval(name: &str, entry: &PluginEntry, plugin: &Plugin) -> Result<(), String> {
    let (manifest, Some(sha256)) = (plugin.manifest(), plugin.sha256()) else { return Ok(()) };
    if !manifest.id.eq_ignore_ascii_case(name) {
        return Err(format!("its file is the plugin '{}'; name the entry after that", manifest.id));
    }
    let more = Vec::from_iter(manifest.grants_beyond(&entry.grants).iter().map(Grant::to_string));
    let lack = match &entry.sha256 {
        None => "it has not been approved".into(),
        Some(pinned) if !pinned.eq_ignore_ascii_case(sha256) => "its file has changed since it was approved".into(),
        Some(_) if !more.is_empty() => format!("it asks for grants that it does not have: {more:?}"),
        Some(_) => return helpers_of(manifest).iter().try_for_each(|helper| require_pin(name, entry, helper)),
    };
    Err(format!("{lack}; run `codeybox plugin enable {name}` to review it"))
}

fn require_pin(id: &str, entry: &PluginEntry, helper: &str) -> Result<(), String> {
    let Some((_, NativeHelper { path, sha256 })) = named(&entry.native_helpers, helper) else {
        return Err(format!(
            "its native helper is not pinned; run `codeybox plugin enable {id} --native {helper}=FILE`"
        ));
    };
    match native::sha256_of(path) {
        Ok(found) if found.eq_ignore_ascii_case(sha256) => Ok(()),
        Ok(_) => Err(format!(
            "{} has changed since it was pinned; run `codeybox plugin enable {id}` to review it",
            path.display()
        )),
        Err(error) => Err(format!("cannot read its native helper {}: {error}", path.display())),
    }
}

fn helpers_of(manifest: &Manifest) -> &[String] {
    if let Kind::Provider(needs) = &manifest.kind { &needs.native } else { &[] }
}

fn check_entry(manifest: &Manifest, entry: &PluginEntry, at: &str) -> Result<(), String> {
    manifest.check_given(&entry.config, &format!("{at}.Config"))?;
    let is_asked_for = |name: &String| helpers_of(manifest).iter().any(|asked| asked.eq_ignore_ascii_case(name));
    match entry.native_helpers.keys().find(|name| !is_asked_for(name)) {
        Some(name) => Err(format!("{at}.NativeHelpers: the plugin asks for no native helper '{name}'; remove it")),
        None => Ok(()),
    }
}
