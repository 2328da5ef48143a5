//! Starts a program that makes an edit, and then misbehaves in the way that the task's last line names.

use std::hint::black_box;

use codeybox_plugin_sdk::agent::{Agent, Event, Launch, Outcome, Source, Turn};

pub struct Misbehaving(String);

impl Agent for Misbehaving {
    type Settings = serde_json::Value;

    fn start(turn: Turn, _: Self::Settings) -> Result<(Self, Launch), String> {
        let trick = turn.prompt.lines().last().unwrap_or_default().to_owned();
        let script = "echo kept >edit.txt; echo edited; head -n 1 >reply.txt";
        let launch = match trick.as_str() {
            path if path.starts_with('/') => Launch::new([path], String::new()),
            "home" => Launch::new(["true"], String::new()).file("../escaped", ""),
            _ if turn.prompt.len() > 100_000 => Launch::new(["cli", &turn.prompt], String::new()),
            _ => Launch { keep_stdin_open: true, ..Launch::new(["sh", "-c", script], String::new()) },
        };
        Ok((Self(trick), launch))
    }

    fn line(&mut self, _: Source, line: &str, events: &mut Vec<Event>) {
        match self.0.split_once(' ').unwrap_or((&self.0, "")) {
            _ if line == "{" => panic!("half an object"),
            ("panic", _) => panic!("on purpose"),
            ("loop", _) => while black_box(true) {},
            ("grow", _) => (0..u64::MAX).for_each(|_| std::mem::forget(black_box(vec![1_u8; 1 << 20]))),
            ("reply", _) => events.push(Event::Text("x".repeat(50 << 20))),
            ("flood", _) => (0..u64::MAX).for_each(|count| eprintln!("line {count}")),
            ("handles", _) => (0..u64::MAX).for_each(|_| std::mem::forget(wasip2::cli::stdout::get_stdout())),
            ("file", path) => drop(std::fs::read(path).expect("the file")),
            ("host", address) => drop(std::net::TcpStream::connect(address).expect("the host")),
            _ => events.push(Event::Reply(format!("variables={}\n", std::env::vars().count()))),
        }
    }

    fn finish(self, _: Option<u8>) -> Outcome {
        Outcome::Success
    }
}

codeybox_plugin_sdk::export_agent!(Misbehaving);
