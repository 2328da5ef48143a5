//! Any program as an agent.

use std::collections::BTreeMap;

use codeybox_plugin_sdk::agent::{Agent, Event, Launch, Outcome, Source, Turn};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
}

pub struct Program {
    name: String,
    last_complaint: Option<String>,
}

impl Agent for Program {
    type Settings = Settings;

    fn start(turn: Turn, settings: Settings) -> Result<(Self, Launch), String> {
        let name = settings.argv.first().ok_or("Argv must name a program")?.clone();
        let mut launch = Launch::new(settings.argv, turn.prompt);
        launch.env.extend(settings.env);
        launch.env.extend(turn.model.map(|model| ("CODEYBOX_MODEL".into(), model)));
        Ok((Self { name, last_complaint: None }, launch))
    }

    fn line(&mut self, source: Source, line: &str, events: &mut Vec<Event>) {
        events.extend(self.lines(source, line.into()));
    }

    fn lines(&mut self, source: Source, lines: String) -> Vec<Event> {
        if let (Source::Stderr, Some(last)) = (source, lines.lines().rfind(|line| !line.trim().is_empty())) {
            self.last_complaint = Some(last.chars().take(500).collect());
        }
        vec![Event::Text(lines)]
    }

    fn finish(self, exit_code: Option<u8>) -> Outcome {
        let complaint = self.last_complaint.map(|line| format!(": {line}")).unwrap_or_default();
        match exit_code {
            Some(0) | None => Outcome::Success,
            Some(code) => Outcome::Failed(format!("{} exited with {code}{complaint}", self.name)),
        }
    }
}

codeybox_plugin_sdk::export_agent!(Program);
