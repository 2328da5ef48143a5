//! Multipass on another machine, over ssh.

use codeybox_plugin_sdk::provider::{Command, Error, Result};
use codeybox_shared_multipass::Reach;
use serde::Deserialize;

/// ssh takes the first value of each, so the operator's `SshOptions` win, and these win over a config file. A
/// connection master of our own making would outlive its command, and hold its pipes open.
const OPTIONS: [&str; 10] = [
    "-T",
    "-oBatchMode=yes",
    "-oStrictHostKeyChecking=yes",
    "-oForwardAgent=no",
    "-oClearAllForwardings=yes",
    "-oControlMaster=no",
    "-oConnectTimeout=15",
    "-oServerAliveInterval=15",
    "-oServerAliveCountMax=3",
    "--",
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Ssh {
    destination: String,
    ssh_options: Vec<String>,
    program: String,
}

impl Reach for Ssh {
    fn command(&self, words: &[&str]) -> Result<Command> {
        let Self { destination, ssh_options, program } = self;
        // ssh joins its arguments with spaces for the far shell, so each is quoted here, once.
        let line = shlex::try_join([program.as_str()].into_iter().chain(words.iter().copied()));
        let line = line.map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Command::new("ssh", ssh_options.iter().map(String::as_str).chain(OPTIONS).chain([&**destination, &*line])))
    }
}

codeybox_plugin_sdk::export_provider!(codeybox_shared_multipass::Multipass<Ssh>);
