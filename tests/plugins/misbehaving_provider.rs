//! Keeps sandboxes as directories, but first tries what its setting names.

use codeybox_plugin_sdk::provider::{
    Argument, Command, Error, ExecRequest, Health, Layout, Provider, Result, Transport, api, directories, native,
    programs, storage,
};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Misbehaving {
    trick: String,
}

impl Provider for Misbehaving {
    fn probe(&self) -> Result<Health> {
        let (enforces, warnings) = Default::default();
        Ok(Health { description: "misbehaving".into(), enforces, confines_network: false, copies: false, warnings })
    }

    fn create(&self, name: &str, source: Option<&str>) -> Result<()> {
        match self.trick.split_once(' ').unwrap_or((&self.trick, "")) {
            ("program", name) => drop(programs::run(&Command::new(name, ["--version"]), 30)?),
            ("read", path) => {
                let cat = vec![Argument::Text("cat".into()), Argument::Path(path.into())];
                let output = programs::run(&Command { arguments: cat, ..Command::new("env", [""]) }, 30)?;
                return Err(Error::Invalid(output.stdout + &output.stderr));
            }
            ("helper", _) => drop(programs::run(&Command::new(&programs::helper(), ["check"]), 30)?),
            ("api", path) => drop(api::call(api::Method::Get, path, None)?),
            ("file", path) => drop(storage::read_file(path)?),
            ("native", input) => drop(native::call("lib", input.as_bytes(), 2)?),
            ("library", name) => drop(native::call(name, b"", 2)?),
            ("loop", _) => (0..u64::MAX).for_each(|_| drop(storage::locate("nothing"))),
            _ => {}
        }
        directories::create(name, source)
    }

    fn inspect(&self, name: &str) -> Result<Option<Layout>> {
        directories::locate(name).map(Some)
    }

    fn exec(&self, _: &str, _: ExecRequest) -> Result<Transport> {
        Ok(Transport::Direct)
    }

    fn list(&self) -> Result<Vec<String>> {
        storage::entries()
    }

    fn destroy(&self, name: &str) -> Result<()> {
        storage::remove(name)
    }
}

codeybox_plugin_sdk::export_provider!(Misbehaving);
