//! What auditors report.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub auditor: String,
    pub severity: Severity,
    pub title: String,
    pub description: String,
    pub location: Option<String>,
}

impl Finding {
    pub fn error(auditor: &str, title: String, description: String) -> Self {
        Self { auditor: auditor.into(), severity: Severity::Error, title, description, location: None }
    }
}

/// One round of auditing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub iteration: u32,
    pub commit: crate::ObjectId,
    /// The work passed alone, and this round checked it merged with a base that had moved.
    pub after_merge: bool,
    pub findings: Vec<Finding>,
}
