//! The references for settings, events and commands, which `make docs` writes.

use std::{collections::BTreeMap, fmt::Write};

use codeybox_model::{State, event::Event, settings::Settings};
use codeybox_test_support::*;
use strum::{IntoEnumIterator, VariantNames};

fn schema<T: schemars::JsonSchema>() -> Value {
    schemars::schema_for!(T).into()
}

fn meaning(of: &Value) -> String {
    of["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

/// Past `null` and references. Also gives the name of the type, if it has one.
fn resolve<'a>(root: &'a Value, schema: &'a Value) -> (&'a str, &'a Value) {
    let schema = schema["anyOf"].get(0).unwrap_or(schema);
    let name = schema["$ref"].as_str().and_then(|path| path.strip_prefix("#/$defs/"));
    name.map_or(("", schema), |name| (name, &root["$defs"][name]))
}

struct SettingsPage<'a> {
    root: &'a Value,
    /// Each type of section is described once, under the first path that leads to it.
    paths: BTreeMap<&'a str, String>,
    pending: std::collections::VecDeque<(String, &'a Value)>,
}

impl<'a> SettingsPage<'a> {
    fn kind(&mut self, schema: &'a Value, path: String) -> String {
        let (name, schema) = resolve(self.root, schema);
        let cases = schema["enum"].as_array().or(schema["oneOf"].as_array()).into_iter().flatten();
        let cases = Vec::from_iter(cases.flat_map(|case| {
            case["enum"].as_array().cloned().unwrap_or(vec![case.get("const").unwrap_or(case).clone()])
        }));
        match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default() {
            _ if !cases.is_empty() => Vec::from_iter(cases.iter().map(|case| format!("`{}`", text(case)))).join(", "),
            "string" if name == "Span" => "duration".into(),
            "string" => "text".into(),
            "integer" | "number" => "number".into(),
            "array" => format!("list of {}", self.kind(&schema["items"], path + "[]")),
            "object" if schema["properties"].is_object() => {
                let path = self.paths.entry(name).or_insert_with(|| {
                    self.pending.push_back((path.clone(), schema));
                    path
                });
                let anchor = path.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
                format!("[section](#{anchor})")
            }
            "object" if schema["additionalProperties"].is_object() => {
                format!("map of {}", self.kind(&schema["additionalProperties"], path + ".NAME"))
            }
            other => other.into(),
        }
    }
}

#[test]
fn the_settings_reference_is_generated() {
    let root = &schema::<Settings>();
    let mut page = String::from(
        "# Settings reference\n\nGenerated from the code by `make docs`. [Settings](../settings.md) says how the file is written.\n",
    );
    let mut walk = SettingsPage { root, paths: BTreeMap::new(), pending: [(String::new(), root)].into() };
    while let Some((path, section)) = walk.pending.pop_front() {
        let title = if path.is_empty() { "Service" } else { &path };
        write!(page, "\n## {title}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n").unwrap();
        for (key, property) in section["properties"].as_object().unwrap() {
            let (key, is_required) =
                (key[..1].to_uppercase() + &key[1..], section["required"].to_string().contains(&format!("\"{key}\"")));
            let kind = walk.kind(property, format!("{path}.{key}").trim_start_matches('.').into());
            let default = match &property["default"] {
                _ if is_required => "required".into(),
                Value::String(text) => format!("`{text}`"),
                plain @ (Value::Bool(_) | Value::Number(_)) => {
                    format!("`{}`", plain.to_string().trim_end_matches(".0"))
                }
                _ => String::new(),
            };
            assert!(!meaning(property).is_empty(), "{path}.{key} needs a comment");
            writeln!(page, "| `{key}` | {kind} | {default} | {} |", meaning(property)).unwrap();
        }
    }
    assert_generated("docs/reference/settings.md", &page);
}

#[test]
fn the_events_reference_is_generated() {
    let root = schema::<Event>();
    let states =
        Vec::from_iter(State::iter().map(|state| format!("`{}`", state.event_name().replace("work_item.", ""))));
    let rows = Event::VARIANTS.iter().zip(root["anyOf"].as_array().unwrap()).map(|(name, variant)| {
        let fields = resolve(&root, variant).1["properties"].as_object().into_iter().flatten();
        let name = if name.contains('.') { name } else { "work_item.STATE" };
        assert!(!meaning(variant).is_empty(), "{name} needs a comment");
        format!(
            "| `{name}` | {} | {} |\n",
            meaning(variant),
            Vec::from_iter(fields.map(|(field, _)| format!("`{field}`"))).join(", ")
        )
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    let page = format!(
        "# Events\n\nGenerated from the code by `make docs`. Each is sent in an [envelope](../api.md#events).\n\n\
         | Event | When | `details` |\n|---|---|---|\n{}\n`STATE` is one of {}.\n",
        rows.concat(),
        states.join(", ")
    );
    assert_generated("docs/reference/events.md", &page);
}

#[test]
fn the_command_line_reference_is_generated() {
    fn describe(world: &World, path: &[&str], shared: &[String], page: &mut String) {
        let help = world.codeybox(path).arg("-h").ok();
        // clap pads each command's columns differently, and repeats a parent's options for each child.
        let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        let options = Vec::from_iter(help.lines().filter(|line| line.trim_start().starts_with('-')).map(squeeze));
        let own = help.lines().filter(|line| !shared.contains(&squeeze(line)) && !line.contains("-h, --help"));
        let own = Vec::from_iter(own).join("\n");
        let (level, own) = ("#".repeat(path.len().max(1) + 1), own.trim_end().trim_end_matches("Options:").trim_end());
        write!(page, "\n{level} {}\n\n```text\n{own}\n```\n", [&["codeybox"], path].concat().join(" ")).unwrap();
        let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        for name in commands.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
            describe(world, &[path, &[name]].concat(), &options, page);
        }
    }
    let mut page = String::from(
        "# Commands\n\nGenerated from `--help` by `make docs`. A command also takes the options of the one above it.\n",
    );
    describe(&World::new(), &[], &[], &mut page);
    assert_generated("docs/reference/commands.md", &page);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let world = World::new();
    let pages = world.sh(&format!("find {0}/README.md {0}/docs -name '*.md'", source_root().display()));
    let anchor = |heading: &str| {
        String::from_iter(heading.to_lowercase().replace(' ', "-").chars().filter(|c| c.is_alphanumeric() || *c == '-'))
    };
    for page in pages.lines().map(std::path::Path::new) {
        let links = std::fs::read_to_string(page).unwrap();
        for link in
            links.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let mut headings = text
                .lines()
                .filter(|line| line.starts_with('#'))
                .map(|line| anchor(line.trim_start_matches(['#', ' '])));
            assert!(
                target.exists() && (wanted.is_empty() || headings.any(|it| it == wanted)),
                "{}: {link}",
                page.display()
            );
        }
    }
}
