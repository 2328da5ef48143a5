//! Turns that are cut short and resumed: quota, network faults, a killed agent, a lost sandbox, a killed service.

use codeybox_test_support::*;
use rustix::process::{Pid, Signal, kill_process};

/// Each run adds a line, and prints a mark that is not in the prompt itself.
const TASK: &str = "RUN<<echo run >>file; echo mark-$(wc -l <file)>>";

#[test]
fn claude_killed_with_the_service_resumes_with_its_history_and_its_edits() {
    let mut world = World::new();
    let model = world.use_claude("CODEYBOX_CLAUDE_API_KEY");
    model.plan(json!({ "mode": "hang", "after": 1 }));
    let service = world.serve();
    let id = service.add(TASK);
    let transcript = "cat state/sandboxes/*/*/home/.claude/projects/*/*.jsonl 2>/dev/null || true";
    eventually("the CLI to save its history", || world.sh(transcript).contains("mark-1").then_some(()));
    service.await_output(&id, "mark-1");
    drop(service);

    model.plan(json!({}));
    let service = world.serve();
    service.ends(&id, "Done");
    assert_eq!((world.landed("file"), world.model_remembers("model", "mark-1")), ("run\nrun".into(), true));
    world.assert_no_leaks();
}

#[test]
fn a_usage_limit_parks_the_item_until_the_reset_across_a_restart_and_spends_nothing() {
    let mut world = World::new();
    let model = world.use_claude("CLAUDE_CODE_OAUTH_TOKEN");
    model.plan(json!({ "mode": "quota", "after": 1, "reset_secs": 3600 }));
    let service = world.serve();
    let id = service.add(TASK);
    service.await_event(&id, "work_item.waiting_for_quota_reset");
    let item = service.item(&id);
    let resets_in = time_of(&item["quotaResetAt"]) - chrono::Utc::now();
    assert!((50..=60).contains(&resets_in.num_minutes()) && item["nextQuotaRetryAt"] == item["quotaResetAt"], "{item}");
    assert_contains(&item["waitingFor"], "the quota of agent claude to reset");
    assert_contains(service.diff(&id), "+run");
    drop(service);

    // A second limit, which the CLI is told not to wait out itself, ends without anyone's help.
    model.plan(json!({ "mode": "quota", "count": 1, "reset_secs": 4 }));
    world.config["Agents"]["claude"]["Config"]["Env"]["CLAUDE_CODE_MAX_RETRIES"] = "0".into();
    world.config["PipelineTuning"]["DefaultQuotaFailurePause"] = "1s".into();
    let service = world.serve();
    assert_eq!(service.item(&id)["state"], "WaitingForQuotaReset");
    service.retry(&id, None);
    let item = service.ends(&id, "Done");
    service.await_event(&id, "work_item.auto_retry");
    assert_eq!([&item["quotaRetryAttempts"], &item["recoveryAttempts"], &item["transientRetryAttempts"]], [1, 0, 0]);
    assert_eq!((world.landed("file"), world.model_remembers("model", "mark-1")), ("run\nrun".into(), true));
    world.assert_no_leaks();
}

#[test]
fn a_server_fault_is_retried_with_the_history_until_the_cap_and_with_the_edits_always() {
    for (resumes, remembers) in [(2, true), (0, false)] {
        let mut world = World::new();
        let model = world.use_claude("CODEYBOX_CLAUDE_API_KEY");
        model.plan(json!({ "mode": "500", "after": 1, "count": 1 }));
        world.retry_at_once();
        world.config["Agents"]["claude"]["Config"]["Env"]["CLAUDE_CODE_MAX_RETRIES"] = "0".into();
        world.config["PipelineTuning"]["AgentSessionResumeMaxAttempts"] = resumes.into();
        let service = world.serve();
        let id = service.add(TASK);
        assert_contains(service.states(&id).join(" "), "Working WaitingForTransientRetry Working WorkComplete");
        assert_eq!((world.landed("file"), world.model_remembers("model", "mark-1")), ("run\nrun".into(), remembers));
    }
}

#[test]
fn a_history_that_cannot_be_restored_costs_no_edit() {
    let mut world = World::new();
    let model = world.use_claude("CLAUDE_CODE_OAUTH_TOKEN");
    model.plan(json!({ "mode": "quota", "after": 1, "count": 1 }));
    let service = world.serve();
    let id = service.add(TASK);
    service.await_event(&id, "work_item.waiting_for_quota_reset");
    assert_eq!(world.database().execute("UPDATE histories SET archive = x'00'", []), Ok(1));
    service.retry(&id, None);
    service.ends(&id, "Done");
    assert_eq!((world.landed("file"), world.model_remembers("model", "mark-1")), ("run\nrun".into(), false));
}

#[test]
fn an_agent_that_keeps_being_killed_backs_off_and_then_fails_with_all_its_edits() {
    let mut world = World::new();
    world.config["AutoRetryOnTransientFailure"] =
        json!({ "BaseDelay": "50ms", "MaxDelay": "150ms", "MaxAutoRetriesPerWorkItem": 3, "JitterMode": "none" });
    let service = world.serve();
    let id = service.add("do: echo x >>file; kill -9 $$");
    assert_contains(
        service.fails(&id, "transient-exhausted"),
        "gave up after 3 automatic retries: the agent was killed",
    );
    assert_contains(service.diff(&id), "+x\n+x\n+x\n+x\n");
    let pauses = service.events(&id).filter(|event| text(&event["eventType"]).ends_with("_retry"));
    let times = Vec::from_iter(pauses.map(|event| time_of(&event["emittedAt"])));
    let waits = Vec::from_iter(times.chunks(2).map(|pair| (pair[1] - pair[0]).num_milliseconds()));
    assert!(waits.len() == 3 && waits.iter().zip([50, 100, 150]).all(|(waited, least)| *waited >= least), "{waits:?}");
}

#[test]
fn a_sandbox_that_is_lost_under_its_agent_is_resumed() {
    let mut world = World::new();
    world.retry_at_once();
    let service = world.serve();
    let id = service.add("do: if [ -e first ]; then touch second; else touch first; await go; fi");
    service.await_output(&id, "awaiting go");
    let processes = procfs::process::all_processes().unwrap().flatten();
    let is_agents = |process: &procfs::process::Process| {
        process.stat().is_ok_and(|stat| stat.ppid == service.pid())
            && process.cmdline().is_ok_and(|words| words.contains(&"/codeybox/home".into()))
    };
    let bwrap = processes.into_iter().find(is_agents).unwrap();
    kill_process(Pid::from_raw(bwrap.pid).unwrap(), Signal::KILL).unwrap();
    let parked = service.await_event(&id, "work_item.waiting_for_transient_retry");
    assert_contains(&parked["workItem"]["lastError"], "the sandbox was lost");
    service.ends(&id, "Done");
    assert_eq!(world.landed_files(), ["README", "first", "second"]);
}
