//! The faults that Multipass and Sprites are known for, against stand-ins, and placement across hosts.

use codeybox_test_support::*;
use rustix::process::Signal;

use crate::guests::INTERRUPTED;

fn doctor(world: &World) -> std::process::Command {
    world.save_config();
    world.codeybox(&["doctor", "--config", "config.json"])
}

#[test]
#[ignore = "needs root"]
fn a_real_agent_is_installed_once_and_no_secret_is_in_a_command_line_or_a_url() {
    for kind in [Kind::Multipass, Kind::Sprites] {
        let mut world = World::new();
        let (fleet, _model) = (world.use_guests(kind), world.use_claude("CODEYBOX_CLAUDE_API_KEY"));
        let claude = target_directory().join("tools/node_modules/.bin/claude");
        let npm = format!("echo \"$*\" >>/usr/local/installs; ln -s {claude:?} /usr/local/bin/");
        world.config["Guests"]["Provision"] = json!([
            "sh",
            "-c",
            "cd /usr/local; mkdir -p bin; echo \"$0\" >bin/npm; chmod +x bin/npm",
            format!("#!/bin/sh\n{npm}")
        ]);
        world.serve().lands("RUN<<{ cat /usr/local/installs; echo $ANTHROPIC_API_KEY; } >file>>");
        assert_contains(world.landed("file"), "install -g @anthropic-ai/claude-code\ncodeybox-stand-in-");
        assert_eq!(world.landed("file").lines().count(), 2);
        let seen = if kind == Kind::Sprites {
            fleet.sprites_state(&world)["requests"].to_string()
        } else {
            world.read("multipass/calls.log")
        };
        assert_contains(&seen, "exec");
        assert!(["stand", "installs", "dummy"].iter().all(|word| !seen.contains(word)), "{seen}");
    }
}

#[test]
#[ignore = "needs root"]
fn provisioning_that_fails_says_why_and_a_new_recipe_makes_a_new_baseline() {
    let mut world = World::new();
    let fleet = world.use_guests(Kind::Multipass);
    world.config["Guests"]["Provision"] = json!(["sh", "-c", "echo no such package; exit 4"]);
    let service = world.serve();
    assert_contains(
        service.fails(&service.add("do: touch file"), "configuration"),
        "exited with 4; mend Guests.Provision",
    );
    fleet.await_states(&world, &[]);
    for version in ["one", "two"] {
        world.config["Guests"]["Provision"] = json!(["sh", "-c", format!("echo {version} >>/etc/installed")]);
        service.reload(&world);
        service.lands("do: cp /etc/installed file");
        assert_eq!(world.landed("file"), version);
    }
    assert!(!world.read("multipass/calls.log").contains("rerun"));
}

#[test]
#[ignore = "needs root"]
fn multipass_works_when_it_is_old_prints_banners_times_out_and_wedges() {
    let mut world = World::new();
    let fleet = world.use_guests(Kind::Multipass);
    for (faults, fix) in
        [(json!({ "denied": true }), "group that owns"), (json!({ "version": "1.13.1" }), "install 1.14")]
    {
        fleet.set_faults(&world, faults);
        assert_contains(doctor(&world).fails(), fix);
    }
    fleet.set_faults(&world, json!({ "version": "1.14.1", "launch_times_out": true }));
    world.config["Shutdown"] = json!({ "GraceSeconds": 0, "SandboxTeardownMode": "Suspend" });

    let mut service = world.serve();
    let id = service.add(INTERRUPTED);
    service.await_waiting_for(&id, "to make sandboxes again");
    fleet.set_faults(&world, json!({ "version": "1.14.1", "banner": true, "suspend_wedges": true }));
    service.await_output(&id, "awaiting");
    service.send_signal(Signal::TERM);
    service.await_exit();
    fleet.await_states(&world, &["stopped"]);
    let service = world.serve();
    service.ends(&id, "Done");
    fleet.await_states(&world, &[]);
}

