//! What a repository allows and demands.

use codeybox_model::{BranchName, settings::MergeMethod};
use serde::Deserialize;
use serde_json::Value;

use crate::{Client, Error, Result};

#[derive(Deserialize)]
pub struct Policy {
    pub(crate) owner: Owner,
    /// These are shown only to some tokens.
    allow_merge_commit: Option<bool>,
    allow_squash_merge: Option<bool>,
    allow_rebase_merge: Option<bool>,
}

#[derive(Deserialize)]
pub(crate) struct Owner {
    pub login: String,
}

impl Policy {
    pub fn forbids(&self, method: MergeMethod) -> bool {
        Some(false)
            == match method {
                MergeMethod::Merge => self.allow_merge_commit,
                MergeMethod::Squash => self.allow_squash_merge,
                MergeMethod::Rebase => self.allow_rebase_merge,
            }
    }
}

impl Client<'_> {
    pub async fn repository(&self) -> Result<Policy> {
        self.get(self.url(&[])).await
    }

    /// Whether a ruleset or a branch protection is seen to demand that pull requests are up to date with `branch`.
    pub async fn demands_up_to_date(&self, branch: &BranchName) -> Result<bool> {
        let is_strict = |rule: &Value| rule["parameters"]["strict_required_status_checks_policy"] == true;
        let by_rule = self.search(self.url(&["rules", "branches", branch.as_str()]), is_strict).await;
        if unless_hidden(by_rule.map(|rule| rule.is_some()))? {
            return Ok(true);
        }
        let checks = self.get(self.url(&["branches", branch.as_str(), "protection", "required_status_checks"])).await;
        unless_hidden(checks.map(|checks: Value| checks["strict"] == true))
    }
}

/// GitHub answers alike for a protection that is absent and for one that the token or the plan may not see.
fn unless_hidden(answer: Result<bool>) -> Result<bool> {
    match answer {
        Err(Error::Refused { status: 403 | 404, .. }) => Ok(false),
        other => other,
    }
}
