//! The gates that an item passes before it gets a worker and a sandbox.

use codeybox_test_support::*;

fn member(id: &str, provider: &str, score: i32, more: Value) -> Value {
    let mut member = json!({ "MemberId": id, "ProviderKind": provider, "Capacity": 2, "PreferenceScore": score });
    member.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    member
}

#[test]
fn the_worker_cap_holds_and_the_pool_shows_who_has_each_slot() {
    let mut world = World::new();
    world.config["Concurrency"] = 2.into();
    let service = world.serve();
    assert_eq!(service.get("/workers/status")["lastSpawnAt"], Value::Null);
    let ids = [service.hold("go", json!({})), service.hold("go", json!({})), service.add("do: touch third")];
    assert_contains(service.cli(&world, &["queue", "ls"]).ok(), "a free worker; all 2 are busy");
    assert_contains(service.cli(&world, &["queue", "show", &ids[2]]).ok(), "Waiting for  a free worker");
    assert_contains(service.cli(&world, &["workers"]).ok(), "2 of 2 workers are busy; 1 queued");
    let pool = service.get("/workers/status");
    let slot = &pool["occupiedSlots"][1];
    assert_eq!(
        [&pool["maxConcurrent"], &pool["currentlyRunning"], &pool["queuedCount"], &slot["workerIndex"]],
        [2, 2, 1, 2]
    );
    assert_eq!(
        (&slot["workItemId"], &slot["registryWorkerId"]),
        (&json!(ids[1]), &service.get("/workers")[1]["workerId"])
    );
    world.signal("go");
    service.all_land(&ids);
    assert_eq!(service.all_events("worker_pool.worker_started,worker_pool.worker_finished").take(6).count(), 6);
    eventually("the slots to be free", || (service.get("/workers/status")["occupiedSlots"] == json!([])).then_some(()));
}

#[test]
fn spawns_keep_their_distance() {
    let mut world = World::new();
    world.config["WorkerPool"] = json!({ "MaxConcurrentWorkers": 4, "MinSpawnInterval": "00:00:01" });
    let service = world.serve();
    let ids = ["a", "b", "c"].map(|file| service.add(&format!("do: touch {file}")));
    service.await_waiting_for(&ids[2], "MinSpawnInterval");
    service.all_land(&ids);
    let starts = Vec::from_iter(
        service.all_events("worker_pool.worker_started").take(3).map(|event| time_of(&event["emittedAt"])),
    );
    assert!(starts.windows(2).all(|pair| (pair[1] - pair[0]).num_milliseconds() >= 1000), "{starts:?}");
    assert!(service.all_events("worker_pool.spawn_throttled").next().unwrap()["details"]["waitMs"].as_i64() > Some(0));
}

#[test]
fn work_in_flight_goes_before_fresh_work_unless_that_is_turned_off() {
    for (prefer, expected) in [(true, "README returning"), (false, "README fresh returning")] {
        let mut world = World::new();
        world.config["WorkerPool"]["PreferInFlightOverFresh"] = prefer.into();
        world.gate("open", &format!("test -e {}", world.path("signals/open").display()));
        world.write_script("upstream.git/hooks/post-receive", "git ls-tree --name-only main | xargs >>../trees");
        let service = world.serve();
        let fresh = service.add_with("do: await open; touch fresh", json!({ "priority": -1 }));
        service.cancel(&fresh);
        let returning = service.add_with("do: touch returning", json!({ "auditMaxIterations": 1, "priority": -1 }));
        service.ends(&returning, "AuditFailed");
        service.post("/queue/pause", json!({ "reason": "line up" }));
        world.signal("open");
        [&fresh, &returning].iter().for_each(|id| drop(service.retry(id, None)));
        service.post("/queue/resume", json!({}));
        service.all_land(&[fresh, returning]);
        assert_eq!(world.read("trees").lines().find(|tree| tree.contains("returning")), Some(expected));
    }
}

