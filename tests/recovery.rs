//! `kill -9`, and what the next start makes of it.

use codeybox_test_support::*;

fn await_runs(service: &Service, id: &str, runs: usize) {
    eventually("the agent to run", || (service.output(id).matches("awaiting go").count() == runs).then_some(()));
}

#[test]
fn five_kills_in_a_row_never_make_two_agents_and_make_one_merge() {
    for provider in ["bubblewrap", "process"] {
        let mut world = World::new();
        world.config["SandboxProvider"] = provider.into();
        world.config["DangerouslyAllowProcessSandbox"] = true.into();
        let mut service = world.serve();
        let id = service.add(&format!("do: {}; setsid sleep 600 & await go", world.unique_edit("lock")));
        for runs in 1..=5 {
            await_runs(&service, &id, runs);
            drop(service);
            service = world.serve();
        }
        await_runs(&service, &id, 6);
        assert_contains(service.log(), "recovery finished recovered=1 abandoned=0");
        world.signal("go");
        assert_eq!(service.ends(&id, "Done")["recoveryAttempts"], 5);
        let files = world.landed_files();
        assert_eq!(
            (files.len(), files.contains(&"two-agents".into()), world.merges_of(&id)),
            (7, false, 1),
            "{provider}"
        );
    }
}

#[test]
fn edits_resume_on_their_own_commit_after_the_base_has_moved() {
    let world = World::new();
    let service = world.serve();
    let id = service.add(
        "do: if [ -e half ]; then git add half || exit; ls | xargs >/tmp/saw; mv /tmp/saw .; cp $PROMPT .; else touch half .git/index.lock; await go; fi",
    );
    service.await_output(&id, "awaiting go");
    let workers = service.get("/workers");
    assert_eq!((&workers[0]["currentWorkItemId"], &workers[0]["processId"]), (&json!(id), &json!(service.pid())));
    drop(service);
    world.sh("rm -r $(dirname $(dirname state/sandboxes/*/*/work/half))/home");
    world.commit("touch theirs");

    let service = world.serve();
    service.ends(&id, "Done");
    assert_eq!(world.landed_files(), ["README", "half", "prompt", "saw", "theirs"]);
    assert_eq!(world.landed("saw"), "README half");
    assert_contains(world.landed("prompt"), "was cut short");
    let recovered = json!({ "workItemId": id, "projectId": "app", "fromState": "Working", "toState": "Working",
        "reason": "dead worker detected", "recoveryAttempt": 1, "maxRecoveryAttempts": 10 });
    assert_eq!(service.await_event(&id, "work_item.recovered")["details"], recovered);
    service.await_event(&id, "work_item.worker_dead_recovered");
    let registry = service.stream("/workitems/events?lastEventId=0&eventType=worker.registered,worker.deregistered");
    let registry = Vec::from_iter(registry.take(3).map(|event| event["eventType"].clone()));
    assert_eq!(registry, ["worker.registered", "worker.registered", "worker.deregistered"]);
    world.assert_no_leaks();
}

#[test]
fn an_item_cancelled_in_each_phase_runs_again_after_a_restart() {
    let mut world = World::new();
    let (audit, merge, push) = (world.awaiting("audit"), world.awaiting("merge"), world.awaiting("push"));
    world.project()["Setup"] = json!({ "Argv": ["sh", "-c", world.awaiting("setup")] });
    world.gate("tests", &format!("{audit}; test -e mended || exit 1; if [ -e theirs ]; then {merge}; fi"));
    let mut service = world.serve();
    let id = service.add("do: echo x >>work; await work\nfix: touch mended; await rework");
    let phases = [
        ("setup", "Working"),
        ("work", "Working"),
        ("audit", "Auditing"),
        ("rework", "Reworking"),
        ("merge", "Merging"),
    ];
    for (signal, state) in phases.into_iter().chain([("push", "UpstreamPushing")]) {
        match signal {
            "push" => eventually("the push", || world.path("pushing").exists().then_some(())),
            _ => service.await_output(&id, &format!("awaiting {signal}")),
        }
        assert_eq!((&service.item(&id)["state"], service.cancel(&id)), (&json!(state), 202));
        service.ends(&id, "Cancelled");
        assert_eq!((service.get("/workers"), world.merges_of(&id)), (json!([]), 0));
        drop(service);
        match signal {
            "rework" => world.commit("touch theirs"),
            "merge" => world.write_script("upstream.git/hooks/pre-receive", &format!("touch ../pushing; {push}")),
            _ => {}
        }
        world.signal(signal);
        service = world.serve();
        service.retry(&id, None);
    }
    service.ends(&id, "Done");
    assert_eq!((world.merges_of(&id), world.landed("work")), (1, "x\nx".into()));
    world.assert_no_leaks();
}

