//! The settings of sandboxes that are whole machines, and what becomes of them at shutdown.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Argv, Minutes, Seconds, Span};

section!(Guests {
    /// A command, as a list of words. It runs as root in a new guest, before the agents' programs are installed.
    provision: Option<Argv> = None,
    /// For `Provision`, and again for installing the agents' programs.
    provision_timeout_minutes: Minutes = Minutes::new(30),
    /// The entry of `SandboxNetworkProfiles` that provisioning may reach. With none, any public host.
    network_profile: Option<String> = None,
    /// Variables for every command, such as `PATH`. The agent can read them.
    env: BTreeMap<String, String> = BTreeMap::new(),
    /// After this long without a word from the helper in a guest, its command is lost. The helper speaks six times as
    /// often.
    silence_timeout: Span = Span::seconds(60),
    /// How long a provider's good or bad health is believed.
    health_check_interval: Span = Span::seconds(30),
});

section!(Shutdown {
    /// How long workers may go on before they are checkpointed. A second signal cuts it short.
    grace_seconds: Seconds = Seconds::new(60),
    /// What becomes of the guest of an unfinished turn: it is stopped, suspended with its memory, or destroyed.
    sandbox_teardown_mode: Teardown = Teardown::Stop,
    /// Added to the minute for checkpoints, under `Stop` and `Dispose`.
    sandbox_teardown_timeout: Span = Span::seconds(20),
    /// Added to the minute for checkpoints, under `Suspend`.
    sandbox_suspend_timeout: Span = Span::seconds(1800),
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Teardown {
    Stop,
    Suspend,
    Dispose,
}

impl Shutdown {
    pub fn teardown_budget(&self) -> Duration {
        if self.sandbox_teardown_mode == Teardown::Suspend {
            self.sandbox_suspend_timeout.0
        } else {
            self.sandbox_teardown_timeout.0
        }
    }
}