#[test]
fn a_budget_defers_only_its_own_project_and_rolls_on() {
    let mut world = World::new();
    world.workers(3);
    world.add_project("other");
    world.project()["Budget"] = json!({ "MaxItemsPerHour": 2, "MaxItemsPerDay": 3, "MaxConcurrentForProject": 1 });
    let service = world.serve();
    let first = service.hold("go", json!({}));
    let [second, third, fourth] = ["b", "c", "d"].map(|file| service.add(&format!("do: touch {file}")));
    assert_contains(
        &service.await_event(&second, "budget.deferred")["details"]["reason"],
        "MaxConcurrentForProject is 1",
    );
    service.all_land(&[service.add_with("do: touch other", json!({ "projectId": "other" }))]);
    world.signal("go");
    service.all_land(&[first, second]);
    service.await_waiting_for(&third, "MaxItemsPerHour is 2");
    let usage = json!({ "lastHour": 2, "last24h": 2, "currentlyInFlight": 0, "limits": { "perHour": 2, "perDay": 3, "concurrent": 1 } });
    assert_eq!(service.get("/projects/app/budget/usage"), usage);
    drop(service);

    // The hour is nearly over, and ends with nobody's help.
    world.database().execute("UPDATE starts SET at = (unixepoch() - 3598) * 1000000", []).unwrap();
    let service = world.serve();
    service.all_land(&[third]);
    service.await_waiting_for(&fourth, "MaxItemsPerDay is 3");
}

#[test]
fn a_refactor_drains_its_project_and_then_has_it_alone() {
    let mut world = World::new();
    world.workers(4);
    world.add_project("other");
    let service = world.serve();
    let before = service.hold("before", json!({}));
    let refactor = service.add_with("do: echo refactor >>order; await refactor", json!({ "isRefactor": true }));
    let gate = |state: &str| {
        let gates = || service.get("/queue/status")["refactorGates"].take();
        eventually(state, || gates().get(0).cloned().filter(|gate| gate["state"] == state))
    };
    assert_eq!(
        (&gate("draining")["refactorWorkItemId"], &gate("draining")["otherInFlight"]),
        (&json!(refactor), &json!(1))
    );
    let urgent = service.add_named("urgent", json!({ "priority": 100 }));
    assert_contains(&service.item(&urgent)["waitingFor"], &format!("refactor {}", &refactor[..8]));
    assert_contains(&service.item(&refactor)["waitingFor"], "1 item(s) in flight to end");
    service.all_land(&[service.add_with("do: touch other", json!({ "projectId": "other" }))]);

    world.signal("before");
    assert_eq!(gate("locked")["otherInFlight"], 0);
    assert_contains(service.cli(&world, &["queue", "status"]).ok(), "Project app is locked for refactor");
    world.signal("refactor");
    service.all_land(&[&before, &refactor, &urgent]);
    assert_eq!(
        (world.landed("order"), &service.item(&refactor)["jobType"]),
        ("refactor\nurgent".into(), &json!("Refactor"))
    );
    assert_eq!(service.get("/queue/status")["refactorGates"], json!([]));
}

#[test]
fn a_sandbox_goes_to_the_most_preferred_member_that_covers_it() {
    let mut world = World::new();
    world.config["DangerouslyAllowProcessSandbox"] = true.into();
    world.config["WorkerPool"] =
        json!({ "NoProgressBackoffBase": "20ms", "NoProgressBackoffMax": "50ms", "MaxNoProgressRedispatches": 4 });
    world.config["SandboxClasses"] = json!([{ "Id": "local", "DisplayName": "Local", "Members": [
        member("plain", "process", 1, json!({ "Capabilities": ["GPU"] })),
        member("boxed", "bubblewrap", 2, json!({ "Capabilities": ["safe"] })),
        member("claudes", "process", 3, json!({ "Credentials": ["claude"] })),
    ]}]);
    let service = world.serve();
    let add = |needs: &[&str]| {
        service.add_with("do: hostname | grep -c '^sandbox$' >>boxed; true", json!({ "requiredCapabilities": needs }))
    };
    service.all_land(&[add(&[]), add(&["gpu"])]);
    assert_eq!(world.landed("boxed"), "1\n0");
    assert_eq!(service.get("/workers/status")["maxConcurrentSandboxes"], 6);
    assert_contains(service.fails(&add(&["quantum"]), "configuration"), "has the capability \"quantum\"");

    // Each is on some member but none has both, so it is put back until it has made no progress four times.
    let torn = add(&["gpu", "safe"]);
    assert_contains(service.fails(&torn, "infrastructure"), "4 pickups in a row made no progress");
    let pickups = service.all_events("worker.registered").filter(|event| event["details"]["workItemId"] == torn);
    let pickups = Vec::from_iter(pickups.take(4).map(|event| time_of(&event["emittedAt"])));
    assert!(pickups.windows(2).zip([20, 40, 50]).all(|(pair, least)| (pair[1] - pair[0]).num_milliseconds() >= least));
}

