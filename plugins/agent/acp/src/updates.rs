//! Turns `session/update` notifications, which come in pieces, into whole events.

use std::collections::BTreeMap;

use codeybox_plugin_sdk::agent::{
    Event,
    cli::{self, Field, Speech},
};
use serde_json::Value;

#[derive(Default)]
pub struct Updates {
    speech: Speech,
    message_id: Value,
    /// The unfinished tool calls, by id.
    calls: BTreeMap<String, Call>,
}

#[derive(Default)]
struct Call {
    /// An update holds only the fields that changed.
    fields: Value,
    announced: bool,
}

impl Updates {
    pub fn read(&mut self, update: &Value, events: &mut Vec<Event>) {
        match update["sessionUpdate"].text() {
            "agent_message_chunk" => {
                if self.message_id != update["messageId"] {
                    self.message_id = update["messageId"].clone();
                    events.extend(self.end());
                }
                events.extend(self.speech.push(update["content"]["text"].text()));
            }
            "tool_call" => {
                events.extend(self.end());
                self.tool(update, events);
            }
            "tool_call_update" => self.tool(update, events),
            "notice" => events.push(Event::Notice(update["title"].text().into())),
            _ => {}
        }
    }

    /// Ends the message that is being streamed.
    pub fn end(&mut self) -> Option<Event> {
        self.speech.end()
    }

    fn tool(&mut self, update: &Value, events: &mut Vec<Event>) {
        let id = update["toolCallId"].text();
        let Call { fields, announced } = self.calls.entry(id.into()).or_default();
        update.members().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| fields[key] = value.clone());
        let (status, argument) = (fields["status"].text(), cli::main_argument(&fields["rawInput"]));
        // Some agents announce a call with empty arguments, which are still being written.
        let is_settled = argument.is_some() || fields["rawInput"].is_null() || !matches!(status, "" | "pending");
        if is_settled && !*announced {
            *announced = true;
            let name = fields["name"].as_str().or(fields["kind"].as_str()).unwrap_or("tool");
            events.push(Event::tool_call(name, &argument.unwrap_or(fields["title"].text()).into()));
        }
        if matches!(status, "completed" | "failed") {
            let output: Vec<_> =
                fields["content"].items().filter_map(|part| part["content"]["text"].as_str()).collect();
            events.push(Event::tool_result(output.join("\n"), status == "failed"));
            self.calls.remove(id);
        }
    }
}
