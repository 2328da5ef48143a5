//! The dashboard in headless Chromium. The scenarios are in `tests/browser`.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use codeybox_test_support::*;

fn browse(world: &World, scenario: &str, url: &str) {
    let mut node = world.command(format!("{}/node", directory_of("node")));
    node.arg(source_root().join("tests/browser").join(scenario)).args([url, API_KEY]);
    node.envs(std::env::var("SCREENSHOTS").map(|directory| ("SCREENSHOTS", directory)));
    node.env("CHROMIUM", format!("{}/chromium", directory_of("chromium"))).ok();
}

#[test]
fn a_person_runs_the_queue_from_behind_a_proxy() {
    let mut world = World::new();
    world.add_project("other");
    world.workers(2);
    world.gate("tidy", "! grep -r messy --include='*.txt' .");
    world.project()["AllowAgentQuestions"] = true.into();
    let receiver = Server::python(&world, "receiver.py", &["hook", ""]);
    world.write("hook.status", "500");
    world.config["Webhooks"] =
        json!([{ "Name": "hook", "Url": receiver.url, "MaxAttempts": 1, "EventFilter": ["queue.resumed"] }]);
    let service = world.serve();
    browse(&world, "operate.js", &service.url);
    assert_eq!(world.landed("note.txt"), "neat");
}

#[test]
fn every_page_of_the_demo_is_accessible_in_both_themes_and_fits_a_phone() {
    let world = World::new();
    let mut demo = world.codeybox(&["demo", "--serve"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let url = lines.filter_map(|line| line.strip_prefix("Open ").map(String::from)).next().unwrap();
    let browsed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| browse(&world, "pages.js", &url)));
    rustix::process::kill_process(rustix::process::Pid::from_child(&demo), rustix::process::Signal::INT).unwrap();
    assert!(demo.wait().unwrap().success() && browsed.is_ok());
    assert_eq!(world.sh("ls home/.local/state/codeybox/runs"), "");
}
