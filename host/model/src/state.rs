//! The states of a work item.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use crate::Refusal;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
    JsonSchema,
)]
#[strum(ascii_case_insensitive)]
pub enum State {
    Queued,
    Planning,
    PlanReview,
    PlanApproved,
    Working,
    WorkComplete,
    Auditing,
    Reworking,
    AuditPassed,
    Merging,
    ReworkingForConflict,
    Merged,
    UpstreamPushing,

    NeedsOperatorInput,
    WaitingForQuotaReset,
    WaitingForAgentResume,
    WaitingForTransientRetry,

    Done,
    Cancelled,
    NoActionRequired,

    Failed,
    AuditFailed,
    AbandonedAfterRecoveryAttempts,
    MergeConflictResolutionFailed,
}

impl State {
    /// In any letter case.
    pub fn parse(name: &str) -> Result<Self, Refusal> {
        name.parse().map_err(|_| Refusal::Unknown {
            what: "state",
            name: crate::text::cut(name, 80).into(),
            available: Self::iter().map(|state| state.to_string()).collect(),
        })
    }

    pub fn unfinished() -> impl Iterator<Item = Self> {
        Self::iter().filter(|state| !state.is_terminal())
    }

    /// Waits for a time or a person, and holds no worker.
    pub fn is_parked(self) -> bool {
        matches!(
            self,
            Self::NeedsOperatorInput
                | Self::WaitingForQuotaReset
                | Self::WaitingForAgentResume
                | Self::WaitingForTransientRetry
        )
    }

    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::Failed
                | Self::AuditFailed
                | Self::AbandonedAfterRecoveryAttempts
                | Self::MergeConflictResolutionFailed
        )
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Done | Self::NoActionRequired)
    }

    pub fn is_terminal(self) -> bool {
        self.is_failure() || self.is_success() || self == Self::Cancelled
    }

    /// A worker can take the item on from here.
    pub fn is_active(self) -> bool {
        !self.is_terminal() && !self.is_parked()
    }

    /// The name of the event that announces this state, such as `work_item.audit_passed`.
    pub fn event_name(self) -> String {
        let mut name = String::from("work_item");
        for (index, letter) in <&str>::from(self).char_indices() {
            if letter.is_ascii_uppercase() {
                name.push(if index == 0 { '.' } else { '_' });
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }
}
