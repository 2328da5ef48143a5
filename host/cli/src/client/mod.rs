//! The REST client behind the commands that need a running service.

mod format;
mod retry;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use codeybox_model::{ItemId, settings::Span};
use etcetera::base_strategy::{BaseStrategy, Xdg};
use eventsource_stream::Eventsource;
pub use format::{Format, each, one_line, rows, stack, table, text, time};
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use crate::{
    api_key,
    sources::{ConfigFile, read_text, state_directory, user_directory},
};

/// As many digits as `queue ls` shows. Fewer could be a ticket number.
const SHORT_ID: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Event streams send a comment every 15 seconds, and a cancel may ask an upstream first.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const RESTART_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Connection {
    /// The service's address [default: the config's Urls, or http://127.0.0.1:5000]
    #[arg(long, value_name = "URL", env = "CODEYBOX_CLI_API_URL", global = true)]
    api_url: Option<Url>,
    /// The service's key [default: CODEYBOX_API_KEY, or the key that a local service generated]
    #[arg(long, value_name = "KEY", env = "CODEYBOX_CLI_API_KEY", hide_env_values = true, global = true)]
    api_key: Option<String>,
    /// How long a change is tried again while the service does not answer
    #[arg(long, value_name = "DURATION", default_value = "45s", env = "CODEYBOX_CLI_RETRY_FOR", global = true)]
    retry_for: Span,
    #[command(flatten)]
    config: ConfigFile,
}

/// `~/.config/codeybox/config.json`
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    api_base_url: Option<Url>,
    api_key: Option<String>,
}

impl Saved {
    fn read() -> Result<Self> {
        let path = user_directory(Xdg::config_dir).map(|directory| directory.join("config.json"));
        let Some(path) = path.ok().filter(|path| path.exists()) else { return Ok(Self::default()) };
        let read = || -> Result<Self> { Ok(serde_json::from_str(&read_text(&path, 1 << 20)?)?) };
        read().with_context(|| path.display().to_string())
    }
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    key: String,
    retry_for: Duration,
    /// Reads are tried again too, because they lead up to a change.
    pub is_changing: bool,
}

/// Text as one segment of a path.
pub fn segment(text: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl Connection {
    pub fn open(self) -> Result<Client> {
        let (saved, named_config) = (Saved::read()?, self.config.path.is_some());
        let given = self.api_url.or(saved.api_base_url.filter(|_| !named_config));
        let key = self.api_key.or_else(api_key::from_environment).or(saved.api_key);
        let (base, key) = match (given, key) {
            (Some(base), Some(key)) => (base, key),
            (given, key) => {
                let settings = self.config.or_users().settings()?;
                let own = settings.listen_urls().map_err(|error| anyhow!(error))?;
                let base = given.or_else(|| own.first().cloned()).context("no address is configured")?;
                // A key from a file goes only to this machine.
                let local = is_loopback(&base) || own.contains(&base);
                let by_port = || api_key::by_port(base.port_or_known_default()?);
                let by_config = || api_key::in_directory(&state_directory(&settings).ok()?);
                let found = || if named_config { by_config().or_else(by_port) } else { by_port().or_else(by_config) };
                let key = key.or_else(|| local.then(found)?).with_context(|| {
                    format!("found no API key for {base}; start `codeybox serve`, run this as the service's user, or set CODEYBOX_CLI_API_KEY")
                })?;
                (base, key)
            }
        };
        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT);
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        if base.scheme() == "http" {
            // Loading the system's certificates would take longer than the request.
            http = http.tls_certs_only([]);
        }
        Ok(Client { http: http.build()?, base, key, retry_for: self.retry_for.0, is_changing: false })
    }
}

