//! What the plugins of CLIs that print JSON lines have in common.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::Deserialize;
use serde_json::Value;

use super::{Event, Launch, Outcome, Quota, Source};

/// How long a CLI should let a shell command run. Their own limits are shorter than many builds.
pub const COMMAND_LIMIT: Duration = Duration::from_secs(60 * 60);
const MAX_COMPLAINT_CHARS: usize = 500;

/// The settings `Program`, `ExtraArgs` and `Env`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    program: String,
    extra_args: Vec<String>,
    env: BTreeMap<String, String>,
}

impl Settings {
    /// Puts the program before `launch`'s arguments, and the operator's additions last, where they win.
    pub fn apply(self, mut launch: Launch) -> Launch {
        launch.argv.insert(0, self.program);
        launch.env.extend(self.env);
        launch.args(self.extra_args)
    }
}

/// Keeps a CLI from taking the start of a prompt for one of its own commands.
pub fn as_text(prompt: String) -> String {
    if prompt.trim_start().starts_with(['/', '@', '!']) { format!("# The task\n\n{prompt}") } else { prompt }
}

/// A time as [`Quota`] holds it.
pub fn unix_seconds(time: SystemTime) -> Option<i64> {
    time.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
}

/// Lenient reading, for fields come and go between a CLI's versions.
pub trait Field {
    /// The string, or an empty one.
    fn text(&self) -> &str;
    /// The whole number, or zero.
    fn count(&self) -> u64;
    /// The array's items, or none.
    fn items(&self) -> impl Iterator<Item = &Value>;
    /// The object's members, or none.
    fn members(&self) -> impl Iterator<Item = (&String, &Value)>;
}

impl Field for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> impl Iterator<Item = &Value> {
        self.as_array().into_iter().flatten()
    }

    fn members(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }
}

/// Tells a CLI's events from its complaints.
#[derive(Default)]
pub struct Reader {
    has_events: bool,
    /// The last one that begins with "Error", or else the last: advice and warnings often follow the cause.
    complaint: String,
}

impl Reader {
    /// Returns the JSON object on a line of stdout. Any other line becomes a notice.
    pub fn read(&mut self, source: Source, line: &str, events: &mut Vec<Event>) -> Option<Value> {
        if source == Source::Stdout
            && let Ok(event @ Value::Object(_)) = serde_json::from_str(line)
        {
            self.has_events = true;
            return Some(event);
        }
        let line: String = without_colour(line).take(MAX_COMPLAINT_CHARS).collect();
        let is_stack_frame = line.starts_with("    at ");
        if line.contains(char::is_alphanumeric) && !is_stack_frame {
            if line.starts_with("Error") || !self.complaint.starts_with("Error") {
                self.complaint.clone_from(&line);
            }
            events.push(Event::Notice(line));
        }
        None
    }

    /// Whether the CLI complained with `words` and printed no event, so that no tool can have said them.
    pub fn refused_with(&self, words: &str) -> bool {
        !self.has_events && self.complaint.contains(words)
    }

    /// The outcome of a run without a final event. Exit 0 is no success: several CLIs exit 0 when interrupted.
    pub fn no_result(&self, name: &str, exit_code: Option<u8>) -> Outcome {
        let message = format!("{name} exited with {} and no result. {}", exit_code.unwrap_or_default(), self.complaint);
        Outcome::Failed(message.trim_end().into())
    }
}

fn without_colour(line: &str) -> impl Iterator<Item = char> {
    let mut parts = line.split("\x1b[");
    let first = parts.next();
    let rest = parts.map(|part| part.split_once('m').map_or(part, |(_, text)| text));
    first.into_iter().chain(rest).flat_map(str::chars)
}

/// Joins the chunks of a streamed message, so that no `text` event holds part of a line.
#[derive(Default)]
pub struct Speech(String);

impl Speech {
    /// Returns the lines that `chunk` completes.
    pub fn push(&mut self, chunk: &str) -> Option<Event> {
        let (lines, rest) = chunk.split_at(chunk.rfind('\n').map_or(0, |at| at + 1));
        let whole = (!lines.is_empty()).then(|| Event::Text(mem::take(&mut self.0) + lines));
        self.0.push_str(rest);
        whole
    }

    /// Returns the last line of a message that is complete.
    pub fn end(&mut self) -> Option<Event> {
        Event::text(&mem::take(&mut self.0))
    }
}

/// The argument that says most about a tool call.
pub fn main_argument(arguments: &Value) -> Option<&str> {
    let keys = ["command", "file_path", "filePath", "pattern", "path", "url", "query"];
    arguments.as_str().or_else(|| keys.iter().find_map(|key| arguments[key].as_str()))
}

impl Event {
    /// What the agent said, unless that is nothing.
    pub fn text(said: &str) -> Option<Self> {
        (!said.trim().is_empty()).then(|| Self::Text(said.into()))
    }

    pub fn tool_call(name: &str, arguments: &Value) -> Self {
        let input = main_argument(arguments).map_or_else(|| arguments.to_string(), Into::into);
        Self::ToolCall(super::ToolCall { name: name.into(), input })
    }

    pub fn tool_result(output: impl Into<String>, failed: bool) -> Self {
        Self::ToolResult(super::ToolResult { output: output.into(), failed })
    }
}

impl Outcome {
    pub fn quota(message: String, resets_at: Option<i64>) -> Self {
        Self::Quota(Quota { message, resets_at })
    }

    /// What it means that the model API's last answer had this HTTP status.
    pub fn of_status(status: u64, message: String) -> Self {
        match status {
            402 | 429 => Self::quota(message, None),
            401 | 403 => Self::Auth(message),
            408 | 499..600 => Self::Transient(message),
            _ => Self::Failed(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_become_whole_lines() {
        let mut speech = Speech::default();
        let mut said: Vec<_> = ["VER", "DICT: pass\n\nWh", "y", "\n", "Done"].map(|chunk| speech.push(chunk)).into();
        said.extend([speech.end(), speech.end()]);
        let said: Vec<_> = said.into_iter().flatten().collect();
        assert_eq!(said, ["VERDICT: pass\n\n", "Why\n", "Done"].map(|text| Event::Text(text.into())));
    }

    #[test]
    fn the_cause_outlasts_the_advice_and_counts_only_before_any_event() {
        let (mut reader, events) = (Reader::default(), &mut Vec::new());
        for line in ["\x1b[91mError: \x1b[0mno session", "    at main (cli.js:1:1)", "}", "Try --help"] {
            assert_eq!(reader.read(Source::Stderr, line, events), None);
        }
        assert_eq!(events.len(), 2);
        assert_eq!(
            reader.no_result("cli", Some(1)),
            Outcome::Failed("cli exited with 1 and no result. Error: no session".into())
        );
        assert!(reader.refused_with("no session"));
        assert!(reader.read(Source::Stdout, "{}", events).is_some());
        assert!(!reader.refused_with("no session"));
    }

    #[test]
    fn a_prompt_is_never_a_command() {
        assert!(["/help", " @file", "\n!ls"].iter().all(|prompt| as_text(prompt.to_string()).starts_with('#')));
        assert_eq!(as_text("Fix /help".into()), "Fix /help");
    }
}
