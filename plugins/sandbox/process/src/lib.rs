//! Plain processes in private directories, for machines that are themselves the sandbox.

use codeybox_plugin_sdk::provider::{
    Argument, Command, Error, ExecRequest, Health, Layout, Provider, directories, host,
};

pub struct Process;

impl Provider for Process {
    fn probe() -> Result<Health, Error> {
        let warning = "agents can read, change and reach everything that this user can; use a provider that isolates";
        Ok(Health { description: "plain processes".into(), confines_network: false, warnings: vec![warning.into()] })
    }

    fn create(name: String, source: Option<String>) -> Result<(), Error> {
        directories::create(&name, source.as_deref())
    }

    fn inspect(name: String) -> Result<Layout, Error> {
        directories::locate(&name)
    }

    fn exec(_name: String, _request: ExecRequest) -> Result<Command, Error> {
        Ok(Command { program: None, arguments: vec![Argument::Text("run".into())], limits: None })
    }

    fn list() -> Result<Vec<String>, Error> {
        host::entries()
    }

    fn destroy(name: String) -> Result<(), Error> {
        host::remove(&name)
    }
}

codeybox_plugin_sdk::export_provider!(Process);
