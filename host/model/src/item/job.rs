//! What kind of work an item is, and the other names that callers know it by.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Refusal, Time, pause::PauseRequest, request::require, text::cut};

/// The namespace of a lone `externalId`.
pub const LEGACY_NAMESPACE: &str = "legacy";
const MAX_EXTERNAL_IDS: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum Job {
    Normal,
    /// Runs alone in its project.
    Refactor,
    /// Pauses or resumes an agent, and runs none.
    AgentControl(AgentControl),
}

impl Job {
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentControl {
    pub action: ControlAction,
    pub agent: String,
    pub reason: Option<String>,
    pub duration_seconds: Option<u32>,
    pub expires_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ControlAction {
    Pause,
    Resume,
}

impl AgentControl {
    pub fn pause_request(&self) -> PauseRequest {
        let Self { reason, duration_seconds, expires_at, .. } = self.clone();
        PauseRequest { reason, duration_seconds, duration: None, expires_at }
    }
}

/// Joins a request's `externalId` and `externalIds`, and checks them.
pub fn external_ids(
    lone: Option<String>,
    mut all: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Refusal> {
    if let Some(lone) = lone {
        let agreed = *all.entry(LEGACY_NAMESPACE.into()).or_insert(lone.clone()) == lone;
        require(agreed, "externalId and externalIds.legacy differ; give one")?;
    }
    require(all.len() <= MAX_EXTERNAL_IDS, format!("externalIds may have at most {MAX_EXTERNAL_IDS} entries"))?;
    for (namespace, value) in &all {
        let complaint = format!("the namespace {:?} must be 1 to 64 letters, digits, '_' or '-'", cut(namespace, 80));
        require(crate::ids::is_word(namespace), complaint)?;
        let sound = (1..=256).contains(&value.len())
            && value.bytes().all(|byte| byte.is_ascii_graphic() && !b"/?;<=>".contains(&byte))
            && !value.to_ascii_lowercase().starts_with("wi-")
            && value.parse::<crate::ItemId>().is_err();
        let rule = "1 to 256 printable ASCII characters, with no space and none of /?;<=>, and neither a UUID nor wi-…";
        require(sound, format!("the external id {:?} must be {rule}", cut(value, 80)))?;
    }
    Ok(all)
}
