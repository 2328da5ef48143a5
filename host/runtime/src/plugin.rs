//! A plugin file: its manifest, and its compiled form.

use std::{
    borrow::Cow,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
    sync::Arc,
};

use codeybox_model::manifest::{self, Manifest};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use wasmparser::{Parser, Payload};
use wasmtime::{Engine, component::Component};

use crate::{Error, Result, Runtime};

const MAX_FILE_BYTES: u64 = 128 << 20;

#[derive(Clone)]
pub struct Plugin(Arc<Loaded>);

struct Loaded {
    manifest: Manifest,
    bytes: Cow<'static, [u8]>,
    component: OnceCell<Component>,
}

impl Plugin {
    pub fn from_file(path: &Path) -> Result<Self, String> {
        let read = || match fs::metadata(path)?.len() {
            ..=MAX_FILE_BYTES => fs::read(path),
            _ => Err(std::io::Error::other("it is larger than 128 MiB")),
        };
        let plugin = read().map_err(|error| error.to_string()).and_then(|bytes| Self::from_bytes(bytes.into()));
        plugin.map_err(|cause| format!("cannot load the plugin {}: {cause}", path.display()))
    }

    /// Reads the manifest, and runs nothing.
    pub fn from_bytes(bytes: Cow<'static, [u8]>) -> Result<Self, String> {
        if !Parser::is_component(&bytes) {
            return Err("it is not a WebAssembly component; build it for the target wasm32-wasip2".into());
        }
        let mut manifest = None;
        for payload in Parser::new(0).parse_all(&bytes) {
            match payload.map_err(|error| format!("it is damaged or cut short ({error})"))? {
                Payload::CustomSection(section) if section.name() == manifest::SECTION => {
                    manifest = Some(Manifest::parse(section.data())?);
                }
                _ => {}
            }
        }
        let manifest = manifest.ok_or_else(|| format!("it has no '{}' section", manifest::SECTION))?;
        Ok(Self(Arc::new(Loaded { manifest, bytes, component: OnceCell::new() })))
    }

    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    pub(crate) async fn component(&self, runtime: &Runtime) -> Result<&Component> {
        let compile = || async {
            let (plugin, runtime) = (self.clone(), runtime.clone());
            let compile = move || compile(&runtime.0.wasm.engine, &plugin.0.bytes, &runtime.0.options.cache_directory);
            tokio::task::spawn_blocking(compile).await?
        };
        let component = self.0.component.get_or_try_init(compile).await;
        component.map_err(|error| Error::Plugin(format!("plugin {} does not compile: {error:#}", self.manifest().id)))
    }
}

/// The cache only saves time, so trouble with it is never an error.
fn compile(engine: &Engine, bytes: &[u8], cache: &Path) -> wasmtime::Result<Component> {
    let mut compatibility = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compatibility);
    let file = cache.join(format!("{}-{:016x}.cwasm", hex::encode(Sha256::digest(bytes)), compatibility.finish()));
    if let Some(component) = load(engine, &file) {
        return Ok(component);
    }
    let component = Component::new(engine, bytes)?;
    if let Err(error) = save(&component, cache, &file) {
        tracing::debug!(%error, "the compiled plugin was not cached");
    }
    Ok(component)
}

#[expect(unsafe_code, reason = "wasmtime cannot check machine code")]
fn load(engine: &Engine, path: &Path) -> Option<Component> {
    let mut file = fs::File::open(path).ok()?;
    let metadata = file.metadata().ok()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return None;
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    // SAFETY: only this user can have written the file, and `save` writes it whole or not at all.
    unsafe { Component::deserialize(engine, bytes) }.ok()
}

fn save(component: &Component, cache: &Path, path: &Path) -> wasmtime::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    let mut file = tempfile::NamedTempFile::new_in(cache)?;
    file.write_all(&component.serialize()?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
