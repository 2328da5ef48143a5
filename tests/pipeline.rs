//! From a task to a commit: work, gates, rework, failures, cancel and retry.

use codeybox_test_support::*;

#[test]
fn a_task_is_worked_audited_reworked_merged_and_pushed() {
    let mut world = World::new();
    world.commit("echo 'Be brief.' >AGENTS.md");
    world.gate("tests", "grep -q right answer || { echo 'the answer is wrong'; exit 3; }");
    let service = world.serve();
    let id = service.add("do: echo wrong >answer\nfix: echo right >answer; cp $PROMPT prompt");
    let path = "Queued Working WorkComplete Auditing Reworking WorkComplete Auditing AuditPassed Merging Merged \
        UpstreamPushing Done";
    assert_eq!(service.states(&id).join(" "), path);

    let item = service.item(&id);
    assert_eq!((&item["auditIterations"], &item["finalAuditBlockingFindings"]), (&json!(2), &json!(0)));
    assert_eq!(world.upstream("rev-parse main"), text(&item["mergeSha"]));
    assert_eq!(world.landed("answer"), "right");
    let prompt = world.landed("prompt");
    assert!(prompt.starts_with("Be brief.\n") && prompt.ends_with(&format!("\n{}", text(&item["prompt"]))), "{prompt}");
    assert_contains(&prompt, "## tests (Error): exited with 3");
    assert_contains(&prompt, "\nthe answer is wrong\n");
    assert_eq!(
        world.upstream("log -1 --format='%an <%ae>%n%B' main^2"),
        format!(
            "Tester <tester@example.com>\ncodeybox: A task\n\nCodeyBox-WorkItem: {id}\nCodeyBox-Agent: script\n\
             CodeyBox-Prompt-Revision: 1\nCo-Authored-By: CodeyBox <noreply@codeybox.invalid>"
        )
    );
}

#[test]
fn work_that_never_passes_ends_at_the_cap_and_no_retry_gets_it_past_the_gates() {
    let mut world = World::new();
    world.gate("never", "exit 1");
    let service = world.serve();
    let id = service.add_with("do: echo a >file\nfix: echo a >>file", json!({ "auditMaxIterations": 2 }));
    assert_eq!(service.ends(&id, "AuditFailed")["auditIterations"], 2);
    for from in ["merge", "upstream", "audit"] {
        service.retry(&id, Some(from));
        service.ends(&id, "AuditFailed");
    }
    assert_eq!(world.landed_files(), ["README"]);
}

#[test]
fn gates_judge_the_commit_and_not_what_the_agent_or_an_earlier_gate_left() {
    let mut world = World::new();
    world.commit("echo ignored >.gitignore");
    world.gate("meddling", "echo meddled >file");
    world.gate("strict", "test ! -e ignored && test ! -e ~/planted && grep -q mine file");
    world.serve().lands("do: echo mine >file; touch ignored ~/planted");
    assert_eq!(world.landed("file"), "mine");
}

#[test]
fn an_agent_that_changes_nothing_fails() {
    let world = World::new();
    let service = world.serve();
    assert_eq!(service.fails(&service.add("do: true"), "agent"), "Agent produced no changes to commit");
}

#[test]
fn a_failed_agent_keeps_its_edits_and_a_retry_goes_on_from_them() {
    let world = World::new();
    let service = world.serve();
    let id = service
        .add("do: if [ -e first ]; then git status --short >second; else echo 1 >first; echo oops >&2; exit 7; fi");
    assert_contains(service.fails(&id, "agent"), "exited with 7: oops");
    assert_contains(service.diff(&id), "+++ b/first");
    assert_eq!(service.retry(&id, None)["actualFrom"], "work");
    service.ends(&id, "Done");
    assert_eq!((world.landed("first"), world.landed("second")), ("1".into(), "?? first\n?? second".into()));
}

#[test]
fn a_cancel_stops_the_agent_and_keeps_its_edits() {
    let world = World::new();
    let service = world.serve();
    let running = service.add("do: echo x >>partial; await go");
    let queued = service.add("do: touch other");
    service.await_output(&running, "awaiting go");
    assert_contains(&service.item(&queued)["waitingFor"], "a free worker");
    assert_eq!([service.cancel(&queued), service.cancel(&running), service.cancel(&running)], [202; 3]);
    assert_eq!(service.ends(&running, "Cancelled")["cancellationSource"], "OperatorRequested");
    assert_eq!(service.states(&queued), ["Queued", "Cancelled"]);
    assert!(!world.processes().iter().any(|process| process.contains("await")));
    assert_contains(service.diff(&running), "+++ b/partial");

    world.signal("go");
    service.retry(&running, None);
    service.ends(&running, "Done");
    assert_eq!((world.landed("partial"), service.cancel(&running)), ("x\nx".into(), 409));
}

