//! The purposes for which an agent is run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::settings::Activity;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Planning,
    PlanReview,
    Work,
    Rework,
    Audit,
    /// Resolving a conflict.
    Merge,
}

impl Phase {
    pub fn activity(self) -> Activity {
        match self {
            Self::Planning | Self::Work => Activity::Work,
            Self::Rework => Activity::Rework,
            Self::PlanReview | Self::Audit => Activity::AuditAgent,
            Self::Merge => Activity::Merge,
        }
    }

    /// Its edits are kept, so it is checkpointed and can be resumed.
    pub fn is_turn(self) -> bool {
        matches!(self, Self::Work | Self::Rework | Self::Merge)
    }
}
