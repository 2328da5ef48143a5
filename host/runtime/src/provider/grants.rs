//! The `host` interface. Each function first checks that the plugin's manifest asked for it.

use std::{path::PathBuf, time::Duration};

use tokio::sync::OwnedMutexGuard;
use wasmtime::component::{HasSelf, Linker};

use super::{
    Api, Provider,
    bindings::codeybox::plugin::{
        host::{self, Method, Output, Response},
        types::{self, Argument, Command, Error},
    },
    storage::Storage,
};
use crate::{
    find_program,
    instance::State,
    process::{self, Child, Launcher, Limits, Word},
};

pub struct Grants(Provider);

impl Grants {
    pub fn new(provider: Provider) -> Self {
        Self(provider)
    }

    pub fn link(linker: &mut Linker<State<Self>>) -> wasmtime::Result<()> {
        types::add_to_linker::<_, HasSelf<Self>>(linker, |state| &mut state.grants)?;
        host::add_to_linker::<_, HasSelf<Self>>(linker, |state| &mut state.grants)
    }

    /// `turn` is held until the last of the program's processes is gone.
    pub(super) fn spawn(&self, command: Command, turn: Option<OwnedMutexGuard<()>>) -> Result<Child, Error> {
        let program = match &command.program {
            None => self.launcher().helper.clone(),
            Some(name) if self.0.needs.programs.contains(name) => {
                find_program(name).ok_or_else(|| Error::Invalid(format!("{name} is not on the service's PATH")))?
            }
            Some(name) => return Err(self.denied(&format!("run {name}"), &format!("\"programs\": [\"{name}\"]"))),
        };
        let arguments = command.arguments.into_iter().map(|argument| match argument {
            Argument::Text(text) => Word::Text(text),
            Argument::Path(path) => Word::Path(path.into()),
        });
        let limits = command.limits.map(|l| Limits { memory_bytes: l.memory_bytes, processes: l.processes });
        let spawned =
            self.launcher().spawn(program, arguments.collect(), &self.0.environment, self.user(), limits, turn);
        spawned.map_err(|error| Error::Unavailable(format!("cannot start a sandbox: {error}")))
    }

    pub(super) fn api(&self) -> Result<&Api, Error> {
        self.0.api.as_ref().ok_or_else(|| self.denied("use the network", "an \"api\""))
    }

    fn launcher(&self) -> &Launcher {
        &self.0.runtime.0.launcher
    }

    /// Whom to act as, if not as the service's own user.
    fn user(&self) -> Option<u32> {
        let drop_root = self.0.needs.unprivileged && rustix::process::geteuid().is_root();
        drop_root.then_some(self.0.runtime.0.options.sandbox_user)
    }

    fn storage(&self) -> Result<Storage<'_>, Error> {
        if !self.0.needs.storage {
            return Err(self.denied("keep files", "\"storage\": true"));
        }
        let root: PathBuf = self.0.runtime.0.options.state_directory.join("sandboxes").join(&self.0.key);
        Ok(Storage { root, user: self.user(), launcher: self.launcher() })
    }

    fn denied(&self, what: &str, grant: &str) -> Error {
        Error::Invalid(format!("plugin {} may not {what}: its manifest does not ask for {grant}", self.0.key))
    }
}

impl types::Host for Grants {}

impl host::Host for Grants {
    async fn settings(&mut self) -> String {
        self.0.settings.clone()
    }

    async fn helper(&mut self) -> String {
        self.launcher().helper.display().to_string()
    }

    async fn missing_limits(&mut self) -> Option<String> {
        self.launcher().missing_limits()
    }

    async fn run(&mut self, command: Command, timeout_seconds: u32) -> Result<Output, Error> {
        let late =
            format!("{} did not finish within {timeout_seconds} s", command.program.as_deref().unwrap_or("the helper"));
        let output = tokio::time::timeout(
            Duration::from_secs(timeout_seconds.into()),
            process::collect(self.spawn(command, None)?),
        );
        let (exit_code, stdout, stderr) = output.await.map_err(|_| Error::Unavailable(late))?;
        Ok(Output { exit_code, stdout, stderr })
    }

    async fn http(&mut self, method: Method, path: String, json: Option<String>) -> Result<Response, Error> {
        self.api()?.call(method, &path, json).await
    }

    async fn locate(&mut self, path: String) -> Result<String, Error> {
        self.storage()?.locate(&path)
    }

    async fn make_directory(&mut self, path: String) -> Result<(), Error> {
        self.storage()?.make_directory(&path)
    }

    async fn write_file(&mut self, path: String, content: String) -> Result<(), Error> {
        self.storage()?.write_file(&path, &content)
    }

    async fn copy(&mut self, source: String, target: String, share: bool) -> Result<(), Error> {
        self.storage()?.copy(&source, &target, share).await
    }

    async fn remove(&mut self, path: String) -> Result<(), Error> {
        self.storage()?.remove(&path).await
    }

    async fn entries(&mut self) -> Result<Vec<String>, Error> {
        self.storage()?.entries()
    }
}
