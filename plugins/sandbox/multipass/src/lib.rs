//! Multipass on this machine.

use codeybox_plugin_sdk::provider::{Command, Error};
use codeybox_shared_multipass::{Multipass, Reach};

pub struct Here;

impl Reach for Here {
    fn command(words: &[&str]) -> Result<Command, Error> {
        Ok(Command::new("multipass", words))
    }
}

pub type Local = Multipass<Here>;

codeybox_plugin_sdk::export_provider!(Local);
