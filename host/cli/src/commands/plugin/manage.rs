//! `codeybox plugin install`, `enable`, `disable` and `remove`. They edit the config, which a running service reloads.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use codeybox_engine::config::{Config, KnownPlugin, PluginState};
use codeybox_model::{
    manifest::{Isolation, Kind, Manifest},
    settings::{PluginEntry, Settings, named},
};
use codeybox_runtime::Plugin;

use serde_json::Value;

use super::{
    consent::{Approval, Terms},
    source,
};
use crate::{config_editor::Editor, local::Local, sources::ConfigFile, terminal};

#[derive(clap::Args)]
pub struct Install {
    /// A .wasm file, or its HTTPS URL
    source: String,
    /// Refuse the plugin unless it has this SHA-256
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
pub struct Enable {
    /// The plugin's id
    id: String,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
pub struct Named {
    /// The plugin's id
    id: String,
}

/// The config file, which need not exist yet.
struct Target {
    path: PathBuf,
    settings: Settings,
}

pub async fn install(file: ConfigFile, Install { source, sha256, terms }: Install) -> Result<()> {
    let (target, plugin) = (Target::open(file)?, source::fetch(&source).await?);
    let (manifest @ Manifest { id, version, .. }, found) = (plugin.manifest(), plugin.sha256().unwrap_or_default());
    ensure!(
        sha256.is_none_or(|wanted| wanted.trim().eq_ignore_ascii_case(found)),
        "its SHA-256 is {found}, not the one given, so nothing was installed"
    );
    let before = target.entry(id);
    let mut changes = terms.approve(&plugin, &before, &format!("Install {id} into {}?", target.path.display()))?;
    verify(&plugin).await?;

    // Named by its content, so that an upgrade never touches a file that the config still pins.
    let path = target.store().join(format!("{id}-{version}-{}.wasm", &found[..12]));
    store(&path, plugin.bytes()).with_context(|| format!("cannot write {}", path.display()))?;
    // A config that is a link can be opened from two directories.
    let written = path.strip_prefix(target.directory()).ok().filter(|_| !target.path.is_symlink()).unwrap_or(&path);
    changes.insert(0, (vec!["Path".into()], written.to_string_lossy().into()));
    let saved = target.change(id, changes);
    let is_same_file = before.path.as_ref() == Some(&path);
    let unused = if saved.is_ok() { before.path.as_ref() } else { Some(&path) };
    unused.filter(|_| !is_same_file).inspect(|unused| target.delete_if_ours(unused));
    saved?;

    let next = match &manifest.kind {
        _ if !before.enabled => format!("It is still disabled; run `codeybox plugin enable {id}`."),

        Kind::Agent(_) if !manifest.is_satisfied_by(&Target::read(&target.path)?.entry(id).config) => {
            format!(
                "It needs settings; see `codeybox plugin inspect {id}`, and then `plugin enable {id} --set KEY=VALUE`."
            )
        }
        _ if before.path.is_some() => "Running work finishes on the version that it started with.".into(),
        Kind::Agent(_) => format!("Use it with `codeybox queue add --agent {id}`, or as a project's Agent."),
        Kind::Provider(needs) if needs.isolation == Isolation::None => {
            format!("To use it, set SandboxProvider to \"{id}\" and DangerouslyAllowProcessSandbox to true.")
        }
        Kind::Provider(_) => format!("To use it, set SandboxProvider to \"{id}\"."),
    };
    Ok(terminal::line(&format!("Installed {id} {version} into {}. {next}", target.path.display()))?)
}

pub async fn enable(file: ConfigFile, Enable { id, terms }: Enable) -> Result<()> {
    let target = Target::open(file)?;
    let KnownPlugin { id, plugin, entry, .. } = target.known(&id)?;
    let plugin = match (plugin, &entry.path) {
        (Some(plugin), _) => plugin,
        (None, path) => Plugin::from_file(path.as_deref().unwrap_or(Path::new(""))).map_err(|error| anyhow!(error))?,
    };
    let manifest = plugin.manifest();
    let is_approved = entry.sha256.as_deref() == plugin.sha256()
        && (plugin.sha256().is_none() || manifest.grants_beyond(&entry.grants).is_empty())
        && terms.helpers(manifest, &entry)? == entry.native_helpers;
    let mut changes = terms.settings(manifest)?;
    if !is_approved {
        changes = terms.approve(&plugin, &entry, &format!("Approve {id} as it is now?"))?;
        verify(&plugin).await?;
    }
    changes.extend((!target.entry(&id).enabled).then(|| (vec!["Enabled".into()], true.into())));
    target.change(&id, changes)?;
    Ok(terminal::line(&format!("{id} is enabled."))?)
}

pub fn disable(file: ConfigFile, Named { id }: Named) -> Result<()> {
    let target = Target::open(file)?;
    let id = target.known(&id)?.id;
    target.change(&id, vec![(vec!["Enabled".into()], false.into())])?;
    Ok(terminal::line(&format!("{id} is disabled. Running work finishes, and work that needs it waits."))?)
}

pub fn remove(file: ConfigFile, Named { id }: Named) -> Result<()> {
    let target = Target::open(file)?;
    let KnownPlugin { id, entry, .. } = target.known(&id)?;
    let path =
        entry.path.with_context(|| format!("{id} is bundled; turn it off with `codeybox plugin disable {id}`"))?;
    let is_also_bundled = source::known(&Settings::default())?.get(&id).is_ok();
    let (keys, now) = match is_also_bundled {
        true => (
            ["Path", "Sha256", "Grants", "NativeHelpers"].map(|key| vec![key.into()]).into(),
            " The bundled plugin takes its place.",
        ),
        false => (vec![Vec::new()], " Items that still need it wait."),
    };
    target.change(&id, keys.into_iter().map(|keys| (keys, Value::Null)).collect())?;
    target.delete_if_ours(&path);
    Ok(terminal::line(&format!("{id} is removed.{now}"))?)
}

impl Target {
    fn open(file: ConfigFile) -> Result<Self> {
        Self::read(&file.path_to_edit()?)
    }

    fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), settings: ConfigFile { path: path.exists().then(|| path.into()) }.settings()? })
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    fn entry(&self, id: &str) -> PluginEntry {
        named(&self.settings.plugins, id).map(|(_, entry)| entry.clone()).unwrap_or_default()
    }

    /// As if it were disabled, so that a mistake in its entry does not stand in the way of mending that.
    fn known(&self, id: &str) -> Result<KnownPlugin> {
        let mut settings = self.settings.clone();
        settings.plugins.values_mut().for_each(|entry| entry.enabled = false);
        source::known(&settings)?.get(id).cloned().map_err(|error| anyhow!(error))
    }

    /// Saves the changes to a plugin's entry, unless the service would not take them.
    fn change(&self, id: &str, changes: Approval) -> Result<()> {
        let editor = Editor::open(&self.path)?;
        for (keys, value) in &changes {
            editor.set(&Vec::from_iter(["Plugins", id].into_iter().chain(keys.iter().map(String::as_str))), value);
        }
        editor.save_if(|settings| {
            let plugins = Config::check_plugins(settings, codeybox_bundled::PLUGINS).map_err(|error| anyhow!(error))?;
            match plugins.get(id).map(|known| &known.state) {
                Ok(PluginState::Refused(why)) => Err(anyhow!("{why}")),
                _ => Ok(()),
            }
        })
    }

    /// Named after the config, so that no other config's files are ever deleted.
    fn store(&self) -> PathBuf {
        self.path.with_file_name(format!("{}-plugins", self.path.file_stem().unwrap_or_default().display()))
    }

    fn delete_if_ours(&self, file: &Path) {
        if file.parent() == Some(&self.store()) {
            let _ = fs::remove_file(file);
        }
    }
}

/// Compiles it too, so that its first task need not wait for that.
async fn verify(plugin: &Plugin) -> Result<()> {
    let local = Local::open(&ConfigFile::default(), Settings::default()).await?;
    let verified = codeybox_engine::checks::verify(&local.engine, plugin).await;
    local.close().await;
    verified.map_err(|error| anyhow!(error))
}

/// Readable by all, since the service may run as another user.
fn store(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
    file.persist(path)?.sync_all()?;
    fs::File::open(directory)?.sync_all()
}
