//! Changing the config of a running service, and looking at it.

use codeybox_test_support::*;
use rustix::process::Signal;

#[test]
fn the_pool_grows_at_once_and_shrinks_without_aborting_anything() {
    let mut world = World::new();
    world.config["PipelineTuning"]["SandboxPermitWaitWarningThreshold"] = "50ms".into();
    world.gate("any", "true");
    let service = world.serve();
    let ids = ["a", "b", "c"].map(|name| service.add(&format!("do: touch {name}; await {name}")));
    service.await_output(&ids[0], "awaiting");
    world.workers(3);
    service.reload(&world);
    ids.iter().for_each(|id| service.await_output(id, "awaiting"));
    assert_contains(service.log(), "Hot-reloaded WorkerPool:MaxConcurrentSandboxes: 2 → 6 (admitted=1)");

    world.workers(1);
    service.reload(&world);
    let late = service.add("do: touch late");
    // Two sandboxes are all that is allowed now, so the first to finish waits for its gate's.
    world.signal("a");
    service.await_waiting_for(&ids[0], "room for a sandbox");
    service.await_log("still waiting for a sandbox permit");
    world.signal("b");
    service.all_land(&ids[..2]);
    assert_contains(&service.item(&late)["waitingFor"], "all 1 are busy");
    world.signal("c");
    service.all_land(&[&ids[2], &late]);
    ids.iter().for_each(|id| assert_eq!(service.output(id).matches("== Working").count(), 1));
}

#[test]
fn projects_agents_and_members_change_live_and_a_bad_edit_changes_nothing() {
    let mut world = World::new();
    let class = |capacity: u32| json!([{ "Id": "c", "Members": [{ "MemberId": "m", "ProviderKind": "bubblewrap", "Capacity": capacity }] }]);
    world.config["SandboxClasses"] = class(2);
    let service = world.serve();
    world.add_project("new");
    world.config["Agents"]["toucher"] = json!({ "Plugin": "command", "Config": { "Argv": ["touch", "touched"] } });
    world.config["SandboxClasses"] = class(5);
    world.config["Urls"] = "http://127.0.0.1:1".into();
    service.reload(&world);
    service.all_land(&[service.add_with("x", json!({ "projectId": "new", "agent": "toucher" }))]);
    assert_contains(service.log(), "Hot-reloaded SandboxClasses member 'm' capacity: 2 → 5 (in-flight=0)");
    assert_contains(service.log(), "Urls has changed, which needs a restart");
    assert_eq!(service.get("/config")["restartRequired"], json!(["Urls"]));

    let (good, id) = (world.config.clone(), service.hold("go", json!({ "projectId": "new" })));
    let refused = |cause: &str| {
        service.await_log(cause);
        eventually(cause, || service.get("/config")["error"].to_string().contains(cause).then_some(()));
        assert_eq!(
            (&service.get("/workers/status")["maxConcurrent"], &service.get("/projects/new")["id"]),
            (&json!(1), &json!("new"))
        );
    };
    world.workers(3);
    world.save_config();
    refused("member 'm' (5) must be at least 6");
    world.config = good.clone();
    world.config["Projects"].as_array_mut().unwrap().pop();
    world.save_config();
    refused("project new cannot be removed");
    world.write("config.json", "{ \"CodeyBox\": ");
    refused("line 1");
    assert_contains(service.cli(&world, &["queue", "status"]).ok(), "The last edit of the config was not applied");

    world.config = good;
    service.reload(&world);
    assert_eq!(service.get("/config")["error"], Value::Null);
    world.signal("go");
    service.all_land(&[id]);
}

#[test]
fn sighup_reads_a_file_that_no_watcher_sees() {
    let mut world = World::new();
    let service = world.serve();
    // A write through another directory's hard link is not reported for this one.
    world.sh("ln config.json home/same-file");
    world.workers(7);
    world.write("home/same-file", json!({ "CodeyBox": world.config }).to_string());
    service.send_signal(Signal::HUP);
    service.await_log("settings reloaded");
    assert_eq!(service.get("/workers/status")["maxConcurrent"], 7);
}

#[test]
fn config_show_gives_each_value_with_its_origin_and_no_secret() {
    let mut world = World::new();
    world.config["Concurrency"] = 3.into();
    world.config["Defaults"]["Audit"]["MaxIterations"] = 5.into();
    world.config["Agents"]["script"]["Config"]["Env"]["GH_PAT"] = "hunter2".into();
    world.project()["RepositoryUrl"] = "https://me:hunter2hunter2@example.com/a.git".into();
    world.env.insert("CODEYBOX__Shutdown__GraceSeconds", "5".into());
    world.save_config();
    let config = |world: &World, command| world.codeybox(&["config", command, "--config", "config.json"]);
    assert_eq!(config(&world, "check").ok(), "config.json is valid");
    let shown = config(&world, "show").ok();
    for line in [
        "Projects:0:RepositoryUrl = https://example.com/a.git  (config.json)",
        "Projects:0:Audit:MaxIterations = 5  (Defaults in config.json)",
        "Agents:script:Config:Env:GH_PAT = ***  (config.json)",
        "Shutdown:GraceSeconds = 5.0  (CODEYBOX__Shutdown__GraceSeconds)",
        "WorkerPool:MaxConcurrentWorkers = 3  (Concurrency in config.json)",
        "WorkerPool:MaxConcurrentSandboxes = 6  (default)",
        "Retention:Events = 90d  (default)",
    ] {
        assert_contains(&shown, line);
    }
    assert!(!shown.contains("hunter2"));
    world.config["WorkerPool"]["MaxConcurrentSandboxes"] = 5.into();
    world.save_config();
    assert_contains(
        config(&world, "check").fails(),
        "MaxConcurrentSandboxes (5) must be at least 6, twice MaxConcurrentWorkers",
    );
}

#[test]
fn a_config_that_is_a_link_is_followed_wherever_it_is_pointed() {
    let mut world = World::new();
    let save = |world: &World, file: &str| world.write(file, json!({ "CodeyBox": world.config }).to_string());
    save(&world, "a/config.json");
    world.sh("ln -s a/config.json link.json");
    let service = Service::start(&world, world.codeybox(&["serve", "--config", "link.json"]));
    for workers in [2, 3] {
        world.workers(workers);
        save(&world, "b/config.json");
        world.sh("[ $(readlink link.json) = b/config.json ] || ln -sfn b/config.json link.json");
        eventually("the reload", || (service.get("/workers/status")["maxConcurrent"] == workers).then_some(()));
    }
}
