//! Kills the service at every named crash point, and checks that nothing is lost, doubled or leaked.
#![cfg(debug_assertions)]

use std::{collections::BTreeSet, os::unix::process::ExitStatusExt, sync::Mutex};

use codeybox_engine::crash::Point;
use codeybox_test_support::*;
use strum::VariantArray;

/// Most points are passed several times, in different phases.
const MAX_VISITS: u32 = 4;

/// A task that passes every point: its agent is killed once, then fails a gate, then mends that.
fn scenario(point: Point) -> (World, String) {
    let mut world = World::new();
    world.retry_at_once();
    world.project()["Setup"] = json!({ "Argv": ["touch", "installed"] });
    world.gate("tests", "test -e installed -a -e mended");
    if point == Point::BaseMoved {
        world.project()["Upstream"].take();
    }
    let edit = world.unique_edit("lock");
    (world, format!("do: {edit}; [ -e killed ] || {{ touch killed; kill -9 $$; }}\nfix: {edit}; touch mended"))
}

/// Runs the service until it kills itself at `at`, and says whether it did.
fn run_until(world: &World, at: &str, task: &str) -> bool {
    let mut command = world.serve_command();
    command.env("CODEYBOX_CRASH_AT", at);
    let mut service = Service::spawn(world, command);
    if service.await_listening() {
        let create = service.request(reqwest::Method::POST, "/workitems").header("idempotency-key", "the-task");
        let _ = create.json(&new_item(task, json!({}))).send();
    }
    let is_over = || world.query("SELECT state FROM work_items") == ["Done"] && world.leaks().is_empty();
    if eventually(at, || if service.has_exited() { Some(false) } else { is_over().then_some(true) }) {
        service.send_signal(rustix::process::Signal::TERM);
    }
    let status = service.await_exit();
    assert!(status.success() || status.signal() == Some(9), "{at}: {}", service.log());
    !status.success()
}

fn crash_and_recover(point: Point, visit: u32) -> bool {
    let ((world, task), at) = (scenario(point), format!("{point}:{visit}"));
    let mut edits = BTreeSet::new();
    // The reaper's points are reached only by the run after a crash.
    if matches!(point, Point::BeforeReap | Point::Reaped | Point::BeforeStrandedSweep | Point::StrandedSwept) {
        assert!(run_until(&world, "agent-spoke", &task));
        edits.extend(world.edits_so_far());
    }
    if matches!(point, Point::BeforeStrandedSweep | Point::StrandedSwept) {
        world.database().execute("DELETE FROM worker_registry", []).unwrap();
    }
    if !run_until(&world, &at, &task) {
        return false;
    }
    edits.extend(world.edits_so_far());

    let service = world.serve();
    let [id] = &world.query("SELECT id FROM work_items")[..] else { panic!("{at}: not one item") };
    let item = service.ends(id, "Done");
    if point == Point::BaseMoved {
        world.sh("git -C upstream.git fetch -q ../state/repos/app.git main:main");
    }
    edits.extend(world.edits_so_far());
    let landed = BTreeSet::from_iter(world.landed_files());
    assert!(edits.len() >= 2 && edits.is_subset(&landed), "{at}: made {edits:?}, landed {landed:?}");
    assert!(!landed.contains("two-agents") && !landed.contains("installed"), "{at}: {landed:?}");
    assert_eq!((world.merges_of(id), world.upstream("rev-parse main")), (1, text(&item["mergeSha"]).into()), "{at}");
    assert_eq!(world.lasting_leaks(), Vec::<String>::new(), "{at}");
    true
}

#[test]
fn a_crash_at_any_point_loses_nothing() {
    let points = Mutex::new(Point::VARIANTS.iter());
    let next = || points.lock().unwrap().next().copied();
    let work = || {
        while let Some(point) = next() {
            let crashes = (1..=MAX_VISITS).take_while(|visit| crash_and_recover(point, *visit)).count();
            assert!(crashes > 0, "no test reaches the crash point {point}");
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
}
