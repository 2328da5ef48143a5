//! A provider as someone built it for interface 1.0.0, with no SDK. It must keep running, unchanged.

use codeybox::plugin::{
    api, native, programs, settings, storage,
    types::{Argument, Command, Error},
};
use exports::codeybox::plugin::provider::{ExecRequest, Guest, Health, Layout, Transport};

wit_bindgen::generate!({ path: "../../wit/released/1.0.0", world: "provider-plugin" });

const PARTS: [&str; 3] = ["work", "home", "vault"];

pub struct Frozen;

fn env(arguments: Vec<Argument>) -> Command {
    Command { program: "env".into(), arguments, limits: None }
}

impl Guest for Frozen {
    /// Calls each import that the rest does not, so that all of them must still link.
    fn probe() -> Result<Health, Error> {
        storage::write_file("settings", &settings::get())?;
        programs::run(&env(Vec::new()), 30)?;
        let refused = [api::call(api::Method::Get, "/", None).is_err(), native::call("none", &[], 1).is_err()];
        let description = format!("frozen {} {refused:?}", storage::read_file("settings")?);
        let warnings = programs::missing_limits().into_iter().collect();
        Ok(Health { description, enforces: Vec::new(), confines_network: false, copies: true, warnings })
    }

    fn create(name: String, source: Option<String>) -> Result<(), Error> {
        if let Some(source) = source {
            return storage::copy(&source, &name, false);
        }
        storage::make_directory(&name)?;
        PARTS.iter().try_for_each(|part| storage::make_directory(&format!("{name}/{part}")))
    }

    fn inspect(name: String) -> Result<Option<Layout>, Error> {
        let [work, home, vault] = PARTS.map(|part| storage::locate(&format!("{name}/{part}")));
        Ok(Some(Layout { work: work?, home: home?, vault: vault? }))
    }

    fn exec(_: String, _: ExecRequest) -> Result<Transport, Error> {
        Ok(Transport::Program(env(vec![Argument::Path(programs::helper()), Argument::Text("run".into())])))
    }

    fn stop(_: String, _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn list() -> Result<Vec<String>, Error> {
        storage::entries()
    }

    fn destroy(name: String) -> Result<(), Error> {
        storage::remove(&name)
    }
}

#[cfg(target_family = "wasm")]
export!(Frozen);
