//! Choices that a project makes for its items, and that an item can make for itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Knobs {
    /// Whether the agent first writes a plan, which the reviewers judge. If neither item nor project sets it, `off`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Switch>,
    /// Tells the agent and the reviewers how wide the change may be. If neither item nor project sets it, `moderate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change_scope: Option<ChangeScope>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    Off,
    On,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeScope {
    Surgical,
    #[default]
    Moderate,
    Refactor,
}

impl Knobs {
    pub fn over(self, defaults: Self) -> Self {
        Self { plan: self.plan.or(defaults.plan), change_scope: self.change_scope.or(defaults.change_scope) }
    }

    pub fn plans(self) -> bool {
        self.plan == Some(Switch::On)
    }
}
