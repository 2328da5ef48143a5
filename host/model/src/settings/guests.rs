//! The settings of sandboxes that are whole machines, and what becomes of them at shutdown.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Argv, Minutes, Seconds, Span};

section!(Guests {
    /// Runs as root in a new guest, before the agents' programs are installed.
    provision: Option<Argv> = None,
    provision_timeout_minutes: Minutes = Minutes::new(30),
    /// Narrows the hosts that provisioning may reach.
    network_profile: Option<String> = None,
    env: BTreeMap<String, String> = BTreeMap::new(),
    silence_timeout: Span = Span::seconds(60),
    health_check_interval: Span = Span::seconds(30),
});

section!(Shutdown {
    grace_seconds: Seconds = Seconds::new(60),
    sandbox_teardown_mode: Teardown = Teardown::Stop,
    sandbox_teardown_timeout: Span = Span::seconds(20),
    sandbox_suspend_timeout: Span = Span::seconds(1800),
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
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