#[test]
fn past_the_cap_an_item_is_abandoned_with_its_edits_saved() {
    let mut world = World::new();
    world.config["DeadWorker"]["MaxRecoveryAttempts"] = 1.into();
    let mut service = world.serve();
    let id = service.add("do: echo x >>file; await go");
    for runs in 1..=2 {
        await_runs(&service, &id, runs);
        drop(service);
        service = world.serve();
    }
    assert_eq!(service.ends(&id, "AbandonedAfterRecoveryAttempts")["lastError"], "exceeded MaxRecoveryAttempts");
    service.await_event(&id, "work_item.worker_dead_failed_terminal");
    world.assert_no_leaks();
    assert_contains(service.diff(&id), "+x\n+x\n");
    world.signal("go");
    service.retry(&id, None);
    assert_eq!((&service.ends(&id, "Done")["recoveryAttempts"], world.landed("file")), (&json!(0), "x\nx\nx".into()));
}

#[test]
fn where_the_sandbox_is_really_gone_work_fails_and_rework_is_audited_again() {
    let mut world = World::new();
    world.workers(2);
    world.gate("tests", "test -e mended");
    let service = world.serve();
    let ids = ["do: touch a; await go", "do: touch b\nfix: touch mended; await go"].map(|task| service.add(task));
    ids.iter().for_each(|id| service.await_output(id, "awaiting go"));
    drop(service);
    eventually("its processes to end", || world.processes().is_empty().then_some(()));
    world.sh("rm -rf state/sandboxes");
    world.signal("go");

    let service = world.serve();
    assert_contains(service.fails(&ids[0], "infrastructure"), "was deleted");
    assert_contains(
        service.states(&ids[1]).join(" "),
        "Reworking WorkComplete Auditing Reworking WorkComplete Auditing AuditPassed",
    );
    service.ends(&ids[1], "Done");
}

#[test]
fn a_second_service_is_refused_and_another_installation_is_never_touched() {
    let (world, mut other) = (World::new(), World::new());
    let service = world.serve();
    let id = service.add("do: echo x >>file; await go");
    service.await_output(&id, "awaiting go");
    assert_contains(world.serve_command().fails(), &format!("another CodeyBox (process {})", service.pid()));
    other.config["StateDatabasePath"] = json!(world.path("state/state.db"));
    assert_contains(other.serve_command().fails(), "is already using");

    // Even a copy of the database, with this installation's worker and sandboxes in it, gives no right to them.
    other.config["StateDatabasePath"].take();
    other.config["DeadWorker"] =
        json!({ "HeartbeatInterval": "10ms", "DeadWorkerThreshold": "30ms", "CheckInterval": "10ms" });
    other.sh("mkdir -p state");
    world.database().execute("VACUUM INTO ?1", [other.path("state/state.db").to_str()]).unwrap();
    let neighbour = other.serve();
    neighbour.lands("do: touch file");
    assert_eq!(neighbour.get("/workers")[0]["processId"], service.pid());
    neighbour.await_waiting_for(&id, "which holds it and is silent");

    world.signal("go");
    assert_eq!((&service.ends(&id, "Done")["recoveryAttempts"], world.landed("file")), (&json!(0), "x".into()));
    // Once that process is dead, the copy's reaper may have its own copy of the item.
    drop(service);
    neighbour.await_event(&id, "work_item.recovered");
}

