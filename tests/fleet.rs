//! Agent classes: who runs, who takes over, and when an item parks.

use codeybox_test_support::*;

/// Scripted agents of these names, in one class. The scripted agent's `call` asks that agent's own model.
fn fleet<const N: usize>(names: [&str; N]) -> (World, [Server; N]) {
    let mut world = World::new();
    world.env.insert("ANTHROPIC_API_KEY", MODEL_KEY.into());
    let models = names.map(|name| {
        let (model, mut entry) = (world.model(name, MODEL_KEY), world.config["Agents"]["script"].clone());
        (entry["BehavesLike"], entry["BaseUrl"], entry["Config"]["Env"]["NAME"]) =
            ("claude".into(), model.url.clone().into(), name.into());
        world.config["Agents"][name] = entry;
        model
    });
    world.use_class(&names);
    (world, models)
}

const TASK: &str = "do: echo $NAME >>$CODEYBOX_WORK_ITEM_ID; call";

fn statuses(service: &Service) -> Vec<String> {
    let mut probes = service.get("/quota")["probes"].take();
    probes.as_array_mut().unwrap().retain(|probe| !probe["classId"].is_null());
    each(&probes, &["agent", "dispatchStatus", "exhausted"])
}

#[test]
fn items_park_only_when_every_member_is_out_and_go_on_when_the_first_is_back() {
    let (world, [first, second]) = fleet(["first", "second"]);
    first.plan(json!({ "mode": "quota", "reset_secs": 3600 }));
    second.plan(json!({ "mode": "quota", "reset_secs": 1800 }));
    let service = world.serve();
    let ids = [(); 4].map(|()| service.add(TASK));
    ids.iter().for_each(|id| service.await_waiting_for(id, "the quota of agent second to reset"));
    ids.iter().for_each(|id| drop(service.await_event(id, "work_item.waiting_for_quota_reset")));
    assert_eq!(["first", "second"].map(|name| world.model_calls(name).len()), [1, 1]);
    drop(service);

    let service = world.serve();
    service.post("/agents/second/pause", json!({ "reason": "keeping it for later" }));
    assert_eq!(statuses(&service), ["first quota true", "second paused true"]);
    service.await_waiting_for(&ids[0], "the quota of agent first to reset");
    let shown = service.cli(&world, &["quota"]).ok();
    ["429, too many requests", "keeping it for later"].iter().for_each(|part| assert_contains(&shown, part));

    second.plan(json!({}));
    service.post("/agents/second/resume", json!({}));
    service.all_land(&ids);
    assert_eq!([&ids[0], &ids[3]].map(|id| world.landed(id)), ["first\nsecond\nsecond", "second"]);
    assert_eq!(service.get("/quota")["observedFailuresLast60m"], 2);
}

#[test]
fn a_cli_that_waits_in_silence_is_stopped_and_a_short_wait_is_left_to_it() {
    let (world, [first, _second]) = fleet(["first", "second"]);
    let service = world.serve();
    let patient = "do: echo $NAME >>$CODEYBOX_WORK_ITEM_ID; call || { sleep $PAUSE; call; }";
    first.plan(json!({ "mode": "rate", "count": 1 }));
    assert_eq!(world.landed(&service.lands(&patient.replace("$PAUSE", "3"))), "first");
    first.plan(json!({ "mode": "quota" }));
    assert_eq!(world.landed(&service.lands(&patient.replace("$PAUSE", "3600"))), "first\nsecond");
}

#[test]
fn a_refused_credential_takes_its_route_out_of_service_and_fails_no_item() {
    let (world, [first, _second]) = fleet(["first", "second"]);
    first.plan(json!({ "mode": "auth" }));
    let service = world.serve();
    let alone = [(); 3].map(|()| service.add_with(TASK, json!({ "agent": "first" })));
    alone.iter().for_each(|id| assert_contains(service.lacks_credential(id), "ANTHROPIC_API_KEY was refused"));
    assert_eq!(world.landed(&service.lands(TASK)), "second");
    assert_eq!((world.model_calls("first").len(), &*statuses(&service)[0]), (1, "first auth false"));
    drop(service);

    first.plan(json!({}));
    world.serve().all_land(&alone);
}

