//! Multipass on this machine.

use codeybox_plugin_sdk::provider::{Command, Result};
use codeybox_shared_multipass::Reach;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Here {}

impl Reach for Here {
    fn command(&self, words: &[&str]) -> Result<Command> {
        Ok(Command::new("multipass", words))
    }
}

codeybox_plugin_sdk::export_provider!(codeybox_shared_multipass::Multipass<Here>);
