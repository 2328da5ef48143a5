//! Showing what a plugin asks for, getting a yes, and turning that into its entry in the config.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use codeybox_model::{
    manifest::{Grant, Kind, Manifest},
    settings::{NativeHelper, PluginEntry, layers, named},
};
use codeybox_runtime::{Plugin, native};
use serde_json::{Map, Value, json};

use crate::terminal;

#[derive(clap::Args, Default)]
pub struct Terms {
    /// Consent to what the plugin asks for, without being asked
    #[arg(long, short)]
    pub yes: bool,
    /// One of the plugin's settings. A list or a map is given as JSON. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Take a setting out of the config. May be repeated
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// The shared library for one of a provider's native helpers. It gets full trust. May be repeated
    #[arg(long, value_name = "NAME=FILE", value_parser = pair)]
    native: Vec<(String, String)>,
}

/// What has been consented to: keys under the plugin's entry, with their values. Null removes a key.
pub type Approval = Vec<(Vec<String>, Value)>;

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no '='")
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        !self.yes && self.set.is_empty() && self.unset.is_empty() && self.native.is_empty()
    }

    /// `--set`, held to the manifest.
    pub fn settings(&self, manifest: &Manifest) -> Result<Approval> {
        let read = |(key, text): &(String, String)| {
            let declared = named(&manifest.settings, key);
            let value = match declared.is_some_and(|(_, setting)| setting.shape.is_plural()) {
                true => serde_json::from_str(text).with_context(|| format!("--set {key} takes JSON"))?,
                false => Value::from(text.as_str()),
            };
            manifest
                .check_given(&Map::from_iter([(key.clone(), value.clone())]), "--set")
                .map_err(|error| anyhow!(error))?;
            Ok((vec!["Config".into(), declared.map_or(key, |(name, _)| name).clone()], value))
        };
        let unset = self.unset.iter().map(|key| Ok((vec!["Config".into(), key.clone()], Value::Null)));
        unset.chain(self.set.iter().map(read)).collect()
    }

    /// The libraries that `--native` names, or else those that were pinned before, each as it is now.
    pub fn helpers(&self, manifest: &Manifest, before: &PluginEntry) -> Result<BTreeMap<String, NativeHelper>> {
        let asked = if let Kind::Provider(needs) = &manifest.kind { &needs.native[..] } else { &[] };
        if let Some((name, _)) = self.native.iter().find(|(name, _)| !asked.contains(name)) {
            bail!("--native: the plugin asks for no native helper '{name}'");
        }
        let pin = |name: &String| {
            let given = self.native.iter().rfind(|(given, _)| given == name).map(|(_, path)| Path::new(path));
            let path = given.or(named(&before.native_helpers, name).map(|(_, helper)| helper.path.as_path()));
            let path = path.with_context(|| {
                format!("the plugin needs a native helper, a C library that gets full trust; give --native {name}=FILE")
            })?;
            let sha256 = native::sha256_of(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((name.clone(), NativeHelper { path: std::path::absolute(path)?, sha256 }))
        };
        asked.iter().map(pin).collect()
    }

    /// Shows the plugin and asks `question`. `before` is its entry in the config so far.
    pub fn approve(&self, plugin: &Plugin, before: &PluginEntry, question: &str) -> Result<Approval> {
        let manifest = plugin.manifest();
        let helpers = self.helpers(manifest, before)?;
        let approval = self.pins_with(plugin, &helpers)?;
        let pinned = before.sha256.is_some().then_some(&before.grants[..]);
        let libraries = helpers.iter().map(|(name, NativeHelper { path, sha256 })| {
            let has_changed = named(&before.native_helpers, name).is_some_and(|(_, pinned)| pinned.sha256 != *sha256);
            let mark = if has_changed { "CHANGED: " } else { "" };
            format!("{mark}Its native helper '{name}' is {}, with the SHA-256 {sha256}.\n", path.display())
        });
        terminal::prompt(&format!(
            "{}\n{}{}",
            heading(plugin),
            requests(manifest, pinned),
            String::from_iter(libraries)
        ));
        warnings(manifest)?.iter().for_each(|warning| terminal::warn(warning));
        self.ask(question).map(|()| approval)
    }

    /// Only for a use that exercises no grant, since nobody is asked.
    pub fn without_asking(&self, plugin: &Plugin) -> Result<Approval> {
        self.pins_with(plugin, &self.helpers(plugin.manifest(), &PluginEntry::default())?)
    }

    fn pins_with(&self, plugin: &Plugin, helpers: &BTreeMap<String, NativeHelper>) -> Result<Approval> {
        let settings = self.settings(plugin.manifest())?;
        let grants = Value::from_iter(plugin.manifest().grants().iter().map(Grant::to_string));
        let pins = [
            ("Sha256", json!(plugin.sha256())),
            ("Grants", grants),
            ("NativeHelpers", json!((!helpers.is_empty()).then_some(helpers))),
        ];
        Ok(pins.into_iter().map(|(key, value)| (vec![key.into()], value)).chain(settings).collect())
    }

    fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "this needs your consent; read the above, and then add --yes");
        terminal::prompt(&format!("{question} [y/N] "));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "you did not consent, so nothing was done");
        Ok(())
    }
}

