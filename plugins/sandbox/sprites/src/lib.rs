//! Sprites: hosted virtual machines, which can be neither copied nor stopped. Idle ones pause by themselves.

use codeybox_plugin_sdk::provider::{
    self, Error, ExecRequest, Health, Layout, Provider, Result, Transport, Wait, Websocket,
    api::{self, Method},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

const SPRITES: &str = "/v1/sprites";
/// The documented limit.
const PAGE: u32 = 50;
const MAX_PAGES: usize = 1000;
const USUAL_WAIT_SECONDS: u32 = 60;
/// Through it a process in a sprite can make services and checkpoints.
const MANAGEMENT_SOCKET: &str = "/.sprite/api.sock";

#[derive(Deserialize)]
struct Page {
    sprites: Option<Vec<Sprite>>,
    #[serde(default)]
    has_more: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
struct Sprite {
    name: String,
}

fn call(method: Method, path: &str, body: Option<Value>) -> Result<String> {
    let response = api::call(method, &format!("{SPRITES}{path}"), body.map(|body| body.to_string()).as_deref())?;
    if (200..300).contains(&response.status) {
        return Ok(response.body);
    }
    let problem: Value = serde_json::from_str(&response.body).unwrap_or_default();
    let said = problem["message"].as_str().or(problem["error"].as_str());
    let message = format!("Sprites answered {}: {}", response.status, said.unwrap_or("no reason given"));
    Err(match response.status {
        // A bare 404 could be a proxy's, and on "not found" the host gives a sandbox up.
        404 if said.is_some() => Error::NotFound(message),
        401 | 403 => Error::Invalid(format!("{message}. Check the token")),
        429 => {
            let in_body = problem["retry_after_seconds"].as_u64().and_then(|seconds| seconds.try_into().ok());
            Error::Busy(Wait {
                message,
                seconds: response.retry_after_seconds.or(in_body).unwrap_or(USUAL_WAIT_SECONDS),
            })
        }
        404 | 408 | 500.. => Error::Unavailable(message),
        _ => Error::Invalid(message),
    })
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[derive(Deserialize)]
pub struct Sprites {}

impl Provider for Sprites {
    fn probe(&self) -> Result<Health> {
        call(Method::Get, "?max_results=1", None)?;
        Ok(Health {
            description: "Sprites".into(),
            enforces: vec!["a hosted virtual machine".into(), "a network policy that denies every domain".into()],
            confines_network: true,
            copies: false,
            warnings: vec!["a sprite cannot be copied, so each sandbox is provisioned and runs Setup anew".into()],
        })
    }

    fn create(&self, name: &str, source: Option<&str>) -> Result<()> {
        if source.is_some() {
            return Err(Error::Invalid("a sprite cannot be copied".into()));
        }
        call(Method::Post, "", Some(json!({ "name": name })))?;
        // A sprite starts open, and a policy with no rules is open too.
        let policy = json!({ "rules": [{ "domain": "*", "action": "deny" }] });
        call(Method::Post, &format!("/{name}/policy/network"), Some(policy)).map(drop)
    }

    fn inspect(&self, name: &str) -> Result<Option<Layout>> {
        call(Method::Get, &format!("/{name}"), None).map(|_| None)
    }

    /// Over a WebSocket, because the reply of the HTTP form depends on where its chunks happen to end.
    fn exec(&self, name: &str, request: ExecRequest) -> Result<Transport> {
        self.inspect(name)?;
        let argv =
            ["sudo", "-n"].into_iter().chain(request.guest_argv.iter().map(String::as_str)).chain([MANAGEMENT_SOCKET]);
        let argv: String = argv.map(|word| format!("&cmd={}", escaped(word))).collect();
        let path = format!("{SPRITES}/{name}/exec?stdin=true&path=sudo{argv}");
        Ok(Transport::Websocket(Websocket { path, stdin: 0, stdout: 1, stderr: 2, exit: 3, end_of_stdin: 4 }))
    }

    fn list(&self) -> Result<Vec<String>> {
        let (mut names, mut from) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let page: Page = provider::parse(
                "Sprites",
                &call(Method::Get, &format!("?prefix=cb-&max_results={PAGE}{from}"), None)?,
            )?;
            names.extend(page.sprites.into_iter().flatten().map(|sprite| sprite.name));
            match page.next_continuation_token.filter(|_| page.has_more) {
                Some(token) => from = format!("&continuation_token={}", escaped(&token)),
                None => return Ok(names),
            }
        }
        Err(Error::Unavailable("the list of sprites does not end".into()))
    }

    fn destroy(&self, name: &str) -> Result<()> {
        call(Method::Delete, &format!("/{name}"), None).map(drop)
    }
}

codeybox_plugin_sdk::export_provider!(Sprites);
