//! From `codeybox plugin new` to a finished task, outside this repository.

use std::process::Command;

use codeybox_test_support::*;

fn inside(world: &World, directory: &str, arguments: &[&str]) -> Command {
    let mut command = world.codeybox(arguments);
    command.current_dir(world.path(directory));
    command
}

/// Runs a task with the plugin `mine`, and returns the content of the `file` that it makes.
fn try_it(world: &World, arguments: &[&str]) -> String {
    let mut run = inside(world, "clone", &[&["run", "--plugin", "../mine/mine.wasm"], arguments].concat());
    assert_contains(run.fails(), "this needs your consent");
    let output = run.arg("--yes").ok();
    world.sh(&format!("git -C clone show {}:file", output.rsplit(' ').next().unwrap()))
}

/// The example agents drive the real Claude Code CLI.
fn check_and_try_agent(world: &mut World) {
    inside(world, "mine", &["plugin", "build"]).ok();
    let report = inside(world, "mine", &["plugin", "check", "mine.wasm"]).ok();
    assert!(report.lines().all(|line| line.starts_with("ok ")), "{report}");
    ["a killed run is no success", "replays quota.log"].iter().for_each(|check| assert_contains(&report, check));

    let model = world.model("model", MODEL_KEY);
    world.env.extend([("ANTHROPIC_API_KEY", MODEL_KEY.into()), ("ANTHROPIC_BASE_URL", model.url.clone())]);
    assert_eq!(try_it(world, &["Add a file. RUN<<echo hi >file>>"]), "hi");
}

#[test]
fn an_agent_in_rust_is_made_built_tested_checked_and_run() {
    let mut world = World::new();
    world.lend_rust();
    world.codeybox(&["plugin", "new", "mine", "--kind", "agent"]).ok();
    assert!(world.read("mine/src/lib.rs").lines().count() < 60);
    assert_eq!(world.files_with(&source_root().display().to_string(), "mine"), "");
    check_and_try_agent(&mut world);
    assert_contains(world.sh("cd mine; cargo test --release"), "each_recording_is_read_as_it_expects ... ok");

    world.sh("sed -i 's/outcome quota/outcome auth/' mine/recorded/quota.log");
    let report = world.codeybox(&["plugin", "check", "mine/mine.wasm"]).fails();
    assert_contains(report, "problem mine: replays quota.log: expected the outcome auth, and got quota");
    assert_contains(world.codeybox(&["plugin", "new", "mine", "--kind", "agent"]).fails(), "mine exists");
}

#[test]
fn an_agent_in_python_needs_only_the_wit() {
    let mut world = World::new();
    world.sh(&format!("ln -s {}/tools/lint/bin/componentize-py bin/", target_directory().display()));
    world.codeybox(&["plugin", "new", "mine", "--kind", "agent", "--language", "python"]).ok();
    assert_eq!(world.sh("ls mine/codeybox"), "wit");
    // Each build differs, and is too large to leave in the cache that the tests share.
    world.env.remove("XDG_CACHE_HOME");
    check_and_try_agent(&mut world);
}

#[test]
fn a_provider_in_rust_is_made_built_checked_and_run() {
    let mut world = World::new();
    world.lend_rust();
    world.codeybox(&["plugin", "new", "place", "--kind", "provider"]).ok();
    world.sh("mkdir mine");
    world.codeybox(&["plugin", "build", "place", "--output", "mine/mine.wasm"]).ok();
    let mut check = world.codeybox(&["plugin", "check", "mine/mine.wasm"]);
    assert_contains(check.fails(), "Run nice on this machine");
    let report = check.arg("--yes").ok();
    ["niceness 10", "lost connection", "repeated destroy"].iter().for_each(|check| assert_contains(&report, check));
    assert_eq!(try_it(&world, &["A task", "--agent-command", "nice >file", "--set", "niceness=19"]), "19");
}

#[test]
fn the_agent_suite_finds_each_fault() {
    let world = World::new();
    let mut manifest = manifest("bad", json!({ "agent": { "history": [".bad"] } }));
    let mut check = |component_name| {
        manifest["id"] = component_name;
        let file = world.package(component(text(&manifest["id"])), &manifest);
        world.codeybox(&["plugin", "check", &file]).fails()
    };
    let report = check("misbehaving_agent".into()) + &check("frozen_agent".into());
    for problem in [
        "a large prompt is in no argument: it is in an argument",
        "passes the prompt on: it is nowhere",
        "passes the model on: it is nowhere",
        "passes the session on: it is nowhere",
        "survives output that it does not know: plugin misbehaving_agent failed: it panicked",
        "a killed run is no success: a CLI that printed nothing",
        "warning frozen_agent: nothing was replayed",
    ] {
        assert_contains(&report, problem);
    }
}

#[test]
fn the_bundled_agents_pass_the_suite_and_their_recordings() {
    let world = World::new();
    for id in ["acp", "claude", "codex", "command", "copilot", "gemini", "opencode"] {
        let (mut check, recorded) = (world.codeybox(&["plugin", "check", id]), format!("plugins/agent/{id}/recorded"));
        if matches!(id, "acp" | "command") {
            assert_contains(check.fails(), "Argv is missing");
            check.args(["--set", r#"Argv=["agent"]"#]);
        }
        if id != "command" {
            assert_contains(check.arg("--recorded").arg(source_root().join(recorded)).ok(), "replays ");
        } else {
            check.ok();
        }
    }
}
