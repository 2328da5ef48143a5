//! Any agent that speaks version 1 of the Agent Client Protocol: JSON-RPC on stdio, one message a line.

mod updates;

use std::{collections::BTreeMap, mem};

use codeybox_plugin_sdk::agent::{
    Agent, Event, Launch, Outcome, Scope, Source, Turn, Usage,
    cli::{self, Field, Reader},
};
use serde::Deserialize;
use serde_json::{Value, json};
use updates::Updates;

const VERSION: u64 = 1;
const METHOD_NOT_FOUND: i64 = -32601;
const AUTHENTICATION_REQUIRED: i64 = -32000;
const QUOTA_EXCEEDED: i64 = -32003;
const OVERLOADED: i64 = -32004;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
}

/// The request whose answer is awaited. Its number is the request's id.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Initialize = 1,
    OpenSession,
    ChooseModel,
    Prompt,
}

pub struct Acp {
    program: String,
    turn: Turn,
    step: Step,
    session: String,
    reader: Reader,
    updates: Updates,
    outcome: Option<Outcome>,
}

impl Agent for Acp {
    type Settings = Settings;

    fn start(turn: Turn, settings: Settings) -> Result<(Self, Launch), String> {
        let program = settings.argv.first().ok_or("Argv must name a program")?.clone();
        let fill = |text: String| match &turn.account {
            Some(account) => text.replace("{api-url}", &account.api_url).replace("{stand-in}", &account.stand_in),
            None => text,
        };
        // With no capabilities on offer, the agent uses its own file and shell tools.
        let hello = json!({ "protocolVersion": VERSION, "clientCapabilities": {} });
        let launch = Launch::new(settings.argv.into_iter().map(fill), request(Step::Initialize, "initialize", hello));
        let launch = settings.env.into_iter().fold(launch, |launch, (name, value)| launch.env(name, fill(value)));
        let launch = settings.files.into_iter().fold(launch, |launch, (path, text)| launch.file(path, fill(text)));
        let (session, reader, updates, outcome) = Default::default();
        let acp = Self { program, turn, step: Step::Initialize, session, reader, updates, outcome };
        Ok((acp, Launch { keep_stdin_open: true, ..launch }))
    }

    fn line(&mut self, source: Source, line: &str, events: &mut Vec<Event>) {
        let Some(message) = self.reader.read(source, line, events).filter(|_| self.outcome.is_none()) else { return };
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => events.push(Event::Reply(answer(id, method, params))),
            // Before the prompt, updates replay a loaded session's history.
            (Some("session/update"), None) if self.step == Step::Prompt && params["sessionId"] == self.session => {
                self.updates.read(&params["update"], events);
            }
            // An error with a null id is about a request that could not be read.
            (None, Some(id)) if *id == self.step as u8 || id.is_null() => {
                let next = match &message["error"] {
                    Value::Null => self.advance(&message["result"], events),
                    error => Err(self.judge(error)),
                };
                match next {
                    Ok((step, method, params)) => {
                        self.step = step;
                        events.push(Event::Reply(request(step, method, params)));
                    }
                    Err(outcome) => {
                        self.outcome = Some(outcome);
                        events.push(Event::Finished);
                    }
                }
            }
            _ => {}
        }
    }

    fn finish(self, exit_code: Option<u8>) -> Outcome {
        self.outcome.unwrap_or_else(|| self.reader.no_result(&self.program, exit_code))
    }
}

