//! Runs a plugin natively on the output in `recorded/`, for its unit tests. Cargo runs those in the crate's directory.

use std::path::Path;

use serde_json::{Map, Value};

use super::{
    Account, Agent, Event, Launch, Outcome, Scope, Source, Turn, Usage,
    cli::Field,
    recording::{Reading, Recording},
};

pub const API_URL: &str = "http://gateway.invalid";
const DIRECTORY: &str = "recorded";

/// A fresh turn with the first credential and the default settings of the crate under test.
pub fn turn() -> Turn {
    let manifest = std::fs::read_to_string("plugin.json").expect("plugin.json cannot be read");
    let manifest: Value =
        serde_json::from_str(manifest.trim_start_matches('\u{feff}')).expect("plugin.json is not JSON");
    let defaults = manifest["settings"]
        .members()
        .filter_map(|(name, setting)| Some((name.clone(), setting.get("default")?.clone())));
    Turn {
        id: "11111111-2222-4333-8444-555555555555".into(),
        prompt: "Say hello".into(),
        model: None,
        resume: None,
        workspace: "/workspace".into(),
        account: manifest["kind"]["agent"]["credentials"][0]["name"].as_str().map(account),
        settings: Value::from(defaults.collect::<Map<_, _>>()).to_string(),
    }
}

pub fn account(credential: &str) -> Account {
    Account { credential: credential.into(), api_url: API_URL.into(), stand_in: "stand-in".into(), extra: Vec::new() }
}

pub fn start<A: Agent>(turn: Turn) -> Result<(A, Launch), String> {
    let settings = serde_json::from_str(&turn.settings).map_err(|error| error.to_string())?;
    A::start(turn, settings)
}

/// Plays one file of `recorded/`, and panics unless it is read as the file expects.
#[track_caller]
pub fn replay<A: Agent>(turn: Turn, file: &str) -> (Vec<Event>, Outcome) {
    let path = Path::new(DIRECTORY).join(file);
    let recording = Recording::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let turn = Turn { model: recording.model.clone(), resume: recording.resume.clone(), ..turn };
    let (mut agent, _) = start::<A>(turn).expect("the plugin refused the turn");
    let mut events = Vec::new();
    for line in &recording.lines {
        let source = if line.is_stderr { Source::Stderr } else { Source::Stdout };
        events.extend(agent.lines(source, format!("{}\n", line.text)));
    }
    let outcome = agent.finish(Some(recording.exit_code));
    if let Err(difference) = recording.judge(&reading(&events, &outcome)) {
        panic!("{}: {difference}\n{events:#?}\n{outcome:?}", path.display());
    }
    (events, outcome)
}

/// Does [`replay`] with every file of `recorded/`.
#[track_caller]
pub fn replay_all<A: Agent>(turn: Turn) {
    let files = Recording::names_in(Path::new(DIRECTORY)).expect("recorded/ cannot be read");
    assert!(!files.is_empty(), "recorded/ has no .log file");
    files.iter().for_each(|file| drop(replay::<A>(turn.clone(), file)));
}

/// Usage with no cache.
pub fn used(scope: Scope, model: Option<&str>, input_tokens: u64, output_tokens: u64) -> Event {
    Event::Usage(Usage { input_tokens, output_tokens, ..Usage::new(scope, model) })
}

fn reading(events: &[Event], outcome: &Outcome) -> Reading {
    let outcome = match outcome {
        Outcome::Success => "success",
        Outcome::Quota(_) => "quota",
        Outcome::Auth(_) => "auth",
        Outcome::Transient(_) => "transient",
        Outcome::HistoryLost => "history-lost",
        Outcome::Failed(_) => "failed",
    };
    let mut reading = Reading { outcome, ..Reading::default() };
    for event in events {
        match event {
            Event::Text(text) => reading.hear(text),
            Event::Session(session) => reading.session = Some(session.clone()),
            _ => {}
        }
    }
    reading
}
