//! `codeybox serve`

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use codeybox_model::settings::Settings;
use listenfd::ListenFd;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api_key,
    sources::{ConfigFile, open_engine, state_directory},
    terminal, watcher,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode> {
    terminal::start_logging("warn,codeybox=info");
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let file = arguments.config.or_here().or_users();
    let keep_reloading = watcher::start(&file)?;
    let settings = file.settings()?;
    let directory = state_directory(&settings)?;
    let (key, key_file) = api_key::for_service(&directory)?;
    let config = file.resolve(settings.clone(), vec![key.clone()])?;
    let engine = open_engine(config, directory.clone(), true).await?;
    let listeners = listen(&settings).await?;
    let source = file.path.as_ref().map_or("none".into(), |path| path.display().to_string());
    tracing::info!(config = source, state = %directory.display(), "CodeyBox {}", env!("CARGO_PKG_VERSION"));
    if settings.projects.is_empty() {
        tracing::warn!("no project is configured; run `codeybox init` in a repository");
    }
    engine.start().await;

    let (closing, mut servers) = (CancellationToken::new(), JoinSet::new());
    for listener in listeners {
        let address = listener.local_addr()?;
        key_file.iter().for_each(|file| api_key::leave_signpost(address.port(), file));
        servers.spawn(codeybox_server::serve(listener, engine.clone(), key.clone(), closing.clone()));
        tracing::info!("listening on http://{address}");
    }
    key_file.inspect(|file| tracing::info!("the API key is in {}", file.display()));

    tokio::select! {
        () = stop_signal() => {}
        () = keep_reloading(engine.clone(), key) => {}
        // Nothing can be recorded, so there is nothing to wait for. The next start recovers what was running.
        why = engine.failed() => bail!("stopping, so that a supervisor can restart the service: {why}"),
    }
    let grace = engine.config().settings.shutdown.grace_seconds.0;
    tracing::info!(workers = engine.capacity().workers_busy, ?grace, "shutting down; a second signal ends the grace");
    engine.shut_down(async { drop(tokio::time::timeout(grace, stop_signal()).await) }).await;
    closing.cancel();
    servers.join_all().await.into_iter().collect::<Result<(), _>>()?;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// The sockets that a service manager handed over, or else new ones at `Urls`.
async fn listen(settings: &Settings) -> Result<Vec<TcpListener>> {
    let (mut inherited, mut listeners) = (ListenFd::from_env(), Vec::new());
    for index in 0..inherited.len() {
        if let Some(listener) = inherited.take_tcp_listener(index).context("the activation socket must be TCP")? {
            listener.set_nonblocking(true)?;
            listeners.push(TcpListener::from_std(listener)?);
        }
    }
    if listeners.is_empty() {
        for url in settings.listen_urls().map_err(|error| anyhow!(error))? {
            let bind = async { TcpListener::bind(&url.socket_addrs(|| None)?[..]).await };
            listeners.push(
                bind.await
                    .map_err(|error| anyhow!("cannot listen on {url}: {error}; free the port, or change Urls"))?,
            );
        }
    }
    Ok(listeners)
}
