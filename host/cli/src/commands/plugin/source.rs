//! Where a plugin that a command names comes from.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use codeybox_engine::config::Plugins;
use codeybox_model::settings::Settings;
use codeybox_runtime::{MAX_FILE_BYTES, Plugin};
use url::Url;

const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(600);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// An id is a word, and a file or a URL never is.
pub fn is_id(source: &str) -> bool {
    !source.contains(['/', '.'])
}

pub fn known(settings: &Settings) -> Result<Plugins> {
    Plugins::load(settings, codeybox_bundled::PLUGINS).map_err(|error| anyhow!(error))
}

pub async fn fetch(source: &str) -> Result<Plugin> {
    match Url::parse(source).ok().filter(|_| source.contains("://")) {
        Some(url) if url.scheme() == "https" => {
            let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
            let bytes = download(url).await.with_context(|| format!("cannot download {shown}"))?;
            Plugin::from_bytes(bytes).map_err(|why| anyhow!("cannot load the plugin {shown}: {why}"))
        }
        Some(_) => bail!("a plugin is downloaded only over https://, since anyone on the way could change it"),
        None => Plugin::from_file(Path::new(source)).map_err(|error| anyhow!(error)),
    }
}

async fn download(url: Url) -> Result<Vec<u8>> {
    let client = reqwest::Client::builder().https_only(true).timeout(DOWNLOAD_DEADLINE).read_timeout(LONGEST_SILENCE);
    let response = client.build()?.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let (mut response, mut bytes) = (response.map_err(reqwest::Error::without_url)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    }
    Ok(bytes)
}
