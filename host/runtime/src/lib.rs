//! Runs WebAssembly plugins, and does for them what their manifests ask: plugins decide, the host acts.
//!
//! Callers get plain values, [`Agent`] and [`Provider`], and never see wasmtime.

mod agent;
pub mod conformance;
mod instance;
pub mod native;
mod plugin;
mod process;
mod provider;

use std::{path::PathBuf, sync::Arc};

pub use agent::{Account, Agent, AgentEvent, AgentRun, Launch, Outcome, Quota, Source, Turn, Usage, UsageScope};
pub use codeybox_guest::{Exit, GATEWAY_PLACEHOLDER, Vitals};
use codeybox_model::{FailureKind, Halt};
pub use plugin::{INTERFACE_VERSION, MAX_FILE_BYTES, Plugin};
pub use process::{
    Signal, Streams,
    toolchains::{find_program, is_installed},
};
pub use provider::{Api, Command, Health, Layout, Provider, ProviderSetup, Role, Sandbox};

use crate::{instance::Wasm, process::Launcher, provider::Fences};

/// The variable that marks every process a service starts, so that the next service can end any that are left.
pub const OWNER_VARIABLE: &str = "CODEYBOX_OWNER";

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The sandbox does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    /// A limit was reached, and frees up after this long.
    #[error("{0}")]
    Busy(String, std::time::Duration),
    /// It will not work until the operator changes something.
    #[error("{0}")]
    Invalid(String),
    /// The plugin trapped or broke a limit. Only this one call failed.
    #[error("{0}")]
    Plugin(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound(message) | Error::Unavailable(message) => Self::Transient(message),
            Error::Busy(message, wait) => Self::Postponed {
                what: format!("room at the sandbox provider ({message})"),
                until: codeybox_model::after(chrono::Utc::now(), wait),
            },
            Error::Invalid(message) => Self::failed(FailureKind::Configuration, message),
            Error::Plugin(message) => Self::failed(FailureKind::Infrastructure, message),
        }
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

pub struct Options {
    /// Holds the guest helper and each provider's private directory.
    pub state_directory: PathBuf,
    /// Holds compiled plugins. Services may share it, and it may be deleted at any time.
    pub cache_directory: PathBuf,
    pub guest_helper: &'static [u8],
    /// Tells this service's processes and control groups from another's.
    pub owner: u64,
    /// Whom sandboxes run as when the service is root.
    pub sandbox_user: u32,
}

#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    wasm: Wasm,
    launcher: Launcher,
    fences: Fences,
    options: Options,
    /// Tells this build's helper from another's in a guest.
    helper_version: std::sync::OnceLock<String>,
}

impl Runtime {
    /// Compiles nothing: each plugin is compiled, or loaded from the cache, on its first call.
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            wasm: Wasm::new()?,
            launcher: Launcher::new(&options)?,
            fences: Fences::default(),
            helper_version: Default::default(),
            options,
        })))
    }

    /// Removes the control groups of an earlier run. Call it before anything is started.
    pub async fn clear_leftovers(&self) {
        self.0.launcher.clear_leftovers().await;
    }
}