/// The next request, or how the run has ended.
type Next = Result<(Step, &'static str, Value), Outcome>;

impl Acp {
    fn advance(&mut self, result: &Value, events: &mut Vec<Event>) -> Next {
        match self.step {
            Step::Initialize => self.open_session(result),
            Step::OpenSession => {
                let session = result["sessionId"].as_str().or(self.turn.resume.as_deref());
                self.session = session.ok_or(Outcome::Failed("the agent named no session".into()))?.into();
                events.push(Event::Session(self.session.clone()));
                self.choose_model(result)
            }
            Step::ChooseModel => self.prompt(),
            Step::Prompt => {
                events
                    .extend(self.updates.end().into_iter().chain(usage(&result["usage"], self.turn.model.as_deref())));
                Err(match result["stopReason"].text() {
                    "end_turn" => Outcome::Success,
                    reason => Outcome::Failed(format!("the agent stopped early: {reason}")),
                })
            }
        }
    }

    fn open_session(&self, agent: &Value) -> Next {
        let (version, can) = (&agent["protocolVersion"], &agent["agentCapabilities"]);
        if *version != VERSION {
            return Err(Outcome::Failed(format!("the agent speaks version {version} of the protocol, not {VERSION}")));
        }
        let mut params = json!({ "cwd": self.turn.workspace, "mcpServers": [] });
        let Some(session) = &self.turn.resume else { return Ok((Step::OpenSession, "session/new", params)) };
        params["sessionId"] = session.as_str().into();
        if can["sessionCapabilities"]["resume"].is_object() {
            Ok((Step::OpenSession, "session/resume", params))
        } else if can["loadSession"] == true {
            Ok((Step::OpenSession, "session/load", params))
        } else {
            Err(Outcome::HistoryLost)
        }
    }

    fn choose_model(&mut self, session: &Value) -> Next {
        let option = session["configOptions"].items().find(|option| option["category"] == "model");
        let Some(model) = &self.turn.model else {
            let current = option.map_or(&session["models"]["currentModelId"], |option| &option["currentValue"]);
            self.turn.model = current.as_str().map(Into::into);
            return self.prompt();
        };
        if let Some(option) = option {
            let params = json!({ "sessionId": self.session, "configId": option["id"], "value": model });
            Ok((Step::ChooseModel, "session/set_config_option", params))
        } else if session["models"].is_object() {
            // What agents offered before there were options.
            Ok((Step::ChooseModel, "session/set_model", json!({ "sessionId": self.session, "modelId": model })))
        } else {
            Err(Outcome::Failed("the agent offers no choice of model; remove Model, and name it in Argv or Env".into()))
        }
    }

    fn prompt(&mut self) -> Next {
        let text = cli::as_text(mem::take(&mut self.turn.prompt));
        let params = json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] });
        Ok((Step::Prompt, "session/prompt", params))
    }

    fn judge(&self, error: &Value) -> Outcome {
        let data = &error["data"];
        let message = error["message"].text();
        let message = if data.is_null() { message.into() } else { format!("{message}: {data}") };
        match error["code"].as_i64().unwrap_or_default() {
            AUTHENTICATION_REQUIRED => Outcome::Auth(message),
            QUOTA_EXCEEDED => {
                let reset = humantime::parse_rfc3339(data["resetsAt"].text()).ok();
                Outcome::quota(message, reset.and_then(cli::unix_seconds))
            }
            OVERLOADED => Outcome::Transient(message),
            // Gemini passes on the model API's status.
            status @ 400..600 => Outcome::of_status(status.unsigned_abs(), message),
            // Agents do not agree on a code for an unknown session.
            _ if self.step == Step::OpenSession && self.turn.resume.is_some() => Outcome::HistoryLost,
            _ => Outcome::Failed(message),
        }
    }
}

fn request(step: Step, method: &str, params: Value) -> String {
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": step as u8, "method": method, "params": params }))
}

/// Permits everything, for the sandbox is the boundary. An unanswered request would hang the agent.
fn answer(id: &Value, method: &str, params: &Value) -> String {
    let offered = |kind: &str| params["options"].items().find(|option| option["kind"] == kind);
    let (key, value) = match (method, offered("allow_once").or_else(|| offered("allow_always"))) {
        ("session/request_permission", Some(option)) => {
            ("result", json!({ "outcome": { "outcome": "selected", "optionId": option["optionId"] } }))
        }
        ("session/request_permission", None) => ("result", json!({ "outcome": { "outcome": "cancelled" } })),
        _ => ("error", json!({ "code": METHOD_NOT_FOUND, "message": "Method not found" })),
    };
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, key: value }))
}

/// Agents differ on whether the input includes the cache, and the output the thinking. The total tells.
fn usage(tokens: &Value, model: Option<&str>) -> Option<Event> {
    let mut usage = Usage {
        input_tokens: tokens["inputTokens"].as_u64()?,
        cached_input_tokens: tokens["cachedReadTokens"].count(),
        cache_write_tokens: tokens["cachedWriteTokens"].count(),
        output_tokens: tokens["outputTokens"].count(),
        ..Usage::new(Scope::RunTotal, model)
    };
    let left_for_output = |usage: &Usage| {
        let inputs = [usage.input_tokens, usage.cached_input_tokens, usage.cache_write_tokens];
        inputs.into_iter().fold(tokens["totalTokens"].count(), u64::saturating_sub)
    };
    if left_for_output(&usage) < usage.output_tokens {
        usage = usage.cache_apart();
    }
    usage.output_tokens = usage.output_tokens.max(left_for_output(&usage));
    Some(Event::Usage(usage))
}

codeybox_plugin_sdk::export_agent!(Acp);

#[cfg(test)]
mod tests;
