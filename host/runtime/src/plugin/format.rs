//! A plugin's file is a WebAssembly component with its manifest in a custom section.

use codeybox_model::manifest::{Manifest, SECTION};
use semver::Version;
use wasm_encoder::{ComponentSection, CustomSection};
use wasmparser::{Parser, Payload};

/// The version in `wit/`.
pub const INTERFACE_VERSION: Version = Version::new(1, 0, 0);
const PACKAGE: &str = "codeybox:plugin/";

pub fn with_manifest(mut component: Vec<u8>, manifest: &[u8]) -> Vec<u8> {
    CustomSection { name: SECTION.into(), data: manifest.into() }.append_to_component(&mut component);
    component
}

/// The manifest, and the version of the interface that the plugin was built for.
pub fn read(bytes: &[u8]) -> Result<(Manifest, Version), String> {
    if Parser::is_core_wasm(bytes) {
        return Err("it is a core module, not a WebAssembly component; build it for the target wasm32-wasip2".into());
    }
    if !Parser::is_component(bytes) {
        return Err("it is not a WebAssembly component".into());
    }
    let (manifests, exports) = sections(bytes).map_err(|error| format!("it is damaged or cut short ({error})"))?;
    let ours = exports.iter().filter_map(|name| name.strip_prefix(PACKAGE)?.split_once('@'));
    let ours = Vec::from_iter(ours.filter_map(|(interface, version)| Some((interface, Version::parse(version).ok()?))));
    // Before the manifest is read, since a later interface may have keys that this one does not know.
    if let Some((_, version)) = ours.iter().find(|(_, version)| !is_supported(version)) {
        let fix = if *version > INTERFACE_VERSION { "upgrade CodeyBox" } else { "get a newer build of the plugin" };
        return Err(format!(
            "it was built for version {version} of the plugin interface, and this CodeyBox has {INTERFACE_VERSION}; {fix}"
        ));
    }
    let manifest = match manifests[..] {
        [manifest] => Manifest::parse(manifest)?,
        [] => return Err("it has no manifest: it is cut short, or was not made by `codeybox plugin build`".into()),
        _ => return Err("it has more than one manifest; build it from a component that has none".into()),
    };
    let kind = manifest.kind_name();
    match ours.into_iter().find(|(interface, _)| *interface == kind) {
        Some((_, version)) => Ok((manifest, version)),
        None => {
            Err(format!("its manifest's kind is {kind}, but it does not export {PACKAGE}{kind}@{INTERFACE_VERSION}"))
        }
    }
}

fn is_supported(version: &Version) -> bool {
    version.major == INTERFACE_VERSION.major
        && Version::new(version.major, version.minor, 0) <= INTERFACE_VERSION
        && version.pre.is_empty()
}

/// The outermost component's manifests and the names of its exports.
fn sections(bytes: &[u8]) -> wasmparser::Result<(Vec<&[u8]>, Vec<&str>)> {
    let (mut manifests, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::CustomSection(section) if depth == 1 && section.name() == SECTION => {
                manifests.push(section.data())
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                section.into_iter().try_for_each(|export| export.map(|export| exports.push(export.name.name)))?
            }
            _ => {}
        }
    }
    Ok((manifests, exports))
}