impl Client {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.base.as_str().trim_end_matches('/'));
        self.http.request(method, url).bearer_auth(&self.key)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Any status but success becomes an error in the service's own words.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let (http, request) = request.build_split();
        let request = request?;
        let patience = if self.is_changing || !request.method().is_safe() { self.retry_for } else { Duration::ZERO };
        self.send_within(RequestBuilder::from_parts(http, request), patience).await
    }

    /// For following something, which goes on through a restart.
    pub async fn send_patiently(&self, request: RequestBuilder) -> Result<Response> {
        self.send_within(request, RESTART_PATIENCE).await
    }

    /// Reads one connection's worth of an event stream. `last` is the id to start after, and is kept up.
    pub async fn read_events(
        &self,
        request: RequestBuilder,
        last: &mut String,
        mut take: impl FnMut(&Value) -> Result<()>,
    ) -> Result<()> {
        let mut events =
            self.send_patiently(request.header("last-event-id", &*last)).await?.bytes_stream().eventsource();
        while let Some(Ok(event)) = events.next().await {
            take(&serde_json::from_str(&event.data).context("the service sent an event that is not JSON")?)?;
            *last = event.id;
        }
        Ok(())
    }

    async fn send_within(&self, request: RequestBuilder, patience: Duration) -> Result<Response> {
        let response = retry::send(request, patience).await.map_err(|error| {
            let cause = anyhow!(error.without_url()).root_cause().to_string();
            anyhow!("cannot reach {} ({cause}); is `codeybox serve` running?", self.base)
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        anyhow::ensure!(
            status != reqwest::StatusCode::UNAUTHORIZED,
            "unauthorized: {} does not know this key; give one of its keys as --api-key or CODEYBOX_CLI_API_KEY",
            self.base
        );
        let body: Value = response.json().await.unwrap_or_default();
        let mut message = body["error"].as_str().map_or(format!("the service answered {status}"), Into::into);
        if let Some(available) = body["available"].as_array() {
            message +=
                &format!("; available: {}", Vec::from_iter(available.iter().filter_map(Value::as_str)).join(", "));
        }
        for (key, label) in [("missingFromRequest", "missing"), ("unknownInRequest", "not queued")] {
            let ids = each(&body[key], |id| text(id).into()).replace('\n', " ");
            message += &if ids.is_empty() { ids } else { format!("; {label}: {ids}") };
        }
        bail!("{message}{}", body["hint"].as_str().map(|hint| format!("; {hint}")).unwrap_or_default())
    }

    pub async fn json(&self, request: RequestBuilder) -> Result<Value> {
        self.send(request).await?.json().await.context("the service's reply was cut short, or is not JSON")
    }

    /// A request with a JSON body. An empty reply is null.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let reply = self.send(self.request(method, path).json(&body)).await?.text().await?;
        Ok(if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply)? })
    }

    /// Replaces each name that is the start of one item's id with that id. The rest may be external ids.
    pub async fn expand_ids(&self, mut names: Vec<String>) -> Result<Vec<String>> {
        for name in
            names.iter_mut().filter(|name| name.len() >= SHORT_ID && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            if let Ok(path) = self.item_path(name).await {
                *name = path.trim_start_matches("/workitems/").into();
            }
        }
        Ok(names)
    }

    /// Takes a whole id, as many of its first digits as tell it from the others, or `project:externalId`.
    pub async fn item_path(&self, id: &str) -> Result<String> {
        if let Ok(id) = id.parse::<ItemId>() {
            return Ok(format!("/workitems/{id}"));
        }
        if id.contains(':') {
            return Ok(format!("/workitems/{}", segment(id)));
        }
        anyhow::ensure!(!id.is_empty(), "the id is empty");
        let found = self.json(self.get("/workitems").query(&[("idPrefix", id), ("limit", "2")])).await?;
        match (found[0]["id"].as_str(), found.get(1)) {
            (Some(id), None) => Ok(format!("/workitems/{id}")),
            (Some(_), Some(_)) => bail!("several work items start with {id}; give more digits"),
            (None, _) => bail!("no work item starts with {id}; `codeybox queue ls` lists them"),
        }
    }
}
