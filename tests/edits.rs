//! Changing items that exist.

use codeybox_test_support::*;
use reqwest::Method;

#[test]
fn the_queue_can_be_reordered_and_reprioritised() {
    let mut world = World::new();
    world.project()["MaxPriority"] = 50.into();
    let service = world.serve();
    let running = service.hold("go", json!({}));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| service.add_named(name, json!({})));
    let queue = |arguments: &[&str]| service.cli(&world, &[&["queue"], arguments].concat());
    let (status, mismatch) = service.post("/workitems/reorder", json!({ "ids": [c, b, a, running] }));
    assert_eq!(
        (status, &mismatch["missingFromRequest"], &mismatch["unknownInRequest"]),
        (400, &json!([d]), &json!([running]))
    );
    queue(&["reorder", &c[..8], &b, &a, &d]).ok();
    queue(&["promote", &d]).ok();
    queue(&["priority", &c, "-3"]).ok();
    assert_contains(queue(&["priority", &a, "51"]).fails(), "from -1000 to 50");
    assert_contains(queue(&["promote", &running]).fails(), "only a queued item");
    let same =
        service.request(Method::PATCH, &format!("/workitems/{d}/priority")).json(&json!({ "priority": 50 })).answer();
    assert_eq!(same, (200, json!({ "id": d, "priority": 50, "status": "no-op" })));
    world.signal("go");
    service.all_land(&[&a, &b, &c, &d]);
    assert_eq!(world.landed("order"), "d\nb\na\nc");
    assert_contains(queue(&["priority", &a, "1"]).fails(), "can no longer be changed");
}

#[test]
fn a_queued_item_can_change_whole_and_a_running_one_in_part() {
    let mut world = World::new();
    world.gate("tests", "test -e mended");
    let service = world.serve();
    let running = service.add_with("do: touch file; await go", json!({ "auditMaxIterations": 1 }));
    service.await_output(&running, "awaiting go");
    let queued = service.add_with("Old", json!({ "agent": "claude" }));
    let patch =
        |id: &str, body: Value| service.request(Method::PATCH, &format!("/workitems/{id}")).json(&body).answer();
    assert_eq!(patch(&queued, json!({ "title": "Not kept", "agent": "nope" })).0, 400);
    let (_, item) =
        patch(&queued, json!({ "prompt": "do: touch new mended", "agent": "script", "workTimeoutMinutes": 0 }));
    assert_eq!(
        [&item["title"], &item["promptRevision"], &item["workTimeoutMinutes"]],
        [&json!("A task"), &json!(2), &json!(1)]
    );

    assert_eq!(patch(&running, json!({ "title": "Late" })).0, 409);
    service.cli(&world, &["queue", "edit", &running, "--audit-max-iterations", "2"]).ok();
    service.cli(&world, &["queue", "prompt", &running, "fix: echo $CODEYBOX_PROMPT_REVISION >mended"]).ok();
    world.signal("go");
    service.all_land(&[&running, &queued]);
    assert_eq!((world.landed("mended"), world.landed("new")), ("2".into(), "".into()));
    let revisions = world.upstream(&format!(
        "log --no-merges --grep={running} --format='%(trailers:key=CodeyBox-Prompt-Revision,valueonly)' | xargs"
    ));
    assert_eq!(revisions, "2 1");
    assert_eq!(
        service.request(Method::PUT, &format!("/workitems/{queued}/prompt")).json(&json!({ "prompt": "x" })).answer().0,
        409
    );
}

#[test]
fn only_an_item_that_is_not_in_flight_can_be_abandoned() {
    let world = World::new();
    let service = world.serve();
    let (running, queued) = (service.hold("go", json!({})), service.add("do: touch file"));
    let abandon = |id: &str| service.post(&format!("/workitems/{id}/abandon"), json!({}));
    assert_eq!(abandon(&running).0, 409);
    assert_eq!(abandon(&queued), (200, json!({ "id": queued, "state": "AbandonedAfterRecoveryAttempts" })));
    world.signal("go");
    service.all_land(&[&running]);
    assert_eq!((abandon(&running).0, world.landed_files().len()), (409, 2));
}
