//! Telling a hung agent from a slow one.
//!
//! A hung CLI holds sockets and keeps ticking, and sends its request again now and then. So what counts is CPU above a
//! rate, bytes that come back through the gateway, and events other than notices.

use std::time::Duration;

/// Hung CLIs stay below 1.5% of a core.
const IDLE_CPU_SHARE: f64 = 0.03;
/// CPU time is counted in ticks of 10 ms, a few of which can fall into any interval.
const CPU_SLACK: Duration = Duration::from_millis(30);

/// Totals since the agent started.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sample {
    pub at: Duration,
    /// Of the whole process tree.
    pub cpu: Duration,
    pub bytes_received: u64,
    pub progress_events: u64,
    /// Open TCP connections whose traffic the gateway cannot see.
    pub direct_connections: u32,
}

#[derive(Debug, Default)]
pub struct Probe {
    previous: Sample,
    last_active: Duration,
}

impl Probe {
    /// Returns how long the agent has shown no activity.
    pub fn observe(&mut self, sample: Sample) -> Duration {
        let previous = std::mem::replace(&mut self.previous, sample);
        let idle_cpu = sample.at.saturating_sub(previous.at).mul_f64(IDLE_CPU_SHARE) + CPU_SLACK;
        if sample.cpu.saturating_sub(previous.cpu) > idle_cpu
            || sample.bytes_received > previous.bytes_received
            || sample.progress_events > previous.progress_events
            || sample.direct_connections > 0
        {
            self.last_active = sample.at;
        }
        sample.at.saturating_sub(self.last_active)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ticking_of_a_hung_cli_is_not_activity() {
        let (mut probe, mut sample) = (Probe::default(), Sample::default());
        let mut after_30_seconds = |cpu_ticks: u64| {
            sample.at += Duration::from_secs(30);
            sample.cpu += Duration::from_millis(10 * cpu_ticks);
            probe.observe(sample).as_secs()
        };
        assert_eq!([4, 15, 40, 150, 1].map(&mut after_30_seconds), [30, 60, 90, 0, 30]);
    }
}
