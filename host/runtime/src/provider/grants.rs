//! The interfaces that a provider imports. Each function first checks that the plugin has the grant for it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use codeybox_model::manifest::{Grant, Isolation};
use reqwest::Url;
use tokio::sync::OwnedMutexGuard;
use wasmtime::component::{HasSelf, Linker};

use super::{
    Api, Provider,
    bindings::{
        ProviderPlugin,
        codeybox::plugin::{
            api::{self, Method, Response},
            native,
            programs::{self, Output},
            settings, storage,
            types::{self, Argument, Command, Error},
        },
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
        ProviderPlugin::add_to_linker::<_, HasSelf<Self>>(linker, |state| &mut state.grants)
    }

    /// `turn` is held until the last of the program's processes is gone.
    pub(super) fn spawn(
        &self,
        command: Command,
        toolchains: &[String],
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Child, Error> {
        let name = command.program;
        if !self.0.needs.programs.contains(&name) {
            return Err(self.denied(&format!("run {name}"), Grant::Program(name)));
        }
        let program =
            find_program(&name).ok_or_else(|| Error::Invalid(format!("{name} is not on the service's PATH")))?;
        let arguments = command.arguments.into_iter().map(|argument| match argument {
            Argument::Path(path) if toolchains.contains(&path) || self.may_reach(&path) => Word::Path(path.into()),
            Argument::Text(text) | Argument::Path(text) => Word::Text(text),
        });
        let limits = command.limits.map(|l| Limits { memory_bytes: l.memory_bytes, processes: l.processes });
        self.launch(program, arguments.collect(), limits, turn)
    }

    /// Root opens a way to a path only if the host or the operator chose it. Any other is left to its permissions.
    fn may_reach(&self, path: &str) -> bool {
        let is_stored = || {
            self.storage()
                .is_ok_and(|storage| Path::new(path).canonicalize().is_ok_and(|real| real.starts_with(storage.root)))
        };
        self.launcher().helper == Path::new(path) || self.0.written.iter().any(|text| text == path) || is_stored()
    }

    pub(super) fn spawn_helper(&self, turn: OwnedMutexGuard<()>) -> Result<Child, Error> {
        if self.0.needs.isolation != Isolation::None {
            return Err(self.denied("run commands outside any sandbox", Grant::Isolation(Isolation::None)));
        }
        self.launch(self.launcher().helper.clone(), vec![Word::Text("run".into())], None, Some(turn))
    }

    fn launch(
        &self,
        program: PathBuf,
        arguments: Vec<Word>,
        limits: Option<Limits>,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Child, Error> {
        let spawned = self.launcher().spawn(program, arguments, &self.0.environment, self.user(), limits, turn);
        spawned.map_err(|error| Error::Unavailable(format!("cannot start a sandbox: {error}")))
    }

    /// The API, if `path` is one of its.
    pub(super) fn api(&self, path: &str) -> Result<&Api, Error> {
        let granted = self.0.api.as_ref();
        granted.filter(|api| api.address(path).is_some()).ok_or_else(|| {
            let wanted = Url::options().base_url(granted.map(|api| &api.url)).parse(path).and_then(|url| url.join("/"));
            let grant = wanted.map_or("api URL".into(), |url| Grant::Api { url, from: Vec::new() }.to_string());
            self.denied(&format!("call {path:?}"), grant)
        })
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
            return Err(self.denied("keep files", Grant::Storage));
        }
        let root: PathBuf = self.0.runtime.0.options.state_directory.join("sandboxes").join(&self.0.key);
        Ok(Storage { root, user: self.user(), launcher: self.launcher() })
    }

    fn denied(&self, what: &str, grant: impl std::fmt::Display) -> Error {
        let id = &self.0.plugin.manifest().id;
        Error::Invalid(format!(
            "plugin {id} may not {what}: that needs the grant \"{grant}\", which its manifest does not ask for"
        ))
    }
}

impl types::Host for Grants {}

impl settings::Host for Grants {
    async fn get(&mut self) -> String {
        self.0.settings.clone()
    }
}

impl programs::Host for Grants {
    async fn run(&mut self, command: Command, timeout_seconds: u32) -> Result<Output, Error> {
        let late = Error::Unavailable(format!("{} did not finish within {timeout_seconds} s", command.program));
        let output = tokio::time::timeout(
            Duration::from_secs(timeout_seconds.into()),
            process::collect(self.spawn(command, &[], None)?),
        );
        let (exit_code, stdout, stderr) = output.await.map_err(|_| late)?;
        Ok(Output { exit_code, stdout, stderr })
    }

    async fn helper(&mut self) -> String {
        self.launcher().helper.display().to_string()
    }

    async fn missing_limits(&mut self) -> Option<String> {
        self.launcher().missing_limits()
    }
}

impl storage::Host for Grants {
    async fn locate(&mut self, path: String) -> Result<String, Error> {
        self.storage()?.locate(&path)
    }

    async fn make_directory(&mut self, path: String) -> Result<(), Error> {
        self.storage()?.make_directory(&path)
    }

    async fn write_file(&mut self, path: String, content: String) -> Result<(), Error> {
        self.storage()?.write_file(&path, &content)
    }

    async fn read_file(&mut self, path: String) -> Result<String, Error> {
        self.storage()?.read_file(&path)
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

impl api::Host for Grants {
    async fn call(&mut self, method: Method, path: String, json: Option<String>) -> Result<Response, Error> {
        self.api(&path)?.call(method, &path, json).await
    }
}

impl native::Host for Grants {
    async fn call(&mut self, library: String, input: Vec<u8>, timeout_seconds: u32) -> Result<Vec<u8>, Error> {
        let Some(helper) = self.0.native_helpers.get(&library) else {
            return Err(self.denied(&format!("call the library {library}"), Grant::Native(library)));
        };
        let call = crate::native::call(self.launcher(), helper, &self.0.environment, &input);
        let what = format!("the native helper '{library}' of plugin {}", self.0.plugin.manifest().id);
        match tokio::time::timeout(Duration::from_secs(timeout_seconds.into()), call).await {
            Ok(reply) => reply.map_err(|why| Error::Invalid(format!("{what} {why}"))),
            Err(_) => Err(Error::Unavailable(format!("{what} did not answer within {timeout_seconds} s"))),
        }
    }
}
