//! Plain processes in private directories, for machines that are themselves the sandbox.

use codeybox_plugin_sdk::provider::{ExecRequest, Health, Layout, Provider, Result, Transport, directories, storage};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Process {}

impl Provider for Process {
    fn probe(&self) -> Result<Health> {
        let warning = "agents can read, change and reach everything that this user can; use a provider that isolates";
        Ok(Health {
            description: "plain processes".into(),
            enforces: Vec::new(),
            confines_network: false,
            copies: true,
            warnings: vec![warning.into()],
        })
    }

    fn create(&self, name: &str, source: Option<&str>) -> Result<()> {
        directories::create(name, source)
    }

    fn inspect(&self, name: &str) -> Result<Option<Layout>> {
        directories::locate(name).map(Some)
    }

    fn exec(&self, _name: &str, _request: ExecRequest) -> Result<Transport> {
        Ok(Transport::Direct)
    }

    fn list(&self) -> Result<Vec<String>> {
        storage::entries()
    }

    fn destroy(&self, name: &str) -> Result<()> {
        storage::remove(name)
    }
}

codeybox_plugin_sdk::export_provider!(Process);
