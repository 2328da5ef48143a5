//! Sandbox provider plugins. `wit/provider.wit` documents the types.

pub use bindings::{
    codeybox::plugin::{
        host,
        types::{Argument, Command, Error, Limits, Wait},
    },
    exports::codeybox::plugin::provider::{ExecRequest, Guest as Provider, Health, Layout, Role, Transport, Websocket},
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

/// Makes `$provider` the plugin that this crate builds.
#[macro_export]
macro_rules! export_provider {
    ($provider:ident) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
    $crate::provider::bindings::export_provider_world!($provider with_types_in $crate::provider::bindings);
            $crate::embed_manifest!();
        };
    };
}

/// The manifest's `settings`, as the operator filled them in.
pub fn settings<T: DeserializeOwned>() -> Result<T, Error> {
    serde_json::from_str(&host::settings()).map_err(|error| Error::Invalid(error.to_string()))
}

/// Reads the JSON that `who` answered with.
pub fn parse<T: DeserializeOwned>(who: &str, json: &str) -> Result<T, Error> {
    serde_json::from_str(json)
        .map_err(|error| Error::Unavailable(format!("{who} gave an answer that cannot be read: {error}")))
}

pub fn missing_is_success(result: Result<(), Error>) -> Result<(), Error> {
    if let Err(Error::NotFound(_)) = result { Ok(()) } else { result }
}

impl Command {
    pub fn new(program: &str, words: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let arguments = words.into_iter().map(|word| Argument::Text(word.as_ref().into())).collect();
        Self { program: Some(program.into()), arguments, limits: None }
    }
}

/// Sandboxes whose files are three directories on the host.
pub mod directories {
    use super::{Error, Layout, host};

    const PARTS: [&str; 3] = ["work", "home", "vault"];

    pub fn create(name: &str, source: Option<&str>) -> Result<(), Error> {
        host::make_directory(name)?;
        PARTS.iter().try_for_each(|part| match source {
            Some(source) => host::copy(&format!("{source}/{part}"), &format!("{name}/{part}"), *part == "vault"),
            None => host::make_directory(&format!("{name}/{part}")),
        })
    }

    /// Their paths on the host.
    pub fn locate(name: &str) -> Result<Layout, Error> {
        let [work, home, vault] = PARTS.map(|part| format!("{name}/{part}"));
        // Only a missing checkout is "not found", for on that answer the host destroys what is left.
        let work = host::locate(&work)?;
        let home = host::locate(&home).or_else(|_| host::make_directory(&home).and_then(|()| host::locate(&home)))?;
        let vault = host::locate(&vault).map_err(|_| Error::Invalid(format!("the vault beside {work} was deleted")))?;
        Ok(Layout { work, home, vault })
    }
}
