//! One sandbox. Only one thing happens in it at a time.
//!
//! Dropping a running [`Sandbox::exec`] ends its command, and whatever is asked of the sandbox next waits until the
//! last of that command's processes is gone. That is the fence: no caller can forget it.

use std::{path::Path, sync::Arc, time::Duration};

use codeybox_guest::{Exit, Start};
use codeybox_model::SandboxName;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Grants, Layout, Provider, Role, bindings::exports::codeybox::plugin::provider::ExecRequest};
use crate::{
    Error, OWNER_VARIABLE, Result, Signal, Streams,
    process::{self, Fence},
};

#[derive(Clone)]
pub struct Sandbox {
    provider: Provider,
    fence: Arc<Fence>,
    name: SandboxName,
}

/// A command to run in the checkout.
#[derive(Debug)]
pub struct Command {
    pub role: Role,
    pub argv: Vec<String>,
    /// The program whose files the sandbox must show, if it is not the first of `argv`.
    pub needs: Option<String>,
    /// Laid over HOME, PATH and the like.
    pub env: Vec<(String, String)>,
    /// Paths relative to HOME, with their contents.
    pub files: Vec<(String, String)>,
    pub gateway: bool,
    pub forwarded_ports: Vec<u16>,
    pub sample_interval: Option<Duration>,
}

impl Command {
    pub fn new(role: Role, argv: Vec<String>) -> Self {
        Self {
            role,
            argv,
            needs: None,
            env: Vec::new(),
            files: Vec::new(),
            gateway: false,
            forwarded_ports: Vec::new(),
            sample_interval: None,
        }
    }
}

impl Sandbox {
    pub(super) fn new(provider: Provider, fence: Arc<Fence>, name: SandboxName) -> Self {
        Self { provider, fence, name }
    }

    pub fn name(&self) -> &SandboxName {
        &self.name
    }

    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    /// Makes it empty, or as a copy of `source`. This finishes even if its caller stops waiting, so that a later
    /// [`destroy`](Self::destroy) finds all of it.
    pub async fn create(&self, source: Option<&SandboxName>) -> Result<()> {
        let (turn, sandbox, source) = (self.fence.clone().lock_owned().await, self.clone(), source.cloned());
        let create = tokio::spawn(async move {
            let _turn = turn;
            let mut instance = sandbox.provider.instantiate().await?;
            let (call, provider, store) = instance.begin();
            let source = source.as_ref().map(SandboxName::as_str);
            Ok(call.finish(provider.call_create(store, sandbox.name.as_str(), source)).await??)
        });
        create.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    /// Fails with [`Error::NotFound`] if the sandbox is gone. It may be called while a command runs.
    pub async fn layout(&self) -> Result<Layout> {
        let mut instance = self.provider.instantiate().await?;
        let (call, provider, store) = instance.begin();
        Ok(call.finish(provider.call_inspect(store, self.name.as_str())).await??)
    }

    pub async fn destroy(&self) -> Result<()> {
        let _turn = self.fence.lock().await;
        let mut instance = self.provider.instantiate().await?;
        let (call, provider, store) = instance.begin();
        Ok(call.finish(provider.call_destroy(store, self.name.as_str())).await??)
    }

    /// Runs a command to its end. If the link to it breaks first, the command is *lost*: [`Error::Unavailable`].
    pub async fn exec(
        &self,
        command: Command,
        streams: Streams<impl AsyncRead + Unpin, impl AsyncWrite + Unpin, impl AsyncWrite + Unpin>,
        on_signal: impl Fn(Signal),
    ) -> Result<Exit> {
        let turn = self.fence.clone().lock_owned().await;
        let runtime = &self.provider.0.runtime.0;
        let program = command.needs.as_ref().or(command.argv.first()).map_or("", String::as_str);
        let tools = match command.role {
            Role::Keeper => runtime.launcher.toolchains.only("git"),
            Role::Untrusted => runtime.launcher.toolchains.all_and(program),
        };
        let request = ExecRequest { role: command.role, toolchains: tools.mounts };
        let mut instance = self.provider.instantiate().await?;
        let (call, provider, store) = instance.begin();
        let layout = call.finish(provider.call_inspect(store, self.name.as_str())).await??;
        let (call, provider, store) = instance.begin();
        let launch = call.finish(provider.call_exec(store, self.name.as_str(), &request)).await??;
        drop(instance);

        let standard = [
            ("HOME", layout.home.as_str()),
            ("LANG", "C.UTF-8"),
            ("CODEYBOX_WORKSPACE", &layout.work),
            ("CODEYBOX_VAULT", &layout.vault),
            (OWNER_VARIABLE, &runtime.launcher.owner),
        ];
        let standard = standard.into_iter().map(|(name, value)| (name.into(), value.into()));
        let start = Start {
            argv: command.argv,
            env: standard.chain(tools.env).chain(command.env).collect(),
            // The agent may have locked the checkout against its own user.
            directory: if command.role == Role::Keeper { &layout.vault } else { &layout.work }.into(),
            files: command.files.into_iter().map(|(path, text)| (Path::new(&layout.home).join(path), text)).collect(),
            gateway: command.gateway,
            forwarded_ports: command.forwarded_ports,
            sample_interval: command.sample_interval,
        };
        let child = Grants::new(self.provider.clone()).spawn(launch, Some(turn))?;
        process::converse(child, &start, streams, on_signal).await
    }
}
