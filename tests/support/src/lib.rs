//! A throw-away world for each test: a home, an upstream repository, a config, and services that run in it.
#![allow(clippy::unwrap_used)]

mod crashes;
mod github;
mod guests;
mod servers;
mod service;
mod world;

use std::{
    fmt::Display,
    process::{Command, Output},
    time::{Duration, Instant},
};

pub use github::*;
pub use guests::*;
pub use serde_json::{Value, json};
pub use servers::*;
pub use service::*;
pub use world::*;

/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// For conditions that no event announces.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_contains(text: impl Display, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// For each entry of a list, these fields of it with spaces between.
pub fn each(list: &Value, fields: &[&str]) -> Vec<String> {
    let show = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    let line = |entry: &Value| Vec::from_iter(fields.iter().map(|field| show(&entry[field]))).join(" ");
    list.as_array().unwrap().iter().map(line).collect()
}

pub fn time_of(value: &Value) -> chrono::DateTime<chrono::Utc> {
    text(value).parse().unwrap()
}

pub fn both_streams(output: &Output) -> String {
    format!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr))
}

pub trait Run {
    /// Stdout, trimmed. The command must succeed.
    fn ok(&mut self) -> String;
    /// Both streams. The command must fail.
    fn fails(&mut self) -> String;
}

impl Run for Command {
    #[track_caller]
    fn ok(&mut self) -> String {
        let output = self.output().unwrap();
        assert!(output.status.success(), "{:?} failed:\n{}", Vec::from_iter(self.get_args()), both_streams(&output));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    #[track_caller]
    fn fails(&mut self) -> String {
        let output = self.output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{:?}:\n{}", Vec::from_iter(self.get_args()), both_streams(&output));
        both_streams(&output)
    }
}