#[test]
fn a_route_at_its_cap_spills_to_the_next_and_holds_up_no_worker() {
    let (mut world, _models) = fleet(["first", "second"]);
    world.workers(4);
    world.config["AgentConcurrency"]["Members"] =
        json!({ "first": { "MaxConcurrent": 1 }, "second": { "MaxConcurrent": 2 } });
    let service = world.serve();
    service.post("/queue/pause", json!({ "reason": "line up" }));
    let ids = [(); 5].map(|()| service.add("do: touch $CODEYBOX_WORK_ITEM_ID; await go"));
    let other = service.add_with("do: touch other", json!({ "agent": "script" }));
    service.post("/queue/resume", json!({}));
    service.ends(&other, "Done");
    ids[..3].iter().for_each(|id| service.await_output(id, "awaiting"));
    let items = Value::from_iter(ids.iter().map(|id| service.item(id)));
    let mut states = each(&items, &["state", "agent"]);
    states.sort();
    assert_eq!(states, ["Queued first", "Queued first", "Working first", "Working second", "Working second"]);
    service.await_waiting_for(&ids[4], "a run of agent first or second to end");
    world.signal("go");
    service.all_land(&ids);
}

#[test]
fn scores_capabilities_and_the_audit_tag_choose_among_members_and_a_reviewer_falls_back_too() {
    let (mut world, [_strong, seeing, _weak]) = fleet(["strong", "seeing", "weak"]);
    world.config["AgentClasses"][0]["Members"] = json!([
        { "Agent": "strong", "QualityScore": 150, "ModelId": "large" },
        { "Agent": "seeing", "QualityScore": 100, "Capabilities": ["vision", "audit"] },
        { "Agent": "weak", "QualityScore": 50, "Capabilities": ["audit"] },
    ]);
    world.reviewer("taste");
    let service = world.serve();
    let task = "do: echo $NAME $CODEYBOX_MODEL >$CODEYBOX_WORK_ITEM_ID\nreview: echo by $NAME; call && approve";
    let id = service.lands(task);
    assert_eq!(world.landed(&id), "strong large");
    assert_contains(service.output(&id), "[taste] by seeing");
    let needs_eyes = service.add_with(task, json!({ "requiredCapabilities": ["Vision"] }));
    assert_eq!(service.ends(&needs_eyes, "Done")["agent"], "seeing");
    let impossible = service.add_with(task, json!({ "minModelScore": 999 }));
    assert_contains(service.fails(&impossible, "agent_routing_unavailable"), "ROUTING_NO_ELIGIBLE");
    for refused in [json!({ "agentClassId": "none" }), json!({ "agent": "weak", "minModelScore": 1 })] {
        assert_eq!(service.post("/workitems", new_item(task, refused)).0, 400);
    }

    seeing.plan(json!({ "mode": "quota" }));
    let item = service.ends(&service.add(task), "Done");
    assert_eq!(each(&item["fallbackHistory"], &["phase", "fromAgent", "toAgent"]), ["audit seeing weak"]);
    assert_eq!(item["agent"], "strong");
}

#[test]
fn a_turn_that_times_out_goes_to_the_next_member_with_its_edits_and_then_fails() {
    let (mut world, _models) = fleet(["first", "second", "third"]);
    world.project()["WorkTimeoutMinutes"] = 0.03.into();
    world.config["PhaseAbsoluteTimeoutMultiplier"] = 2.into();
    let service = world.serve();
    service.lands("do: echo $NAME >>file; [ $NAME = second ] || sleep 600");
    assert_eq!(world.landed("file"), "first\nsecond");
    let id = service.add("do: echo $NAME >>other; sleep 600");
    service.fails(&id, "timeout");
    assert!(service.diff(&id).ends_with("+first\n+second\n"));
}

#[test]
fn a_class_cannot_be_removed_from_under_its_items() {
    let mut world = World::new();
    world.use_class(&["script"]);
    let service = world.serve();
    let id = service.hold("go", json!({}));
    (world.config["AgentClasses"][0]["Id"], world.project()["DefaultAgentClass"]) = ("new".into(), "new".into());
    world.save_config();
    service.await_log("agent class any cannot be removed while it has unfinished items");
    world.signal("go");
    service.ends(&id, "Done");
}
