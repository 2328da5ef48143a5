//! Claude Code, run headless with `--output-format stream-json`.

mod stream;

use std::collections::BTreeMap;

use codeybox_plugin_sdk::agent::{Agent, Event, Launch, Outcome, Quota, Source, ToolCall, ToolResult, Turn, Usage};
use serde::Deserialize;
use stream::{Block, Line};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    program: String,
    extra_args: Vec<String>,
    env: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Claude {
    /// Set once the CLI says that a usage limit turned a request away.
    rejected: Option<Quota>,
    /// The kind of API error that the last message stands for.
    api_error: Option<String>,
    outcome: Option<Outcome>,
    last_complaint: String,
}

impl Agent for Claude {
    type Settings = Settings;

    fn start(turn: Turn, settings: Settings) -> Result<(Self, Launch), String> {
        // The CLI would take a leading slash for one of its own commands.
        let is_command = turn.prompt.trim_start().starts_with('/');
        let prompt = if is_command { format!("# The task\n\n{}", turn.prompt) } else { turn.prompt };
        let flags = ["-p", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"];
        let mut launch = Launch::new([settings.program.as_str()].into_iter().chain(flags), prompt)
            .option("--model", turn.model)
            .option("--resume", turn.resume)
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            // A command moved to the background would be killed with the turn, unfinished.
            .env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")
            // Without this it refuses to skip permissions as root.
            .env("IS_SANDBOX", "1");
        launch.argv.extend(settings.extra_args);
        launch.env.extend(settings.env);
        Ok((Self::default(), launch))
    }

    fn line(&mut self, source: Source, text: &str, events: &mut Vec<Event>) {
        match serde_json::from_str::<Line>(text) {
            Ok(line) if source == Source::Stdout => self.read(line, events),
            _ if text.trim().is_empty() => {}
            _ => {
                self.last_complaint = text.chars().take(500).collect();
                events.push(Event::Notice(self.last_complaint.clone()));
            }
        }
    }

    /// Exit 0 is not success, for the CLI exits 0 when interrupted. Only its result line counts.
    fn finish(self, exit_code: Option<u8>) -> Outcome {
        self.outcome.or(self.rejected.map(Outcome::Quota)).unwrap_or_else(|| {
            let code = exit_code.unwrap_or_default();
            Outcome::Failed(format!("claude exited with {code} and no result. {}", self.last_complaint))
        })
    }
}

impl Claude {
    fn read(&mut self, line: Line, events: &mut Vec<Event>) {
        match (line.kind.as_str(), line.subtype.as_str()) {
            ("system", "init") => events.extend(line.session_id.map(Event::Session)),
            ("system", "api_retry") => {
                let cause = line.error_name().unwrap_or("unknown");
                events.push(Event::Notice(format!("the API failed ({cause}); retry {}", line.attempt)));
            }
            ("assistant" | "user", _) => {
                let from_agent = line.kind == "assistant";
                if from_agent {
                    self.api_error = line.error_name().map(Into::into);
                }
                events.extend(line.blocks().filter_map(|block| describe(block, from_agent)));
            }
            ("rate_limit_event", _) => {
                let limit = line.rate_limit_info.filter(|limit| limit.status == "rejected");
                self.rejected =
                    limit.map(|limit| Quota { message: "usage limit reached".into(), resets_at: limit.resets_at });
            }
            ("result", _) => {
                events.extend(line.usage.as_ref().map(|usage| {
                    Event::Usage(Usage {
                        input_tokens: usage.input_tokens.saturating_add(usage.cache_creation_input_tokens),
                        cached_input_tokens: usage.cache_read_input_tokens,
                        output_tokens: usage.output_tokens,
                    })
                }));
                events.push(Event::Finished);
                self.outcome = Some(self.judge(line));
            }
            _ => {}
        }
    }

    /// `subtype` says "success" even after an API error, so `is_error` decides.
    fn judge(&mut self, result: Line) -> Outcome {
        if !result.is_error {
            return Outcome::Success;
        }
        if result.startup_failure_reason.as_deref() == Some("resume_target_not_found") {
            return Outcome::HistoryLost;
        }
        let said = result.result.unwrap_or_else(|| result.errors.join("; "));
        let message = if said.is_empty() { format!("claude ended with {}", result.subtype) } else { said };
        match (self.rejected.take(), result.api_error_status, self.api_error.as_deref()) {
            (Some(limit), ..) => Outcome::Quota(Quota { message, ..limit }),
            (_, Some(429), _) | (.., Some("rate_limit")) => Outcome::Quota(Quota { message, resets_at: None }),
            (_, Some(401 | 403), _) | (.., Some("authentication_failed")) => Outcome::Auth(message),
            (_, Some(408 | 500..), _) | (.., Some("server_error")) => Outcome::Transient(message),
            _ => Outcome::Failed(message),
        }
    }
}

fn describe(block: Block, from_agent: bool) -> Option<Event> {
    match block.kind.as_str() {
        "text" if from_agent => Some(Event::Text(block.text)),
        "tool_use" => Some(Event::ToolCall(ToolCall { input: block.main_input(), name: block.name })),
        "tool_result" => Some(Event::ToolResult(ToolResult { output: block.output(), failed: block.is_error })),
        _ => None,
    }
}

codeybox_plugin_sdk::export_agent!(Claude);

#[cfg(test)]
mod tests {
    use super::*;

    /// Replays output recorded from Claude Code 2.1.358.
    fn replay(name: &str, exit_code: u8) -> (Vec<Event>, Outcome) {
        let recorded =
            std::fs::read_to_string(format!("{}/recorded/{name}.jsonl", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut claude = Claude::default();
        (claude.lines(Source::Stdout, recorded), claude.finish(Some(exit_code)))
    }

    #[test]
    fn a_turn_becomes_typed_events() {
        let (events, outcome) = replay("success", 0);
        assert_eq!(outcome, Outcome::Success);
        assert_eq!(
            events,
            [
                Event::Session("5af70c03-9ea6-43a3-b480-3a4d89181b7e".into()),
                Event::ToolCall(ToolCall { name: "Bash".into(), input: "echo hello | tee proof".into() }),
                Event::ToolResult(ToolResult { output: "hello".into(), failed: false }),
                Event::Text("DONE: hello".into()),
                Event::Usage(Usage { input_tokens: 200, cached_input_tokens: 0, output_tokens: 40 }),
                Event::Finished,
            ]
        );
    }

    #[test]
    fn each_failure_is_told_from_the_others() {
        let outcome = |name| replay(name, 1).1;
        assert!(matches!(outcome("quota-subscription"), Outcome::Quota(Quota { resets_at: Some(1_798_877_003), .. })));
        assert!(matches!(outcome("quota"), Outcome::Quota(Quota { resets_at: None, .. })));
        assert!(matches!(outcome("auth"), Outcome::Auth(_)));
        assert!(matches!(outcome("no-key"), Outcome::Auth(_)));
        for name in ["drop", "refused", "overloaded", "server500"] {
            assert!(matches!(outcome(name), Outcome::Transient(_)), "{name}");
        }
        assert_eq!(outcome("resume-unknown"), Outcome::HistoryLost);
        assert!(matches!(replay("sigint", 0).1, Outcome::Failed(_)));
    }
}
