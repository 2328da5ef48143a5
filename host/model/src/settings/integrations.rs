//! Who may call the service, and whom it calls.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Seconds;

/// Who the service's own key acts as.
pub const MAIN_CLIENT: &str = "api";
/// Who a release's changelog item is queued by.
pub const GITHUB_CLIENT: &str = "github";
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ApiClient {
    /// Recorded as the `actor` of each event that the key causes.
    pub name: String,
    /// The variable that holds the key, of 32 characters or more. A new variable needs a restart.
    pub token_env_var: Option<String>,
    /// In its place, the SHA-256 of the key, as `codeybox keys add` writes it.
    pub token_sha256: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Webhook {
    /// Its place in the event log is kept under this name.
    pub name: String,
    /// Where events are posted. A redirect is a failure.
    pub url: Url,
    /// The variable that holds the secret that deliveries are signed with. It must be set.
    pub secret_env_var: Option<String>,
    /// The exact names of the events to send. With none, all are sent.
    #[serde(default)]
    pub event_filter: Vec<String>,
    /// For each delivery, which is then kept as failed. From 1 to 20.
    #[serde(default = "default_attempts")]
    pub max_attempts: u32,
    /// The wait after the first attempt. It doubles after each, up to an hour.
    #[serde(default = "Seconds::of::<1>")]
    pub initial_backoff_seconds: Seconds,
    /// For one attempt.
    #[serde(default = "Seconds::of::<10>")]
    pub timeout_seconds: Seconds,
}

fn default_attempts() -> u32 {
    3
}

impl Webhook {
    pub fn wants(&self, event: &str) -> bool {
        self.event_filter.is_empty() || self.event_filter.iter().any(|name| name.eq_ignore_ascii_case(event))
    }

    /// The wait after so many failed attempts, or none if they are used up.
    pub fn backoff(&self, attempts: u32) -> Option<Duration> {
        let wait = self.initial_backoff_seconds.0.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
        (attempts < self.max_attempts).then_some(wait.min(LONGEST_BACKOFF))
    }

    /// The rest of the address is often the secret.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

section!(Changelog {
    /// The variable that holds the secret of GitHub's release webhook. Without it that route is off.
    #[serde(rename = "GitHubWebhookSecretEnvVar")]
    github_webhook_secret_env_var: Option<String> = None,
    /// The file that a release's item edits.
    changelog_path: String = "CHANGELOG.md".into(),
});

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::lenient;

    #[test]
    fn attempts_follow_the_documented_schedule() {
        let times = |attempts: Option<u32>| {
            let hook = json!({ "Name": "a", "Url": "https://example.com", "MaxAttempts": attempts });
            let hook: Webhook = lenient::read(&hook, "").unwrap();
            let waits = (1..).map_while(|attempts| hook.backoff(attempts));
            Vec::from_iter(waits.scan(0, |at, wait| Some(*at + wait.as_secs()).inspect(|next| *at = *next)))
        };
        assert_eq!((times(None), times(Some(7))), (vec![1, 3], vec![1, 3, 7, 15, 31, 63]));
    }
}
