//! A provider plugin: how to make sandboxes, and how to start the host's helper in one. This one keeps a sandbox in
//! three directories and runs its commands under `nice`. Put a program that isolates in the place of `nice`.

use codeybox_plugin_sdk::provider::{
    Argument, Command, Error, ExecRequest, Health, Layout, Provider, Result, Transport, directories, programs, storage,
};
use serde::Deserialize;

/// The manifest's `settings`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Nice {
    niceness: u32,
}

impl Nice {
    fn command(&self) -> Command {
        Command::new("nice", ["-n", &self.niceness.to_string()])
    }
}

impl Provider for Nice {
    fn probe(&self) -> Result<Health> {
        let mut trial = self.command();
        trial.arguments.push(Argument::Text("/bin/true".into()));
        let output = programs::run(&trial, 30)?;
        if output.exit_code != Some(0) {
            return Err(Error::Invalid(format!("nice does not work here: {}", output.stderr.trim())));
        }
        Ok(Health {
            description: format!("plain processes at niceness {}", self.niceness),
            enforces: Vec::new(),
            confines_network: false,
            copies: true,
            warnings: vec!["agents can do all that this user can".into()],
        })
    }

    fn create(&self, name: &str, source: Option<&str>) -> Result<()> {
        directories::create(name, source)
    }

    fn inspect(&self, name: &str) -> Result<Option<Layout>> {
        directories::locate(name).map(Some)
    }

    fn exec(&self, _name: &str, _request: ExecRequest) -> Result<Transport> {
        let mut command = self.command();
        command.arguments.extend([Argument::Path(programs::helper()), Argument::Text("run".into())]);
        Ok(Transport::Program(command))
    }

    fn list(&self) -> Result<Vec<String>> {
        storage::entries()
    }

    fn destroy(&self, name: &str) -> Result<()> {
        storage::remove(name)
    }
}

codeybox_plugin_sdk::export_provider!(Nice);
