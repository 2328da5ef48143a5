//! An agent plugin: how to start a CLI, and how to read what it prints. This one drives Claude Code.

use codeybox_plugin_sdk::agent::{
    Agent, Event, Launch, Outcome, Source, Turn,
    cli::{self, Field, Reader, Settings},
};

#[derive(Default)]
pub struct Cli {
    reader: Reader,
    outcome: Option<Outcome>,
}

impl Agent for Cli {
    type Settings = Settings;

    fn start(turn: Turn, settings: Settings) -> Result<(Self, Launch), String> {
        let flags = ["-p", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"];
        let launch = Launch::new(flags, cli::as_text(turn.prompt)).option("--model", turn.model).env("IS_SANDBOX", "1");
        Ok((Self::default(), settings.apply(launch)))
    }

    fn line(&mut self, source: Source, line: &str, events: &mut Vec<Event>) {
        // Whatever is not a JSON object on stdout becomes a notice.
        let Some(line) = self.reader.read(source, line, events) else { return };
        for block in line["message"]["content"].items() {
            match block["type"].text() {
                "text" => events.extend(Event::text(block["text"].text())),
                "tool_use" => events.push(Event::tool_call(block["name"].text(), &block["input"])),
                _ => {}
            }
        }
        if line["type"] == "result" {
            let failure = Outcome::of_status(line["api_error_status"].count(), line["result"].text().into());
            self.outcome = Some(if line["is_error"] == true { failure } else { Outcome::Success });
            events.push(Event::Finished);
        }
    }

    fn finish(self, exit_code: Option<u8>) -> Outcome {
        self.outcome.unwrap_or_else(|| self.reader.no_result("the CLI", exit_code))
    }
}

codeybox_plugin_sdk::export_agent!(Cli);

#[test]
fn each_recording_is_read_as_it_expects() {
    use codeybox_plugin_sdk::agent::testing::{replay_all, turn};

    replay_all::<Cli>(turn());
}
