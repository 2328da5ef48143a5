//! Runs a plugin natively on recorded output, for its unit tests.

use serde_json::{Map, Value};

use super::{Agent, Event, Launch, Outcome, Scope, Source, Turn, Usage, cli::Field};

pub const API_URL: &str = "http://gateway.invalid";

/// A fresh turn with the first credential and the default settings of the crate under test.
pub fn turn() -> Turn {
    let manifest: Value = serde_json::from_str(&read("plugin.json")).expect("plugin.json is not JSON");
    let defaults = manifest["settings"].members().map(|(name, setting)| (name.clone(), setting["default"].clone()));
    Turn {
        id: "11111111-2222-4333-8444-555555555555".into(),
        prompt: "Say hello".into(),
        model: None,
        resume: None,
        workspace: "/workspace".into(),
        credential: manifest["kind"]["agent"]["credentials"][0]["name"].as_str().map(Into::into),
        api_url: Some(API_URL.into()),
        stand_in: Some("stand-in".into()),
        login: None,
        settings: Value::from(defaults.collect::<Map<_, _>>()).to_string(),
    }
}

pub fn start<A: Agent>(turn: Turn) -> Result<(A, Launch), String> {
    let settings = serde_json::from_str(&turn.settings).map_err(|error| error.to_string())?;
    A::start(turn, settings)
}

/// Plays `recorded/NAME.log`: the lines of stdout, and those of stderr after `2> `.
pub fn replay<A: Agent>(turn: Turn, name: &str, exit_code: u8) -> (Vec<Event>, Outcome) {
    let (mut agent, _) = start::<A>(turn).expect("the plugin refused the turn");
    let mut events = Vec::new();
    for line in read(&format!("recorded/{name}.log")).lines() {
        let (source, line) = line.strip_prefix("2> ").map_or((Source::Stdout, line), |line| (Source::Stderr, line));
        agent.line(source, line, &mut events);
    }
    (events, agent.finish(Some(exit_code)))
}

/// Usage with no cache.
pub fn used(scope: Scope, model: Option<&str>, input_tokens: u64, output_tokens: u64) -> Event {
    Event::Usage(Usage { input_tokens, output_tokens, ..Usage::new(scope, model) })
}

/// Cargo runs a test in its crate's directory.
fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"))
}