#[test]
fn git_that_the_last_run_left_is_ended_and_its_locks_are_removed() {
    let world = World::new();
    world.write_script(
        "upstream.git/hooks/pre-receive",
        "rm hooks/pre-receive; setsid sh -c 'echo $$ >../daemon; exec sleep 30' >/dev/null 2>&1 &\n trap '' TERM; touch ../pushing; sleep 600",
    );
    let service = world.serve();
    let id = service.add("do: touch file");
    eventually("the push", || world.path("pushing").exists().then_some(()));
    drop(service);
    eventually("the hook to hang", || world.processes().contains(&"sleep 600".into()).then_some(()));
    world.sh("cd state/repos/app.git; touch packed-refs.lock refs/codeybox/fetched/main.lock objects/pack/tmp_pack_x");
    world.commit("touch theirs");

    let service = world.serve();
    assert!(!world.processes().contains(&"sleep 600".into()));
    // What the hook started as a daemon is the user's, and still there to be ended.
    world.sh("grep -q sleeping /proc/$(cat daemon)/status; kill $(cat daemon)");
    service.ends(&id, "Done");
    assert_eq!(world.merges_of(&id), 1);
    world.assert_no_leaks();
}

#[test]
fn heartbeats_go_on_and_a_worker_that_cannot_record_them_is_fenced_before_it_is_replaced() {
    let mut world = World::new();
    world.config["DeadWorker"] =
        json!({ "HeartbeatInterval": "100ms", "DeadWorkerThreshold": "2s", "CheckInterval": "50ms" });
    let service = world.serve();
    let id = service.add(&format!("do: {}; await go", world.unique_edit("lock")));
    await_runs(&service, &id, 1);
    let worker = service.get("/workers")[0].take();
    eventually("a heartbeat", || {
        (service.get("/workers")[0]["lastHeartbeatAt"] != worker["lastHeartbeatAt"]).then_some(())
    });

    let refuse = format!(
        "CREATE TRIGGER deaf BEFORE UPDATE ON worker_registry WHEN old.worker_id = '{}' BEGIN SELECT RAISE(ABORT, 'no'); END",
        text(&worker["workerId"])
    );
    world.database().execute(&refuse, []).unwrap();
    await_runs(&service, &id, 2);
    assert_contains(service.log(), "a heartbeat was not recorded");
    world.signal("go");
    assert_eq!(service.ends(&id, "Done")["recoveryAttempts"], 1);
    let files = world.landed_files();
    assert_eq!((files.len(), files.contains(&"two-agents".into())), (3, false));
}

#[test]
fn disk_use_falls_back_and_failed_tasks_keep_their_changes() {
    let mut world = World::new();
    world.workers(4);
    world.commit("echo junk >.gitignore");
    let service = world.serve();
    let task = |n: u32| {
        format!("do: head -c 20000000 /dev/zero >junk; echo {n} >file{n}; exit {}", u32::from(n.is_multiple_of(3)))
    };
    let ids = Vec::from_iter((0..30).map(|n| service.add(&task(n))));
    for (n, id) in ids.iter().enumerate() {
        service.ends(id, if n.is_multiple_of(3) { "Failed" } else { "Done" });
    }
    world.assert_no_leaks();
    let megabytes: u32 = world.sh("du -sm state | cut -f1").parse().unwrap();
    assert!(megabytes < 20, "{megabytes} MB");
    world.sh("git -C state/repos/app.git gc -q --prune=now");
    (0..30).step_by(3).for_each(|n| assert_contains(service.diff(&ids[n]), &format!("b/file{n}\n")));
}

#[test]
fn the_service_runs_in_a_container_whose_session_began_outside_it() {
    let mut world = World::new();
    // The bundled sandbox does not nest everywhere, and is not what this is about.
    world.config["SandboxProvider"] = "process".into();
    world.config["DangerouslyAllowProcessSandbox"] = true.into();
    world.save_config();
    let mut command = world.command("unshare");
    command.args((!is_root()).then_some("--map-current-user"));
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(&world.binary);
    command.args(["serve", "--config", "config.json"]);
    Service::start(&world, command).lands("do: touch file");
}
