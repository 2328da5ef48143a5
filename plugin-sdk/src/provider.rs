//! Sandbox provider plugins. `wit/provider.wit` documents the types.

pub mod directories;

use std::marker::PhantomData;

use bindings::exports::codeybox::plugin::provider::Guest;
pub use bindings::{
    codeybox::plugin::{
        api, native, programs, storage,
        types::{Argument, Command, Error, Limits, Wait},
    },
    exports::codeybox::plugin::provider::{ExecRequest, Health, Layout, Role, Transport, Websocket},
};
use serde::de::DeserializeOwned;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "provider-plugin",
        pub_export_macro: true,
        export_macro_name: "export_provider_world",
        additional_derives: [PartialEq],
    });
}

pub type Result<T> = std::result::Result<T, Error>;

/// One kind of sandbox. A provider remembers nothing between calls, so the type holds just the manifest's `settings`.
pub trait Provider: DeserializeOwned {
    fn probe(&self) -> Result<Health>;

    fn create(&self, name: &str, source: Option<&str>) -> Result<()>;

    fn inspect(&self, name: &str) -> Result<Option<Layout>>;

    fn exec(&self, name: &str, request: ExecRequest) -> Result<Transport>;

    /// Only a guest that uses CPU or memory between commands needs this.
    fn stop(&self, _name: &str, _suspend: bool) -> Result<()> {
        Ok(())
    }

    fn list(&self) -> Result<Vec<String>>;

    /// `NotFound` counts as success.
    fn destroy(&self, name: &str) -> Result<()>;
}

/// Makes `$provider` the plugin that this crate builds.
#[macro_export]
macro_rules! export_provider {
    ($provider:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Plugin = $crate::provider::Exported<$provider>;
    $crate::provider::bindings::export_provider_world!(Plugin with_types_in $crate::provider::bindings);
        };
    };
}

#[doc(hidden)]
pub struct Exported<P>(PhantomData<P>);

impl<P: Provider> Exported<P> {
    fn configured() -> Result<P> {
        let settings = bindings::codeybox::plugin::settings::get();
        serde_json::from_str(&settings).map_err(|error| Error::Invalid(error.to_string()))
    }
}

impl<P: Provider> Guest for Exported<P> {
    fn probe() -> Result<Health> {
        Self::configured()?.probe()
    }

    fn create(name: String, source: Option<String>) -> Result<()> {
        Self::configured()?.create(&name, source.as_deref())
    }

    fn inspect(name: String) -> Result<Option<Layout>> {
        Self::configured()?.inspect(&name)
    }

    fn exec(name: String, request: ExecRequest) -> Result<Transport> {
        Self::configured()?.exec(&name, request)
    }

    fn stop(name: String, suspend: bool) -> Result<()> {
        Self::configured()?.stop(&name, suspend)
    }

    fn list() -> Result<Vec<String>> {
        Self::configured()?.list()
    }

    fn destroy(name: String) -> Result<()> {
        match Self::configured()?.destroy(&name) {
            Err(Error::NotFound(_)) => Ok(()),
            other => other,
        }
    }
}

/// Reads the JSON that `who` answered with.
pub fn parse<T: DeserializeOwned>(who: &str, json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::Unavailable(format!("{who} gave an answer that cannot be read: {error}")))
}

impl Command {
    pub fn new(program: &str, words: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let arguments = words.into_iter().map(|word| Argument::Text(word.as_ref().into())).collect();
        Self { program: program.into(), arguments, limits: None }
    }
}
