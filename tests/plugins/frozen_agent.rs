//! An agent as someone built it for interface 1.0.0, with no SDK. It must keep running, unchanged.
//!
//! It runs what follows "sh: " in the task, where `$MARK` is its setting `Mark`.

use exports::codeybox::plugin::agent::{Event, Guest, Launch, Outcome, Source, Turn};

wit_bindgen::generate!({ path: "../../wit/released/1.0.0", world: "agent-plugin" });

pub struct Frozen;

impl Guest for Frozen {
    fn start(turn: Turn) -> Result<Launch, String> {
        let settings: serde_json::Value = serde_json::from_str(&turn.settings).map_err(|error| error.to_string())?;
        Ok(Launch {
            argv: vec!["sh".into()],
            env: vec![("MARK".into(), settings["Mark"].as_str().unwrap_or_default().into())],
            files: Vec::new(),
            stdin: turn.prompt.lines().filter_map(|line| line.strip_prefix("sh: ")).collect(),
            keep_stdin_open: false,
        })
    }

    fn read(_: Source, lines: String) -> Vec<Event> {
        vec![Event::Text(lines)]
    }

    fn finish(exit_code: Option<u8>) -> Outcome {
        if exit_code == Some(0) { Outcome::Success } else { Outcome::Failed("sh failed".into()) }
    }
}

#[cfg(target_family = "wasm")]
export!(Frozen);
