//! A provider that calls a C library: before it makes a sandbox, it asks `disk.c` how much room there is.

use codeybox_plugin_sdk::provider::{
    self, Error, ExecRequest, Health, Layout, Provider, Result, Transport, Wait, directories, native, storage,
};
use serde::Deserialize;

/// An empty file, by which the file system of the sandboxes is found.
const MARKER: &str = "marker";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Roomy {
    min_free_megabytes: u64,
}

fn free_megabytes() -> Result<u64> {
    storage::write_file(MARKER, "")?;
    let reply = native::call("disk", storage::locate(MARKER)?.as_bytes(), 30)?;
    provider::parse("the helper", &String::from_utf8_lossy(&reply))
}

impl Provider for Roomy {
    fn probe(&self) -> Result<Health> {
        Ok(Health {
            description: format!("plain processes, with {} MiB free", free_megabytes()?),
            enforces: Vec::new(),
            confines_network: false,
            copies: true,
            warnings: vec!["agents can do all that this user can".into()],
        })
    }

    fn create(&self, name: &str, source: Option<&str>) -> Result<()> {
        match free_megabytes()? {
            free if free < self.min_free_megabytes => {
                Err(Error::Busy(Wait { message: format!("only {free} MiB are free"), seconds: 60 }))
            }
            _ => directories::create(name, source),
        }
    }

    fn inspect(&self, name: &str) -> Result<Option<Layout>> {
        directories::locate(name).map(Some)
    }

    fn exec(&self, _name: &str, _request: ExecRequest) -> Result<Transport> {
        Ok(Transport::Direct)
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(storage::entries()?.into_iter().filter(|name| name != MARKER).collect())
    }

    fn destroy(&self, name: &str) -> Result<()> {
        storage::remove(name)
    }
}

codeybox_plugin_sdk::export_provider!(Roomy);
