//! The API key: given in the environment, or generated into a file that the local client finds.

use std::{
    env, fs,
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use codeybox_engine::backup::KEY_FILE as FILE;
use codeybox_model::secrets::Secret;
use uuid::Uuid;

use crate::sources::default_state_directory;

pub const VARIABLE: &str = "CODEYBOX_API_KEY";

pub fn from_environment() -> Option<String> {
    env::var(VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

/// The service's key, and its file if it has one.
pub fn for_service(state_directory: &Path) -> Result<(Secret, Option<PathBuf>)> {
    let file = state_directory.join(FILE);
    let (key, source) = match from_environment() {
        Some(key) => (key, None),
        None => {
            generate(state_directory, &file).with_context(|| {
                format!("cannot write {}; set StateDirectory to a directory that this user can write", file.display())
            })?;
            (read(&file).with_context(|| format!("cannot read {}", file.display()))?, Some(file))
        }
    };
    let name = source.as_ref().map_or(VARIABLE.into(), |file| file.display().to_string());
    let key = Secret::new(key);
    key.check_as_api_key().map_err(|rule| anyhow!("{name} {rule}; remove it to have one generated"))?;
    Ok((key, source))
}

pub fn random() -> Secret {
    Secret::new(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()))
}

fn generate(directory: &Path, file: &Path) -> Result<()> {
    if file.exists() {
        return Ok(());
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    // Readable only by its owner, and in place whole or not at all.
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(draft, "{}", random().expose())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(error) if !file.exists() => Err(error.into()),
        _ => Ok(()),
    }
}

fn read(file: &Path) -> std::io::Result<String> {
    Ok(fs::read_to_string(file)?.trim().into())
}

fn signpost(port: u16) -> Option<PathBuf> {
    Some(default_state_directory().ok()?.join(format!("ports/{port}")))
}

/// Lets this user's client find the key by the port alone, wherever the state directory is. It is only a convenience.
pub fn leave_signpost(port: u16, file: &Path) {
    let Some(link) = signpost(port) else { return };
    let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(link.parent().unwrap_or(&link));
    let _ = fs::remove_file(&link);
    let _ = std::os::unix::fs::symlink(file, link);
}

pub fn in_directory(state_directory: &Path) -> Option<String> {
    read(&state_directory.join(FILE)).ok()
}

pub fn by_port(port: u16) -> Option<String> {
    read(&signpost(port)?).ok()
}
