//! Starts a program that makes an edit, and then misbehaves in the way that the task names.

use std::hint::black_box;

use codeybox_plugin_sdk::agent::{Agent, Event, Launch, Outcome, Source, Turn};

pub struct Misbehaving(String);

impl Agent for Misbehaving {
    type Settings = serde_json::Value;

    fn start(turn: Turn, _: Self::Settings) -> Result<(Self, Launch), String> {
        let script = "echo kept >edit.txt; echo edited; head -n 1 >reply.txt";
        Ok((
            Self(turn.prompt.lines().last().unwrap_or_default().into()),
            Launch { keep_stdin_open: true, ..Launch::new(["sh", "-c", script], String::new()) },
        ))
    }

    fn line(&mut self, _: Source, _: &str, events: &mut Vec<Event>) {
        match self.0.as_str() {
            "panic" => panic!("on purpose"),
            "loop" => while black_box(true) {},
            "grow" => drop(black_box(vec![1_u8; 1 << 30])),
            _ => {
                let (files, variables) = (std::fs::read_dir("/").is_ok(), std::env::vars().count());
                events.push(Event::Reply(format!("files={files} variables={variables}\n")));
            }
        }
    }

    fn finish(self, _: Option<u8>) -> Outcome {
        Outcome::Success
    }
}

codeybox_plugin_sdk::export_agent!(Misbehaving);
