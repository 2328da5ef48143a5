//! The stuck probe, with a threshold of three seconds.

use codeybox_test_support::*;

fn impatient() -> World {
    let mut world = World::new();
    world.config["StuckProbe"]["SampleInterval"] = "500ms".into();
    world.project()["Audit"]["StuckThresholdMinutes"] = json!(0.05);
    world
}

#[test]
fn claude_hung_on_a_silent_server_is_caught_and_goes_on_from_its_edits() {
    let mut world = impatient();
    let model = world.use_claude("CODEYBOX_CLAUDE_API_KEY");
    model.plan(json!({ "mode": "hang", "after": 1, "count": 1 }));
    world.project()["Audit"]["AutoRetryOnStuck"] = true.into();
    let service = world.serve();
    let id = service.add("RUN<<echo run >>file>>");
    let names = Vec::from_iter(service.events(&id).map(|event| text(&event["eventType"]).to_owned())).join(" ");
    let expected = "agent.stuck_detected agent_turn.checkpointed agent.killed_by_stuck_probe work_item.agent_stuck work_item.queued";
    assert_contains(names, expected);
    let stuck = service.await_event(&id, "work_item.agent_stuck")["details"].take();
    assert_eq!(
        [&stuck["phase"], &stuck["agentKind"], &stuck["killed"]],
        [&json!("work"), &json!("claude"), &json!(true)]
    );
    assert!(stuck["stuckSeconds"].as_u64() >= Some(3));
    service.all_land(&[id]);
    assert_eq!(world.landed("file"), "run\nrun");
}

#[test]
fn a_stuck_agent_fails_after_its_retries_and_nobody_elses_process_is_touched() {
    let mut world = impatient();
    world.project()["Audit"]["AutoRetryOnStuck"] = true.into();
    world.project()["Audit"]["MaxStuckRetries"] = 1.into();
    world.gate("tests", "exit 1");
    let mut operators = world.command("sleep").arg("600").spawn().unwrap();
    let service = world.serve();
    let id = service.add("do: touch file\nfix: echo x >>file; sleep 600");
    assert_contains(service.fails(&id, "agent"), "the agent was stuck");
    assert_contains(service.diff(&id), "+x\n+x\n");
    assert!(operators.try_wait().unwrap().is_none());
    operators.kill().unwrap();
    operators.wait().unwrap();
}

#[test]
fn a_quiet_build_a_slow_stream_slow_output_and_a_project_that_opts_out_are_spared() {
    let mut world = impatient();
    world.workers(4);
    let server = Server::files(&world, "127.0.0.2", "files");
    world.config["SandboxNetworkProfiles"] = json!({ "files": { "Allow": [server.url] } });
    world.project()["NetworkProfiles"]["Work"] = "files".into();
    world.add_project("patient");
    world.config["Projects"][1]["Audit"]["StuckThresholdMinutes"] = 0.into();
    let service = world.serve();
    service.all_land(&[
        // Short-lived grandchildren, as a compiler's are.
        service.add("do: timeout 7 sh -c 'while :; do seq 300000 >/dev/null; done'; touch built"),
        service.add(&format!("do: curl -sf {}/drip -o streamed", server.url)),
        service.add("do: for n in 1 2 3 4 5 6 7; do sleep 1; echo $n; done; touch spoke"),
        service.add_with("do: sleep 7; touch slept", json!({ "projectId": "patient" })),
    ]);
}

#[test]
fn where_traffic_can_bypass_the_gateway_an_open_connection_counts() {
    let mut world = impatient();
    world.workers(2);
    world.config["SandboxProvider"] = "process".into();
    world.config["DangerouslyAllowProcessSandbox"] = true.into();
    let (server, service) = (Server::files(&world, "127.0.0.1", "files"), world.serve());
    let direct = service.add(&format!("do: curl -sf {}/drip -o streamed", server.url));
    assert_contains(service.fails(&service.add("do: sleep 600"), "agent"), "the agent was stuck");
    service.all_land(&[direct]);
}
