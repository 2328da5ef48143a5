//! `dependsOn` and external ids.

use codeybox_test_support::*;
use reqwest::Method;

#[test]
fn an_item_waits_for_its_parents_and_sees_their_changes() {
    let mut world = World::new();
    world.workers(3);
    let service = world.serve();
    let parent = service.add_with(
        "do: echo parent >>order; await go; test -e $SIGNALS/mended",
        json!({ "externalIds": { "jira": "APP-1" } }),
    );
    let child = service.add_named("child", json!({ "dependsOn": ["jira:APP-1", parent], "externalId": "two" }));
    let grandchild =
        service.cli(&world, &["queue", "add", "do: echo grandchild >>order", "--depends-on", "two", "-q"]).ok();
    world.signal("go");
    service.fails(&parent, "agent");
    let item = service.item(&child);
    assert_eq!(
        [&item["state"], &item["dependsOn"], &item["dependsOnSatisfied"]],
        [&json!("Queued"), &json!([parent]), &json!(false)]
    );
    assert_contains(&item["waitingFor"], &format!("{} (Failed)", &parent[..8]));
    assert_eq!(service.item(&grandchild)["dependsOnExternalIds"], json!({ &child: "two" }));
    assert_eq!(service.cli(&world, &["queue", "deps", "app:two", "-q"]).ok(), grandchild);

    world.signal("mended");
    service.retry(&parent, None);
    service.all_land(&[&parent, &child, &grandchild]);
    assert_eq!(world.landed("order"), "parent\nparent\nchild\ngrandchild");
    service.all_land(&[service.add_named("late", json!({ "dependsOn": [parent] }))]);
}

#[test]
fn a_cancel_takes_queued_descendants_along_and_closing_a_failure_does_not() {
    let world = World::new();
    let service = world.serve();
    let failed = service.add("do: exit 1");
    let spared = service.add_named("spared", json!({ "dependsOn": [failed] }));
    service.fails(&failed, "agent");
    service.cancel(&failed);
    assert_eq!(service.item(&spared)["state"], "Queued");

    let parent = service.hold("go", json!({}));
    let child = service.add_named("child", json!({ "dependsOn": [parent] }));
    let grandchild = service.add_named("grandchild", json!({ "dependsOn": [child] }));
    service.cancel(&parent);
    let item = service.ends(&grandchild, "Cancelled");
    assert_eq!([&item["cancellationSource"], &item["lastError"]], ["ParentCascaded", "parent dependency cancelled"]);

    let queue = |arguments: &[&str]| service.cli(&world, &[&["queue"], arguments].concat());
    assert_contains(queue(&["uncancel", &parent]).fails(), "along with its parent");
    [&child, &grandchild].iter().for_each(|id| drop(queue(&["uncancel", id]).ok()));
    assert_eq!(service.post(&format!("/workitems/{parent}/resume"), json!({ "from": "merge" })).0, 412);
    world.signal("go");
    assert_eq!(queue(&["resume", &parent]).ok(), "Resuming from work");
    queue(&["edit", &spared, "--depends-on", &grandchild[..8]]).ok();
    service.all_land(&[&parent, &child, &grandchild, &spared]);
    assert_eq!(world.landed("order"), "child\ngrandchild\nspared");
    assert_eq!(service.post(&format!("/workitems/{parent}/resume"), json!({})).0, 409);
}

#[test]
fn names_that_lead_nowhere_to_two_items_or_in_a_circle_are_refused() {
    let mut world = World::new();
    world.add_project("other");
    let service = world.serve();
    service.post("/queue/pause", json!({ "reason": "test" }));
    let a = service.add_with("x", json!({ "externalIds": { "jira": "7" } }));
    let b = service.add_with("x", json!({ "externalIds": { "github": "7" }, "dependsOn": [a] }));
    service.add_with("x", json!({ "externalIds": { "jira": "7" }, "projectId": "other" }));
    for (fields, expected) in [
        (json!({ "dependsOn": ["7"] }), "write it as namespace:value"),
        (json!({ "dependsOn": ["0".repeat(32)] }), "there is no work item"),
        (json!({ "dependsOn": vec![&a; 101] }), "at most 100"),
        (json!({ "externalIds": { "jira": "7" } }), "jira:7 is taken"),
        (json!({ "externalId": "a b" }), "with no space"),
        (json!({ "externalId": a }), "neither a UUID"),
    ] {
        let (status, body) = service.post("/workitems", new_item("x", fields));
        assert!(status == 400 && body.to_string().contains(expected), "{body}");
    }
    for parent in [&a, &b] {
        let (status, body) =
            service.request(Method::PATCH, &format!("/workitems/{a}")).json(&json!({ "dependsOn": [parent] })).answer();
        assert_eq!((status, &body["error"]), (400, &json!("dependsOn would make a cycle")));
    }
    assert_eq!(service.item("app:github:7")["id"], b);
    assert_eq!(service.request(Method::GET, "/workitems/app:8").answer().0, 404);
    let count = |query: &str| service.get(&format!("/workitems?{query}")).as_array().unwrap().len();
    assert_eq!(["", "externalId=7", "externalId=jira:7&projectId=app"].map(count), [3, 3, 1]);
}

#[test]
fn an_item_in_flight_that_comes_to_depend_on_a_refactor_does_not_keep_it_waiting() {
    let mut world = World::new();
    world.workers(2);
    let service = world.serve();
    let item = service.hold("go", json!({}));
    let refactor = service.add_named("refactor", json!({ "isRefactor": true }));
    service.cli(&world, &["queue", "edit", &item, "--depends-on", &refactor]).ok();
    drop(service);
    world.signal("go");
    world.serve().all_land(&[refactor, item]);
}