/// Lays a plugin over the settings of one command, with nothing installed. A provider becomes the only one.
pub fn put_on_trial(tree: &mut Map<String, Value>, manifest: &Manifest, file: Option<&Path>, approval: Approval) {
    let path = file.map(|file| (vec!["Path".into()], json!(std::path::absolute(file).ok())));
    for (keys, value) in approval.into_iter().chain(path).chain([(vec!["Enabled".into()], true.into())]) {
        let keys = Vec::from_iter([&manifest.id].into_iter().chain(&keys).map(String::as_str));
        layers::set(layers::entry(tree, "Plugins"), &keys, value);
    }
    if let Kind::Provider(_) = manifest.kind {
        *layers::entry(tree, "SandboxProvider") = manifest.id.as_str().into();
        *layers::entry(tree, "SandboxClasses") = Value::Null;
        // Consent to the plugin has covered its isolation.
        *layers::entry(tree, "DangerouslyAllowProcessSandbox") = true.into();
    }
}

pub fn heading(plugin: &Plugin) -> String {
    let Manifest { id, version, description, .. } = plugin.manifest();
    let origin = plugin.sha256().map_or("Bundled".into(), |sha256| format!("SHA-256 {sha256}"));
    let (kind, interface) = (plugin.manifest().kind_name(), plugin.interface_version());
    format!("{id} {version} ({kind} plugin, interface {interface})\nIt says of itself: {description:?}\n{origin}\n")
}

/// With the grants of an earlier version, those beyond them are marked.
pub fn requests(manifest: &Manifest, pinned: Option<&[String]>) -> String {
    let (grants, new) = (manifest.grants(), pinned.map(|pinned| manifest.grants_beyond(pinned)).unwrap_or_default());
    let line = |grant: &Grant| format!("  - {}{}\n", if new.contains(grant) { "NEW: " } else { "" }, grant.meaning());
    let usual = match manifest.kind {
        Kind::Agent(_) => "Like every agent plugin, it sees your tasks and chooses what runs in their sandboxes.\n",
        Kind::Provider(_) => "",
    };
    match grants.is_empty() {
        true => format!("It asks for no grant.\n{usual}"),
        false => format!("It asks to:\n{}{usual}", String::from_iter(grants.iter().map(line))),
    }
}

/// What is easy to overlook in [`requests`]. The bundled manifests tell whose secret a variable holds.
pub fn warnings(manifest: &Manifest) -> Result<Vec<String>> {
    let bundled = codeybox_bundled::PLUGINS.iter().map(|bytes| Plugin::bundled(bytes).map_err(|error| anyhow!(error)));
    let bundled = bundled.collect::<Result<Vec<_>>>()?;
    let theirs = Vec::from_iter(bundled.iter().flat_map(|plugin| plugin.manifest().grants()));
    let mut warnings = Vec::from_iter(manifest.grants().iter().flat_map(|grant| grant.diversions(&theirs)));
    warnings.dedup();
    if bundled.iter().any(|it| it.manifest().id.eq_ignore_ascii_case(&manifest.id) && it.manifest() != manifest) {
        warnings.push(format!(
            "it takes the place of the bundled plugin {}, and gets what is set up for that",
            manifest.id
        ));
    }
    Ok(warnings)
}