#[test]
fn each_phase_has_a_deadline() {
    let mut world = World::new();
    world.project()["WorkTimeoutMinutes"] = json!(0.03);
    world.project()["Audit"]["PerIterationTimeoutMinutes"] = json!(0.03);
    world.gate("slow", "sleep 600");
    let service = world.serve();
    let id = service.add("do: touch early; await never");
    assert_contains(service.fails(&id, "timeout"), "raise WorkTimeoutMinutes");
    assert_contains(service.diff(&id), "b/early");
    assert_contains(service.fails(&service.add("do: touch file"), "timeout"), "raise Audit.PerIterationTimeoutMinutes");
}

#[test]
fn a_gate_that_hangs_is_a_finding() {
    let mut world = World::new();
    world.config["PipelineTuning"]["AuditorAbsoluteTimeout"] = "2s".into();
    world.gate("slow", "test -e fixed || { echo stuck here; sleep 600; }");
    world.serve().lands("do: touch file\nfix: cp $PROMPT fixed");
    assert_contains(world.landed("fixed"), "timed out after 2s");
    assert_contains(world.landed("fixed"), "\nstuck here");
}

#[test]
fn a_missing_program_is_named_with_its_fix() {
    let mut world = World::new();
    world.env.insert("ANTHROPIC_API_KEY", MODEL_KEY.into());
    world.config["Agents"]["claude"]["Config"]["Program"] = "no-such-claude".into();
    let service = world.serve();
    let no_agent = service.add_with("Anything", json!({ "agent": "claude" }));
    assert_contains(service.fails(&no_agent, "agent_unavailable"), "npm install -g @anthropic-ai/claude-code");
    drop(service);

    world.project()["Audit"]["Custom"] = json!([{ "Kind": "shell", "Name": "lint", "Argv": ["no-such-linter"] }]);
    let service = world.serve();
    let no_tool = service.add("do: touch file");
    assert_contains(service.fails(&no_tool, "configuration"), "lint needs no-such-linter");
    assert_eq!(service.states(&no_tool), ["Queued", "Failed"]);
    world.write_script("bin/no-such-linter", "true");
    service.retry(&no_tool, None);
    service.ends(&no_tool, "Done");
}

#[test]
fn a_megabyte_of_prompt_arrives_whole_and_long_feedback_keeps_its_ends() {
    let mut world = World::new();
    world.gate("loud", "test -e rework || { echo FIRST; yes noise | head -c 4000000; echo; echo LAST; exit 1; }");
    let mut prompt = String::from("do: cp $PROMPT first\nfix: cp $PROMPT rework\n");
    prompt += &"é \"$(x)\" \\ \r\n".repeat(70_000);
    prompt += &"z".repeat((1 << 20) - prompt.len());
    let service = world.serve();
    service.lands(&prompt);
    assert!(world.landed("first").ends_with(&format!("\n{prompt}")));
    let rework = world.landed("rework");
    let feedback = rework.strip_suffix(&prompt).expect("the task, whole");
    assert!(feedback.len() < 40_000);
    ["\nFIRST\n", "[... truncated: ", "\nLAST\n"].iter().for_each(|part| assert_contains(feedback, part));

    let (status, refusal) = service.post("/workitems", new_item(&(prompt + "z"), json!({})));
    assert_eq!((status, text(&refusal["error"]).contains("1 MiB")), (400, true));
}

#[test]
fn higher_priority_goes_first() {
    let world = World::new();
    let service = world.serve();
    service.await_output(&service.add("do: echo first >order; await go"), "awaiting go");
    let add = |name: &str, priority: i32| {
        service.add_with(&format!("do: echo {name} >>order"), json!({ "priority": priority }))
    };
    let ids = [add("low", -5), add("older", 0), add("newer", 0), add("high", 5)];
    world.signal("go");
    ids.iter().for_each(|id| drop(service.ends(id, "Done")));
    assert_eq!(world.landed("order"), "first\nhigh\nolder\nnewer\nlow");
}
