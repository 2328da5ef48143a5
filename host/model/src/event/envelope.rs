//! An event as streams and webhooks send it. Nothing in it is null.

use chrono::SecondsFormat;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{ItemSummary, LoggedEvent};
use crate::{ProjectId, Time, costs::Usage, settings::Settings};

pub const SCHEMA_VERSION: &str = "1.5";

/// ISO 8601 with an offset.
#[derive(Debug, Clone, Copy, JsonSchema)]
#[schemars(inline)]
pub struct Stamp(pub Time);

impl Serialize for Stamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_rfc3339_opts(SecondsFormat::Micros, false))
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    event_schema_version: &'static str,
    /// Its place in the event log, which is also its id in a stream.
    sequence: i64,
    event_type: String,
    /// The same as `eventType`.
    event: String,
    emitted_at: Stamp,
    /// The same as `emittedAt`.
    occurred_at: Stamp,
    /// The name of the API key whose request caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<String>,
    /// As it stood then.
    #[serde(skip_serializing_if = "Option::is_none")]
    work_item: Option<ItemSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<ProjectSummary>,
    /// An object whose fields depend on the event.
    details: Value,
    /// What the item's latest round had used.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<RoundUsage>,
    /// What the item had used in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage_total: Option<UsageTotal>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProjectSummary {
    id: ProjectId,
    display_name: String,
    repository_url: String,
}

#[derive(Serialize, JsonSchema)]
struct RoundUsage {
    iteration: u32,
    #[serde(flatten)]
    sums: UsageTotal,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageTotal {
    tokens_input: i64,
    tokens_output: i64,
    tokens_cached: i64,
    /// Left out if it is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    cost_usd: Option<f64>,
}

impl UsageTotal {
    /// None if no tokens were used.
    pub fn of(usage: &[Usage], settings: &Settings) -> Option<Self> {
        let cost = settings.cost(usage);
        (!cost.tokens.is_zero()).then(|| Self {
            tokens_input: cost.tokens.input.saturating_add(cost.tokens.cache_write),
            tokens_output: cost.tokens.output,
            tokens_cached: cost.tokens.cached_input,
            cost_usd: cost.usd(),
        })
    }
}

impl Envelope {
    pub fn new(mut event: LoggedEvent, settings: &Settings) -> Self {
        let project = event.project().map(|id| {
            let configured = settings.project(&id);
            let then = event.item.as_ref().map(|item| item.repository_url.clone());
            ProjectSummary {
                display_name: configured.map_or(id.as_str(), |project| project.name()).into(),
                repository_url: then.or(configured.map(|it| it.repository_url.to_string())).unwrap_or_default(),
                id,
            }
        });
        let mut usage = event.item.as_mut().map(|item| std::mem::take(&mut item.usage)).unwrap_or_default();
        let usage_total = UsageTotal::of(&usage, settings);
        let iteration = usage.iter().map(|line| line.iteration).max().unwrap_or_default();
        usage.retain(|line| line.iteration == iteration);
        event.details.as_object_mut().into_iter().for_each(|details| details.retain(|_, value| !value.is_null()));
        Self {
            event_schema_version: SCHEMA_VERSION,
            sequence: event.sequence,
            event_type: event.name.clone(),
            event: event.name,
            emitted_at: Stamp(event.at),
            occurred_at: Stamp(event.at),
            actor: event.actor,
            work_item: event.item,
            project,
            details: event.details,
            usage: UsageTotal::of(&usage, settings).map(|sums| RoundUsage { iteration, sums }),
            usage_total,
        }
    }
}
