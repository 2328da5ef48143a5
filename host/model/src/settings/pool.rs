//! The settings of the worker pool, the sandbox classes and the store's upkeep.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Settings, Span};

section!(WorkerPool {
    max_concurrent_workers: Option<u32> = None,
    max_concurrent_sandboxes: Option<u32> = None,
    min_spawn_interval: Span = Span::seconds(0),
    prefer_in_flight_over_fresh: bool = true,
    dispatch_gate_acquisition_backoff: Span = Span::seconds(1),
    max_consecutive_dispatch_gate_timeouts_before_escalation: u32 = 10,
    no_progress_backoff_base: Span = Span(Duration::from_millis(500)),
    no_progress_backoff_max: Span = Span::seconds(15),
    max_no_progress_redispatches: u32 = 10,
});

section!(Watchdog {
    stall_timeout: Span = Span::seconds(600),
    check_interval: Span = Span::seconds(60),
    max_recovery_attempts: u32 = 2,
    recovery_verification_delay: Span = Span::seconds(5),
    orphaned_slot_max_age: Span = Span::seconds(1800),
});

section!(StuckProbe { sample_interval: Span = Span::seconds(30) });

section!(WriteGate {
    acquisition_timeout: Span = Span::seconds(5),
    max_hold_duration: Span = Span::seconds(5),
    max_queued_waiters: u32 = 1024,
    max_concurrent_read_connections: u32 = 64,
});

section!(Maintenance {
    enabled: bool = true,
    check_interval: Span = Span::seconds(6 * 3600),
    freelist_page_threshold: u32 = 100_000,
    vacuum_timeout: Span = Span::seconds(45),
});

section!(Retention {
    events: Span = Span::seconds(90 * 24 * 3600),
    logs: Span = Span::seconds(30 * 24 * 3600),
    idempotency_keys: Span = Span::seconds(24 * 3600),
    check_interval: Span = Span::seconds(3600),
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SandboxClass {
    pub id: String,
    pub display_name: Option<String>,
    pub members: Vec<SandboxMember>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SandboxMember {
    pub member_id: String,
    pub provider_kind: String,
    /// An entry of the plugin's `Hosts`.
    pub host_id: Option<String>,
    pub capacity: u32,
    #[serde(default)]
    pub preference_score: i32,
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// With none, or `*`, any.
    #[serde(default)]
    pub network_profiles: Vec<String>,
    /// The agents whose credentials may be used here. With none, or `*`, any.
    #[serde(default)]
    pub credentials: Vec<String>,
}

impl SandboxMember {
    pub fn provider(&self) -> String {
        provider_key(&self.provider_kind, self.host_id.as_deref())
    }
}

/// What a provider on one host is known by, such as `incus@rack-2`.
pub fn provider_key(plugin: &str, host: Option<&str>) -> String {
    host.map_or(plugin.into(), |host| format!("{plugin}@{host}"))
}

impl Settings {
    pub fn max_workers(&self) -> u32 {
        self.worker_pool.max_concurrent_workers.or(self.concurrency).unwrap_or(1)
    }

    /// A worker's next sandbox can overlap with its last one, which is destroyed in the background.
    pub fn fewest_sandboxes(&self) -> u32 {
        self.max_workers().saturating_mul(2)
    }

    pub fn max_sandboxes(&self) -> u32 {
        let of_members = self.sandbox_members().iter().fold(0, |sum: u32, member| sum.saturating_add(member.capacity));
        self.worker_pool.max_concurrent_sandboxes.map_or(of_members, |cap| cap.min(of_members))
    }

    /// With no classes configured, one member for `SandboxProvider`.
    pub fn sandbox_members(&self) -> Vec<SandboxMember> {
        if !self.sandbox_classes.is_empty() {
            return self.sandbox_classes.iter().flat_map(|class| class.members.clone()).collect();
        }
        let capacity = self.worker_pool.max_concurrent_sandboxes.unwrap_or(self.fewest_sandboxes());
        let provider_kind = self.sandbox_provider.clone();
        vec![SandboxMember { member_id: "default".into(), provider_kind, capacity, ..SandboxMember::default() }]
    }
}
