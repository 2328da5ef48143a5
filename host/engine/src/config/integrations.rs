//! The keys and secrets of those who call the service, and of those whom it calls.

use std::collections::BTreeMap;

use codeybox_model::{
    secrets::Secret,
    settings::{Settings, Webhook},
};

use super::{Environment, secret};

/// A named API key.
pub struct Client {
    pub name: String,
    pub sha256: String,
    pub(super) key: Option<Secret>,
}

/// The variable's name is not repeated, because people put the secret itself there.
fn required(environment: &Environment, variable: Option<&String>, at: &str) -> Result<Option<Secret>, String> {
    let unset = || format!("CodeyBox.{at}: the variable that it names is not set; export the secret under that name");
    variable.map(|name| secret(environment, name).ok_or_else(unset)).transpose()
}

pub fn clients(settings: &Settings, environment: &Environment) -> Result<Vec<Client>, String> {
    let mut clients = Vec::<Client>::new();
    for (index, client) in settings.api_clients.iter().enumerate() {
        let at = format!("ApiClients[{index}].TokenEnvVar");
        let key = required(environment, client.token_env_var.as_ref(), &at)?;
        key.iter().try_for_each(Secret::check_as_api_key).map_err(|rule| format!("CodeyBox.{at}: the key {rule}"))?;
        let sha256 =
            key.as_ref().map(Secret::sha256).or(client.token_sha256.clone()).unwrap_or_default().to_lowercase();
        if let Some(other) = clients.iter().find(|other| other.sha256 == sha256) {
            return Err(format!(
                "CodeyBox.ApiClients: {} and {} have the same key; give each its own",
                other.name, client.name
            ));
        }
        clients.push(Client { name: client.name.clone(), sha256, key });
    }
    Ok(clients)
}

/// By their names in lower case, each with its secret.
pub fn webhooks(
    settings: &Settings,
    environment: &Environment,
) -> Result<BTreeMap<String, (Webhook, Option<Secret>)>, String> {
    let resolve = |(index, webhook): (usize, &Webhook)| {
        let secret =
            required(environment, webhook.secret_env_var.as_ref(), &format!("Webhooks[{index}].SecretEnvVar"))?;
        Ok((webhook.name.to_ascii_lowercase(), (webhook.clone(), secret)))
    };
    settings.webhooks.iter().enumerate().map(resolve).collect()
}

pub fn release_secret(settings: &Settings, environment: &Environment) -> Result<Option<Secret>, String> {
    required(
        environment,
        settings.changelog.github_webhook_secret_env_var.as_ref(),
        "Changelog.GitHubWebhookSecretEnvVar",
    )
}
