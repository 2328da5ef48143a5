//! Kills the service at every named crash point, and checks that nothing is lost, doubled or leaked.
#![cfg(debug_assertions)]

use std::{collections::BTreeSet, os::unix::process::ExitStatusExt, sync::Mutex};

use codeybox_engine::crash::Point;
use codeybox_test_support::*;
use strum::VariantArray;

/// Most points are passed several times, in different phases.
const MAX_VISITS: u32 = 9;

/// The ways through the pipeline. Between them they pass every point.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Route {
    /// The agent is killed once, then fails a gate, then mends that.
    Pushed,
    Local,
    /// A plan, a question, a reviewer, and a conflict.
    Reviewed,
    PullRequest,
    /// The real Claude Code hits its quota after an edit, and another agent finishes.
    Fallback,
}

impl Route {
    fn through(point: Point) -> &'static [Self] {
        use Point::*;
        match point {
            BaseMoved => &[Self::Local],
            UsageRecorded | OutageRecorded => &[Self::Fallback],
            PlanWritten | PlanReviewed | QuestionNoted | BeforeReview | Reviewed | ConflictRecorded | FenceChecked => {
                &[Self::Reviewed]
            }
            AgentStartRecorded | AgentSpoke | AgentEndRecorded | WorkBranchMoved => &[Self::Pushed, Self::Reviewed],
            PullRequestOpened | PullRequestMerged => &[Self::PullRequest],
            MergeOffered | PushRecorded | Pushed | Landed => &[Self::Pushed, Self::PullRequest],
            _ => &[Self::Pushed],
        }
    }
}

struct Scenario {
    world: World,
    task: String,
    github: Option<GitHub>,
    _model: Option<Server>,
}

fn scenario(route: Route) -> Scenario {
    let mut world = World::new();
    world.retry_at_once();
    world.project()["Setup"] = json!({ "Argv": ["touch", "installed"] });
    let (edit, mut github, mut _model) = (world.unique_edit("lock"), None, None);
    let mut task = format!("do: {edit}; [ -e killed ] || {{ touch killed; kill -9 $$; }}\nfix: {edit}; touch mended");
    match route {
        Route::Pushed => {}
        Route::Local => drop(world.project()["Upstream"].take()),
        Route::Reviewed => {
            world.reviewer("taste");
            (world.project()["Knobs"]["Plan"], world.project()["AllowAgentQuestions"]) = ("on".into(), true.into());
            task = format!(
                "plan: echo Plan\nvet: approve\nreview: approve\ndo: {edit}; echo mine >README; ask sure Sure?\n\
                 fix: {edit}; touch mended\nresolve: keep_both README; echo resolved"
            );
        }
        Route::Fallback => {
            _model.insert(world.add_agent("claude")).plan(json!({ "mode": "quota", "after": 1 }));
            world.use_class(&["claude", "script"]);
            task += &format!("\nRUN<<{}>>", edit.replace("$SIGNALS", &world.path("signals").display().to_string()));
        }
        Route::PullRequest => {
            github = Some(world.use_github());
            world.project()["Upstream"]["AutoMerge"] = true.into();
        }
    }
    world.gate("tests", "test -e installed -a -e mended");
    Scenario { world, task, github, _model }
}

/// Plays the operator who answers, and the colleague who meanwhile commits something that conflicts.
fn has_ended(world: &World, service: &Service) -> bool {
    let [item] = &world.query("SELECT id || ' ' || state FROM work_items")[..] else { return false };
    if let Some(id) = item.strip_suffix(" NeedsOperatorInput") {
        if world.landed("README") == "hello" {
            world.commit("echo theirs >README");
        }
        let answer = json!({ "questionId": "sure", "answer": "Yes" });
        let _ = service.request(reqwest::Method::POST, &format!("/workitems/{id}/answer")).json(&answer).send();
    }
    item.ends_with(" Done") || item.ends_with("Failed")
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
    let is_over = |service: &Service| has_ended(world, service) && world.leaks().is_empty();
    if eventually(at, || if service.has_exited() { Some(false) } else { is_over(&service).then_some(true) }) {
        service.send_signal(rustix::process::Signal::TERM);
    }
    let status = service.await_exit();
    assert!(status.success() || status.signal() == Some(9), "{at}: {}", service.log());
    !status.success()
}

fn crash_and_recover(point: Point, route: Route, visit: u32) -> bool {
    let (Scenario { world, task, github, _model }, at) = (scenario(route), format!("{point}:{visit}"));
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
    eventually(&at, || has_ended(&world, &service).then_some(()));
    let item = service.ends(id, "Done");
    assert!(github.is_none_or(|github| github.pulls().len() == 1), "{at}");
    if route == Route::Reviewed {
        assert_eq!((world.landed("README"), &item["planArtifact"]), ("theirs\nmine".into(), &json!("Plan")), "{at}");
    }
    if route == Route::Local {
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
            for route in Route::through(point) {
                let crashes = (1..=MAX_VISITS).take_while(|visit| crash_and_recover(point, *route, *visit)).count();
                assert!(crashes > 0, "{route:?} does not reach the crash point {point}");
            }
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
}
