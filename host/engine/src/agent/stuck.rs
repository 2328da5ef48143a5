//! The stuck probe of one run of an agent. `codeybox_model::stuck` has the rule.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use codeybox_gateway::Answers;
use codeybox_model::{
    Halt,
    event::{Event, Stuck},
    pause::split_route,
    settings::Project,
    stuck::{Probe, Sample},
};
use codeybox_runtime::Vitals;
use tokio::{sync::watch, time::Instant};

use super::Errand;
use crate::worker::Worker;

/// What the run's other parts note for those that watch it.
#[derive(Default)]
pub struct Signs {
    pub vitals: watch::Sender<Vitals>,
    pub bytes_received: std::sync::Arc<AtomicU64>,
    pub progress_events: AtomicU64,
    pub answers: watch::Sender<Answers>,
}

pub struct Watch<'a> {
    worker: &'a Worker,
    errand: &'a Errand<'a>,
    /// Zero if the probe is off.
    threshold: Duration,
    retries: u32,
}

impl<'a> Watch<'a> {
    pub fn new(worker: &'a Worker, project: &Project, errand: &'a Errand<'a>) -> Self {
        let (rules, for_reviewers) = (&project.audit, worker.config.settings.pipeline_tuning.auditor_idle_timeout.0);
        let threshold = errand.reviewer.map_or(rules.stuck_threshold_minutes.0, |_| for_reviewers);
        Self { worker, errand, threshold, retries: if rules.auto_retry_on_stuck { rules.max_stuck_retries } else { 0 } }
    }

    /// How often the guest should sample.
    pub fn sample_interval(&self) -> Option<Duration> {
        (!self.threshold.is_zero())
            .then(|| self.worker.config.settings.stuck_probe.sample_interval.0.min(self.threshold))
    }

    /// `sees_all_traffic` says that the gateway is the sandbox's only network.
    pub async fn until_stuck(&self, signs: &Signs, sees_all_traffic: bool) -> Halt {
        let (mut probe, mut vitals, began) = (Probe::default(), signs.vitals.subscribe(), Instant::now());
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
            if idle >= self.threshold {
                break idle;
            }
        };
        let (phase, agent_kind) = (self.errand.phase.into(), split_route(&self.errand.agent.config.name).0.into());
        let stuck = Stuck { phase, agent_kind, stuck_seconds: idle.as_secs() };
        tracing::warn!(phase, agent = stuck.agent_kind, seconds = stuck.stuck_seconds, "agent.stuck_detected");
        let event = Event::StuckDetected(stuck.clone());
        let _ = self.worker.commit(|edit| edit.emit(event)).await;
        Halt::Stuck { stuck, retries: self.retries }
    }
}
