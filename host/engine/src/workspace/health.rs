//! Whether each provider works, and what it enforces.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use chrono::Utc;
use codeybox_model::{Halt, after};
use codeybox_runtime::{Error, Health, Provider};

use crate::{Engine, lock};

/// A provider that takes longer holds up the members that work.
const PROBE_DEADLINE: Duration = Duration::from_secs(30);

type Finding = (Instant, Result<Health, Error>);

#[derive(Default)]
pub struct Findings(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Finding>>>>>);

impl Findings {
    pub fn forget(&self) {
        lock(&self.0).clear();
    }
}

impl Engine {
    /// What is known of guests, good or bad, holds for `HealthCheckInterval`. Of the host's own sandboxes only good
    /// news is kept, and for good.
    pub(crate) async fn probe(&self, provider: &Provider) -> Result<Health, Error> {
        let known = lock(&self.workspaces.health.0).entry(provider.key.clone()).or_default().clone();
        let (mut known, interval) = (known.lock().await, self.config().settings.guests.health_check_interval.0);
        let holds =
            |(at, found): &&Finding| if provider.makes_guests() { at.elapsed() < interval } else { found.is_ok() };
        if let Some((_, found)) = known.as_ref().filter(holds) {
            return found.clone();
        }
        let found = match provider.makes_guests() {
            true => tokio::time::timeout(PROBE_DEADLINE, provider.probe())
                .await
                .unwrap_or(Err(Error::Unavailable("it did not answer within 30 s".into()))),
            false => provider.probe().await,
        };
        match (&found, known.as_ref().is_some_and(|(_, before)| before.is_err())) {
            (Err(error), false) => {
                tracing::warn!(provider = provider.key, error = ?error.to_string(), "the sandbox provider is unhealthy")
            }
            (Ok(_), true) => tracing::info!(provider = provider.key, "the sandbox provider is healthy again"),
            _ => {}
        }
        known.insert((Instant::now(), found)).1.clone()
    }

    /// A provider of guests that is down is waited for, at no cost to the item.
    pub(crate) async fn health(&self, provider: &Provider) -> Result<Health, Halt> {
        self.probe(provider).await.map_err(|error| match error {
            Error::Unavailable(why) | Error::NotFound(why) if provider.makes_guests() => Halt::Postponed {
                what: format!("sandbox provider {} to be healthy ({why})", provider.key),
                until: after(Utc::now(), self.config().settings.guests.health_check_interval.0),
            },
            other => other.into(),
        })
    }

    /// A passing fault in a guest is not the item's, if the provider turns out to be down.
    pub(crate) async fn blame_provider(&self, provider: Option<Provider>, halt: Halt) -> Halt {
        let (Some(provider), Halt::Transient(_)) = (provider.filter(|provider| provider.makes_guests()), &halt) else {
            return halt;
        };
        lock(&self.workspaces.health.0).remove(&provider.key);
        match self.health(&provider).await {
            // At once, since another member may be healthy.
            Err(Halt::Postponed { what, .. }) => Halt::Postponed { what, until: Utc::now() },
            _ => halt,
        }
    }
}
