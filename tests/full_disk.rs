//! A state directory on a disk that fills up.

use codeybox_test_support::*;

fn serve_on_a_small_disk(world: &World) -> Service {
    world.save_config();
    // The small disk exists only in the service's own mount namespace, and so goes with it.
    let mut command = world.command("unshare");
    let script = "mkdir state; mount -t tmpfs -o size=64m none state; exec \"$0\" serve --config config.json";
    command.args(["--mount", "sh", "-ec", script]).arg(&world.binary);
    Service::start(world, command)
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_changes_and_parks_work_until_there_is_room() {
    let world = World::new();
    let service = serve_on_a_small_disk(&world);
    let state = format!("/proc/{}/root{}", service.pid(), world.path("state").display());
    let running = service.add("do: [ -e before ] || echo kept >before; await go; head -c 100000 /dev/urandom >after");
    let queued = service.add("do: touch queued");
    service.await_output(&running, "awaiting go");

    world.sh(&format!("cat /dev/zero >{state}/filler 2>/dev/null || true"));
    let create = service.request(reqwest::Method::POST, "/workitems").json(&new_item(&"x".repeat(1 << 20), json!({})));
    let response = create.send().unwrap();
    assert_eq!((response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()), (503, "300"));
    assert_eq!(response.json::<Value>().unwrap()["error"], "state store full");
    assert_eq!(service.get("/healthz")["disk"][0]["belowThreshold"], true);
    service.await_waiting_for(&queued, "free disk space");
    world.signal("go");
    service.await_waiting_for(&running, "free disk space");

    service.await_event(&running, "disk.deferred");
    world.sh(&format!("rm {state}/filler"));
    for id in [&running, &queued] {
        let item = service.ends(id, "Done");
        assert_eq!([&item["recoveryAttempts"], &item["transientRetryAttempts"]], [0, 0]);
    }
    assert_eq!((world.landed("before"), world.upstream("cat-file -s main:after")), ("kept".into(), "100000".into()));
    assert_eq!(service.get("/workitems").as_array().unwrap().len(), 2);
    world.sh(&format!(
        "cp -r {state}/state.db* {state}/repos state; git -C state/repos/app.git fsck --strict --no-dangling"
    ));
    assert_eq!(world.query("PRAGMA integrity_check"), ["ok"]);
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_fills_the_disk_fails_alone() {
    let world = World::new();
    world.commit("echo junk >.gitignore");
    let service = serve_on_a_small_disk(&world);
    let (greedy, next) = (service.add("do: echo x >>file; cat /dev/zero >junk; true"), service.add("do: touch next"));
    assert_contains(service.fails(&greedy, "infrastructure"), "filled up under this item 3 times");
    assert_contains(service.diff(&greedy), "+x\n+x\n+x\n");
    service.ends(&next, "Done");
}