#[test]
#[ignore = "needs root"]
fn a_broken_connection_is_a_lost_command_and_not_a_failed_one() {
    for kind in [Kind::MultipassRemote, Kind::Sprites] {
        let mut world = World::new();
        let mut fleet = world.use_guests(kind);
        let service = world.serve();
        let id = service.add(INTERRUPTED);
        service.await_output(&id, "awaiting");
        if kind == Kind::Sprites {
            fleet.set_faults(&world, json!({ "cut": true, "drop_exit": true }))
        } else {
            fleet.hang_up()
        }
        let parked = service.await_event(&id, "work_item.waiting_for_transient_retry");
        assert_contains(parked, "was lost before its command ended");
        service.ends(&id, "Done");
        assert_eq!(world.landed_files(), ["README", "first", "second"]);
        if kind == Kind::MultipassRemote {
            world.write("multipass-remote/known_hosts", "");
            assert_contains(doctor(&world).fails(), "Host key verification failed");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn an_unhealthy_host_is_skipped_and_comes_back_by_itself() {
    let mut world = World::new();
    let [best, other] = ["best", "other"].map(|name| world.fleet(Kind::MultipassRemote, name));
    world.config["Plugins"]["multipass-remote"]["Hosts"] = json!({ "best": best.config, "other": other.config });
    let member = |host: &str, score: u32| json!({ "MemberId": host, "ProviderKind": "multipass-remote", "HostId": host, "Capacity": 2, "PreferenceScore": score });
    world.config["SandboxClasses"] = json!([{ "Id": "all", "Members": [member("best", 2), member("other", 1)] }]);
    world.config["Guests"]["HealthCheckInterval"] = "1s".into();
    world.config["AutoRetryOnTransientFailure"]["Enabled"] = false.into();
    [&best, &other].into_iter().for_each(|fleet| fleet.set_faults(&world, json!({ "down": true })));
    let service = world.serve();
    let id = service.add("do: touch one");
    service.await_waiting_for(&id, "to be healthy");
    other.set_faults(&world, json!({}));
    service.ends(&id, "Done");
    other.await_idle(&world);
    let health = || {
        let plugins = service.get("/plugins");
        each(
            &plugins.as_array().unwrap().iter().find(|plugin| plugin["id"] == "multipass-remote").unwrap()["inUse"],
            &["hostId", "healthy"],
        )
    };
    assert_eq!(health(), ["best false", "other true"]);

    best.set_faults(&world, json!({}));
    eventually("the best host to come back", || (health()[0] == "best true").then_some(()));
    service.lands("do: touch two");
    best.await_idle(&world);

    // It answers, but cannot make a guest.
    best.set_faults(&world, json!({ "launch_times_out": true }));
    world.config["Guests"]["Env"]["NEW"] = "baseline".into();
    world.config["Guests"]["HealthCheckInterval"] = "1m".into();
    service.reload(&world);
    service.lands("do: touch three");

    world.config["SandboxClasses"][0]["Members"][0]["HostId"] = "typo".into();
    assert_contains(doctor(&world).fails(), "add the HostId to its plugin's Hosts");
}

#[test]
#[ignore = "needs root"]
fn a_guest_whose_edits_cannot_be_captured_is_kept_stopped_and_counts_against_the_cap() {
    let mut world = World::new();
    let fleet = world.use_guests(Kind::Multipass);
    world.config["PipelineTuning"]["MaxRetainedAgentTurnSandboxes"] = 1.into();
    let service = world.serve();
    let first = service
        .add("do: [ -e file ] || { touch file; echo awaiting; until [ -e /etc/go ]; do sleep 0.02; done; exit 1; }");
    service.await_output(&first, "awaiting");
    let guest = world.query("SELECT sandbox FROM work_items").remove(0);
    let root = format!("multipass/instances/{guest}/root");
    world.sh(&format!("mkdir -p {root}/usr/local/bin"));
    world.write_script(&format!("{root}/usr/local/bin/git"), "echo git is broken >&2; exit 1");
    world.write(&format!("{root}/etc/go"), "");
    service.await_waiting_for(&first, "git is broken");
    fleet.await_states(&world, &["stopped"; 3]);
    let second = service.add("do: touch other");
    service.await_waiting_for(&second, "MaxRetainedAgentTurnSandboxes");

    world.sh(&format!("rm {root}/usr/local/bin/git"));
    service.retry(&first, None);
    service.all_land(&[first, second]);
    assert_eq!(world.landed_files(), ["README", "file", "other"]);
    fleet.await_idle(&world);
}

#[test]
#[ignore = "needs root"]
fn sprites_are_closed_off_first_and_their_limits_and_outages_cost_an_item_nothing() {
    let mut world = World::new();
    let fleet = world.use_guests(Kind::Sprites);
    world.config["AutoRetryOnTransientFailure"]["Enabled"] = false.into();
    fleet.set_faults(&world, json!({ "refuse_policy": true }));
    let service = world.serve();
    let id = service.add(INTERRUPTED);
    service.await_waiting_for(&id, "Sprites answered 500");
    assert!(!fleet.sprites_state(&world)["requests"].to_string().contains("/exec"));

    fleet.set_faults(&world, json!({ "refuse_policy": false, "limit_creates": { "count": 1, "retry_after": 2 } }));
    service.await_waiting_for(&id, "Sprites answered 429");
    service.await_output(&id, "awaiting");
    assert_eq!(
        fleet.sprites_state(&world)["sprites"][0]["policy"]["rules"],
        json!([{ "domain": "*", "action": "deny" }])
    );
    fleet.set_faults(&world, json!({ "down": true, "cut": true }));
    service.await_waiting_for(&id, "to be healthy");
    fleet.set_faults(&world, json!({ "down": false }));
    service.ends(&id, "Done");
    assert_eq!(world.files_with(SPRITES_TOKEN, "state sprites service-*"), "");

    world.env.insert("SPRITES_TOKEN", "dummy-token-that-is-wrong".into());
    assert_contains(doctor(&world).fails(), "Sprites answered 401");
    world.env.remove("SPRITES_TOKEN");
    assert_contains(doctor(&world).fails(), "set CODEYBOX_SPRITES_TOKEN or SPRITES_TOKEN");
}

#[test]
#[ignore = "needs root"]
fn the_official_sdk_can_drive_the_stand_in_for_sprites() {
    let mut world = World::new();
    let fleet = world.use_guests(Kind::Sprites);
    let mut driver = world.command("python3");
    driver.arg(source_root().join("tests/servers/drive_sprites_sdk.py")).args([fleet.url(), SPRITES_TOKEN]);
    assert_eq!(driver.env("PYTHONPATH", target_directory().join("tools/python")).ok(), "ok");
}

#[test]
#[ignore = "needs root"]
fn an_item_cancelled_while_its_host_is_down_waits_for_it_and_keeps_its_edits() {
    let mut world = World::new();
    let fleet = world.use_guests(Kind::Multipass);
    let service = world.serve();
    let id = service.add(INTERRUPTED);
    service.await_output(&id, "awaiting");
    fleet.set_faults(&world, json!({ "down": true }));
    service.cancel(&id);
    service.await_waiting_for(&id, "saving the edits in its sandbox, after sandbox provider multipass");
    fleet.set_faults(&world, json!({}));
    fleet.await_idle(&world);
    assert_contains(service.diff(&id), "first");
}

#[test]
#[ignore = "needs root"]
fn a_guest_that_was_made_under_other_settings_is_waited_for_and_one_that_is_gone_is_not() {
    let mut world = World::new();
    let [here, elsewhere] = ["here", "elsewhere"].map(|name| world.fleet(Kind::MultipassRemote, name));
    world.config["SandboxProvider"] = "multipass-remote".into();
    world.config["Guests"]["HealthCheckInterval"] = "1s".into();
    world.config["Plugins"]["multipass-remote"]["Config"] = here.config.clone();
    let service = world.serve();
    let id = service.add(INTERRUPTED);
    service.await_output(&id, "awaiting");
    drop(service);
    world.config["Plugins"]["multipass-remote"]["Config"] = elsewhere.config.clone();
    let service = world.serve();
    service.await_waiting_for(&id, "made under other settings");
    world.config["Plugins"]["multipass-remote"]["Config"] = here.config.clone();
    service.reload(&world);
    service.ends(&id, "Done");
    assert_eq!(world.landed_files(), ["README", "first", "second"]);

    world.sh("here start --all");
    let id = service.add("do: echo awaiting; sleep 600");
    service.await_output(&id, "awaiting");
    drop(service);
    world.sh(&format!("here delete {}", world.query("SELECT sandbox FROM work_items WHERE sandbox IS NOT NULL")[0]));
    assert_contains(&world.serve().ends(&id, "Failed")["lastError"], "was deleted");
}

#[test]
#[ignore = "needs root"]
fn a_guest_that_falls_silent_is_lost_and_a_quiet_command_is_not() {
    let mut world = World::new();
    let _fleet = world.use_guests(Kind::Multipass);
    world.config["Guests"]["SilenceTimeout"] = "3s".into();
    let service = world.serve();
    let id = service.add(&format!("do: [ -e first ] || sleep 4\n{INTERRUPTED}"));
    service.await_output(&id, "awaiting");
    world.sh(&format!("multipass suspend {}", world.query("SELECT sandbox FROM work_items")[0]));
    assert_contains(service.await_event(&id, "work_item.waiting_for_transient_retry"), "was lost");
    service.ends(&id, "Done");
}
