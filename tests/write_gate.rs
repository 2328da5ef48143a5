//! The store's write gate when something holds it, and the upkeep of the database.

use codeybox_test_support::*;

#[test]
fn a_held_gate_is_named_and_waited_out_and_in_the_end_stops_the_service() {
    let mut world = World::new();
    world.config["SqliteWriteGate"]["AcquisitionTimeout"] = "500ms".into();
    world.config["SqliteMaintenance"]["Enabled"] = false.into();
    world.config["DeadWorker"] =
        json!({ "HeartbeatInterval": "100ms", "DeadWorkerThreshold": "1500ms", "CheckInterval": "50ms" });
    world.config["WorkerPool"] =
        json!({ "DispatchGateAcquisitionBackoff": "20ms", "MaxConsecutiveDispatchGateTimeoutsBeforeEscalation": 1000 });
    let mut service = world.serve();
    let running = service.hold("go", json!({}));
    let waiting = ["b", "c"].map(|name| service.add(&format!("do: touch {name}; await later")));
    let database = world.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (status, refusal) = service.post("/workitems", new_item("x", json!({})));
    assert_eq!((status, service.get("/workitems").as_array().unwrap().len()), (503, 3));
    assert_contains(&refusal["error"], "held by another program");

    // A worker waits it out and loses nothing, and the dispatcher keeps trying.
    world.signal("go");
    world.workers(2);
    service.reload(&world);
    service.await_log(
        "timed out waiting for the write gate holder=\"another program that has the database locked\" timeouts=4",
    );
    database.execute_batch("ROLLBACK").unwrap();
    assert_eq!(service.ends(&running, "Done")["recoveryAttempts"], 0);
    waiting.iter().for_each(|id| service.await_output(id, "awaiting later"));
    let last = service.add("do: touch last");
    assert_eq!(service.get("/workitems").as_array().unwrap().len(), 4);

    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    world.workers(3);
    world.config["WorkerPool"]["MaxConsecutiveDispatchGateTimeoutsBeforeEscalation"] = 3.into();
    world.save_config();
    assert_eq!(service.await_exit().code(), Some(1));
    assert_contains(service.log(), "3 pickups in a row found the write gate held");
    drop(database);
    world.signal("later");
    world.serve().all_land(&[&waiting[0], &waiting[1], &last]);
}

#[test]
fn old_events_logs_and_keys_are_pruned_and_their_pages_are_given_back() {
    let mut world = World::new();
    let service = world.serve();
    let create = service.request(reqwest::Method::POST, "/workitems").header("idempotency-key", "big");
    let (_, done) = create.json(&new_item(&format!("do: touch file\n{}", "x".repeat(1_000_000)), json!({}))).answer();
    let done = text(&done["id"]);
    service.all_land(&[done]);
    let running = service.hold("go", json!({}));
    let size = |world: &World| -> i64 {
        world
            .database()
            .query_row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| row.get(0))
            .unwrap()
    };
    let before = size(&world);

    world.config["Retention"] =
        json!({ "Events": "1ms", "Logs": "1ms", "IdempotencyKeys": "1ms", "CheckInterval": "20ms" });
    world.config["SqliteMaintenance"] = json!({ "CheckInterval": "20ms", "FreelistPageThreshold": 100 });
    service.reload(&world);
    service.await_log("SQLite maintenance finished");
    assert!(size(&world) < before - 900_000);
    eventually("the log to go", || service.output(done).is_empty().then_some(()));
    assert_eq!(world.query("SELECT key FROM idempotency UNION SELECT name FROM events"), [""; 0]);
    assert_contains(service.output(&running), "awaiting go");
    world.signal("go");
    service.all_land(&[done, &running]);
}
