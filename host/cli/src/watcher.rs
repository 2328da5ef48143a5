//! Reads the config again when its file changes, or on SIGHUP.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use codeybox_engine::Engine;
use codeybox_model::secrets::Secret;
use notify::{EventKind, RecursiveMode, Watcher};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
};

use crate::sources::ConfigFile;

/// Editors save in several steps.
const SETTLE: Duration = Duration::from_millis(50);

/// Starts watching at once, so that it can be called before the file is first read and miss no edit.
pub fn start(file: &ConfigFile) -> Result<impl AsyncFnOnce(Engine, Secret) + use<>> {
    let (file, changed, mut hangup) = (file.clone(), Arc::new(Notify::new()), signal(SignalKind::hangup())?);
    let watch_now = |file: &ConfigFile, changed: &Arc<Notify>| {
        let watcher = watch(file.path.as_deref()?, changed.clone());
        watcher.inspect_err(|error| tracing::warn!(%error, "the config file is reloaded only on SIGHUP")).ok()
    };
    let mut watcher = watch_now(&file, &changed);
    let mut last_read = file.text().ok();
    Ok(async move |engine: Engine, api_key: Secret| {
        loop {
            let forced = tokio::select! {
                _ = hangup.recv() => true,
                () = changed.notified() => false,
            };
            tokio::time::sleep(SETTLE).await;
            // A link may lead somewhere else by now.
            watcher = watch_now(&file, &changed).or(watcher.take());
            let text = file.text().ok();
            if std::mem::replace(&mut last_read, text) != last_read || forced {
                let read = file.settings().and_then(|settings| file.resolve(settings, vec![api_key.clone()]));
                engine.reload(read.map_err(|error| format!("{error:#}"))).await;
            }
        }
    })
}

/// Watches directories, because editors replace the file, and links may lead to it.
fn watch(path: &Path, changed: Arc<Notify>) -> Result<impl Watcher + use<>> {
    let places = [std::path::absolute(path)?, path.canonicalize()?];
    let names = places.clone().map(|place| place.file_name().map(ToOwned::to_owned));
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // A link that is swapped, as Kubernetes does, can have any name.
        let concerns_us =
            |path: &std::path::PathBuf| names.contains(&path.file_name().map(ToOwned::to_owned)) || path.is_symlink();
        if event.is_ok_and(|event| !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(concerns_us)) {
            changed.notify_one();
        }
    })?;
    for directory in places.iter().filter_map(|place| place.parent()) {
        watcher.watch(directory, RecursiveMode::NonRecursive)?;
    }
    Ok(watcher)
}
