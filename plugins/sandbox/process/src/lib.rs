//! Plain processes in private directories, for machines that are themselves the sandbox.

use codeybox_plugin_sdk::provider::{
    Argument, Command, Error, ExecRequest, Health, Layout, Provider, Transport, directories, host,
};

pub struct Process;

impl Provider for Process {
    fn probe() -> Result<Health, Error> {
        let warning = "agents can read, change and reach everything that this user can; use a provider that isolates";
        Ok(Health {
            description: "plain processes".into(),
            enforces: Vec::new(),
            confines_network: false,
            copies: true,
            warnings: vec![warning.into()],
        })
    }

    fn create(name: String, source: Option<String>) -> Result<(), Error> {
        directories::create(&name, source.as_deref())
    }

    fn inspect(name: String) -> Result<Option<Layout>, Error> {
        directories::locate(&name).map(Some)
    }

    fn exec(_name: String, _request: ExecRequest) -> Result<Transport, Error> {
        Ok(Transport::Program(Command { program: None, arguments: vec![Argument::Text("run".into())], limits: None }))
    }

    fn stop(_name: String, _suspend: bool) -> Result<(), Error> {
        Ok(())
    }

    fn list() -> Result<Vec<String>, Error> {
        host::entries()
    }

    fn destroy(name: String) -> Result<(), Error> {
        host::remove(&name)
    }
}

codeybox_plugin_sdk::export_provider!(Process);
