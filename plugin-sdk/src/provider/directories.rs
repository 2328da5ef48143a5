//! Sandboxes whose files are three directories in the provider's storage.

use super::{Error, Layout, Result, storage};

const PARTS: [&str; 3] = ["work", "home", "vault"];

pub fn create(name: &str, source: Option<&str>) -> Result<()> {
    storage::make_directory(name)?;
    PARTS.iter().try_for_each(|part| match source {
        Some(source) => storage::copy(&format!("{source}/{part}"), &format!("{name}/{part}"), *part == "vault"),
        None => storage::make_directory(&format!("{name}/{part}")),
    })
}

/// Their paths on the host.
pub fn locate(name: &str) -> Result<Layout> {
    let [work, home, vault] = PARTS.map(|part| format!("{name}/{part}"));
    // Only a missing checkout is "not found", for on that answer the host destroys what is left.
    let work = storage::locate(&work)?;
    let home =
        storage::locate(&home).or_else(|_| storage::make_directory(&home).and_then(|()| storage::locate(&home)))?;
    let vault = storage::locate(&vault).map_err(|_| Error::Invalid(format!("the vault beside {work} was deleted")))?;
    Ok(Layout { work, home, vault })
}
