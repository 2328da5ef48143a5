//! The stuck probe of one run of an agent. `codeybox_model::stuck` has the rule.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use codeybox_model::{
    Halt,
    event::{Event, Stuck},
    pause::split_route,
    settings::{Activity, Project},
    stuck::{Probe, Sample},
};
use codeybox_runtime::Vitals;
use tokio::{sync::watch, time::Instant};

use crate::worker::Worker;

/// What the run's other parts count for the probe.
#[derive(Default)]
pub struct Signs {
    pub vitals: watch::Sender<Vitals>,
    pub bytes_received: std::sync::Arc<AtomicU64>,
    pub progress_events: AtomicU64,
}

/// How often the guest should sample. None if the probe is off.
pub fn sample_interval(worker: &Worker, project: &Project) -> Option<Duration> {
    let threshold = project.audit.stuck_threshold_minutes.0;
    (!threshold.is_zero()).then(|| worker.config.settings.stuck_probe.sample_interval.0.min(threshold))
}

/// Completes only if the agent is stuck. `sees_all_traffic` says that the gateway is the sandbox's only network.
pub async fn watch(
    worker: &Worker,
    project: &Project,
    activity: Activity,
    signs: &Signs,
    sees_all_traffic: bool,
) -> Halt {
    let (mut probe, mut vitals, began, rules) =
        (Probe::default(), signs.vitals.subscribe(), Instant::now(), &project.audit);
    let idle = loop {
        // The sender is in `signs`, so it outlives this.
        let _ = vitals.changed().await;
        let Vitals { cpu, direct_connections } = *vitals.borrow_and_update();
        let sample = Sample {
            at: began.elapsed(),
            cpu,
            bytes_received: signs.bytes_received.load(Relaxed),
            progress_events: signs.progress_events.load(Relaxed),
            direct_connections: if sees_all_traffic { 0 } else { direct_connections },
        };
        let idle = probe.observe(sample);
        tracing::debug!(?sample, ?idle, "stuck probe");
        if idle >= rules.stuck_threshold_minutes.0 {
            break idle;
        }
    };
    let phase = if activity == Activity::Work { "work" } else { "rework" };
    let stuck = Stuck { phase, agent_kind: split_route(&worker.item().agent).0.into(), stuck_seconds: idle.as_secs() };
    tracing::warn!(phase, agent = stuck.agent_kind, seconds = stuck.stuck_seconds, "agent.stuck_detected");
    let event = Event::StuckDetected(stuck.clone());
    let _ = worker.commit(|edit| edit.emit(event)).await;
    Halt::Stuck { stuck, retries: if rules.auto_retry_on_stuck { rules.max_stuck_retries } else { 0 } }
}