#[test]
fn a_slot_that_is_held_while_nothing_runs_is_reclaimed() {
    let mut world = World::new();
    world.config["WorkerPoolHealthWatchdog"] = json!({ "CheckInterval": "1ms", "OrphanedSlotMaxAge": "2s" });
    let marker = world.path("hung").display().to_string();
    let hang_once = format!(
        "[ $1 = ls-remote ] && [ ! -e {marker} ] && touch {marker} && exec sleep 600\nexec /usr/bin/git \"$@\""
    );
    world.write_script("bin/git", &hang_once);
    let service = world.serve();
    let id = service.hold("go", json!({}));
    let reclaimed = service.all_events("worker_pool.slot_reclaimed").next().unwrap()["details"].take();
    assert_eq!(
        (&reclaimed["severity"], &reclaimed["reclaimedSlots"]),
        (&json!("warning"), &json!([{ "workerIndex": 1, "workItemId": id }]))
    );

    // A slot whose item is running is left alone, however old it is.
    let acquired = time_of(&service.get("/workers/status")["occupiedSlots"][0]["acquiredAt"]);
    eventually("the slot to grow old", || ((chrono::Utc::now() - acquired).num_milliseconds() > 2500).then_some(()));
    world.signal("go");
    service.all_land(&[id]);
    assert_eq!(service.log().matches("worker_pool.slot_reclaimed").count(), 1);
}

#[test]
fn a_pool_that_starts_nothing_says_so_and_then_asks_for_a_restart() {
    let mut world = World::new();
    world.config["WorkerPoolHealthWatchdog"] =
        json!({ "CheckInterval": "20ms", "StallTimeout": "200ms", "RecoveryVerificationDelay": "50ms" });
    let service = world.serve();
    world
        .database()
        .execute("CREATE TRIGGER broken BEFORE INSERT ON worker_registry BEGIN SELECT RAISE(ABORT, 'no'); END", [])
        .unwrap();
    let id = service.add("do: touch file");
    let events = service
        .all_events("worker_pool.stalled,worker_pool.restart_required")
        .take(3)
        .map(|event| event["eventType"].clone());
    assert_eq!(Vec::from_iter(events), ["worker_pool.stalled", "worker_pool.stalled", "worker_pool.restart_required"]);
    world.database().execute("DROP TRIGGER broken", []).unwrap();
    service.all_land(&[id]);
}

#[test]
fn a_worker_that_panics_frees_its_slot_and_keeps_its_edits() {
    let mut world = World::new();
    world.env.insert("CODEYBOX_PANIC_AT", "agent-exited".into());
    world.config["WorkerPool"] = json!({ "NoProgressBackoffBase": "1ms", "MaxNoProgressRedispatches": 2 });
    let service = world.serve();
    for id in [(); 2].map(|()| service.add("do: echo x >>file")) {
        assert_contains(
            service.fails(&id, "infrastructure"),
            "2 pickups in a row made no progress: its worker panicked",
        );
        assert_contains(service.diff(&id), "+x\n+x\n");
    }
    world.assert_no_leaks();
    assert_eq!(service.get("/workers/status")["sandboxMembers"][0]["inFlight"], 0);
}

#[test]
fn a_retry_counts_against_the_budget() {
    let mut world = World::new();
    world.project()["Budget"]["MaxItemsPerHour"] = 1.into();
    let service = world.serve();
    let id = service.add("do: touch file; exit 1");
    service.fails(&id, "agent");
    service.retry(&id, None);
    service.await_event(&id, "budget.deferred");
}
