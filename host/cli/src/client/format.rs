//! Printing the service's replies.

use anyhow::Result;
use codeybox_model::text::{cut, printable};
use comfy_table::{Table, presets};
use serde_json::Value;

use crate::terminal;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print the service's reply as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print only ids or states
    #[arg(long, short, global = true, conflicts_with = "json")]
    quiet: bool,
}

impl Format {
    pub fn print(self, reply: &Value, quiet: &str, full: &str) -> Result<()> {
        let text = if self.json {
            &terminal::json(reply)
        } else if self.quiet {
            quiet
        } else {
            full
        };
        Ok(if text.is_empty() { Ok(()) } else { terminal::line(text) }?)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A line for each element of a list.
pub fn each(list: &Value, line: impl Fn(&Value) -> String) -> String {
    Vec::from_iter(rows(list).map(line)).join("\n")
}

/// The parts that have any text, one below the other.
pub fn stack(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

/// To the second, in UTC.
pub fn time(value: &Value) -> String {
    cut(text(value), 19).replace('T', " ")
}

pub fn one_line(text: &str, width: usize) -> String {
    let line = printable(text.lines().next().unwrap_or_default());
    if line.chars().count() > width { line.chars().take(width - 1).chain(['…']).collect() } else { line.into() }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
