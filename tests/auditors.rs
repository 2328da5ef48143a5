//! Gates and diff patterns, the rounds of rework, and what is said when they lead nowhere.

use codeybox_test_support::*;

#[test]
fn a_pattern_sees_only_added_lines_and_its_findings_are_stored_served_and_shown() {
    let mut world = World::new();
    world.commit("printf 'old // TODO\\n1\\n2\\n3\\n4\\n5\\n' | tee kept >moved");
    let patterns = json!([
        { "Description": "unfinished work", "Regex": "TODO$" },
        { "Description": "debug output", "Regex": "dbg!", "Severity": "warning" },
    ]);
    world.auditor(json!({ "Kind": "diff-pattern", "Name": "tidy", "Patterns": patterns }));
    let service = world.serve();
    let id = service.lands(
        "do: mv moved elsewhere; echo 'dbg!(x)' >>kept; echo '* -diff' >.gitattributes\n\
         do: printf 'fine\\r\\n++ b/TODO\\r\\n' >'a b'; printf '\\0\\n\\033[2J TODO' >binary\n\
         fix: rm 'a b' binary; sed '/^# The task/,$d; s/^+.*//' $PROMPT >prompt",
    );
    let reports = service.get(&format!("/workitems/{id}/audit-reports"));
    let found = |round: usize| each(&reports[round]["findings"], &["severity", "location", "blocking"]);
    assert_eq!(found(0), ["Error a b:2 true", "Error binary:2 true", "Warning kept:7 false"]);
    assert_eq!((found(1), &reports[1]["passed"]), (vec!["Warning kept:7 false".into()], &json!(true)));
    assert_contains(world.landed("prompt"), "## tidy (Error): unfinished work\n\nAt a b:2.");

    assert_eq!(
        service.cli(&world, &["queue", "findings", &id[..8]]).ok(),
        "Round 2 on the work: passed\n  tidy: passed\n    Warning: debug output (kept:7)\n      +dbg!(x)"
    );
    let all = service.cli(&world, &["queue", "findings", &id, "--all"]).ok();
    assert!(all.starts_with("Round 1 on the work: failed\n") && all.contains("+[2J TODO"), "{all}");

    world.project()["Audit"]["FailingSeverity"] = "Warning".into();
    service.reload(&world);
    service.ends(&service.add("do: echo 'dbg!(y)' >>kept"), "AuditFailed");
}

#[test]
fn at_the_cap_a_person_is_asked_only_if_the_work_was_still_changing() {
    let mut world = World::new();
    world.gate("tests", "! cat wrong");
    let service = world.serve();
    let standing = service.add("do: echo 1 >wrong\nfix: grep -c '^Your work.*changed no file' $PROMPT || true");
    assert_contains(&service.ends(&standing, "AuditFailed")["lastError"], "still fails in round 3, its last: tests");
    assert_contains(service.output(&standing), "Reworking: agent script\n1\n");

    let idle = service.add_with("do: echo 1 >wrong", json!({ "auditMaxIterations": 9 }));
    assert_eq!(service.parks(&idle, "reworks change nothing")["auditIterations"], 3);

    let moving = service.add("do: echo 1 >wrong\nfix: echo 1 >>wrong; [ $(wc -l <wrong) -lt 4 ] || mv wrong right");
    assert_contains(
        &service.parks(&moving, "still fails in round 3")["waitingFor"],
        "an operator to read the findings",
    );
    service.retry(&moving, None);
    service.ends(&moving, "Done");
}

#[test]
fn a_gate_that_fails_on_the_base_gets_one_rework_and_is_then_reported() {
    let mut world = World::new();
    world.project()["Audit"]["MaxIterations"] = 9.into();
    world.commit("touch bug");
    world.gate("build", "touch built");
    world.gate("tests", "test -e built || exit 9; echo \"took 0.$(date +%N)s\"; ! ls bug");
    let service = world.serve();
    let bystander = service
        .add("do: touch file\nfix: echo more >>file; grep '^This gate also fails on the untouched base' $PROMPT");
    let item = service.ends(&bystander, "AuditFailed");
    assert_contains(&item["lastError"], "broken base: gate tests fails on the base");
    assert_eq!(item["auditIterations"], 2);
    assert_eq!(service.output(&bystander).matches("Auditing the base: tests").count(), 1);
    assert_contains(
        service.cli(&world, &["queue", "findings", &bystander]).ok(),
        "exited with 1, as it does on the base",
    );

    service.lands("do: touch attempt\nfix: rm bug");
    service.retry(&bystander, None);
    assert_eq!(service.ends(&bystander, "Done")["auditIterations"], 1);

    let culprit = service.lands("do: touch bug mine\nfix: rm bug; cp $PROMPT prompt");
    assert!(!world.landed("prompt").contains("untouched base"));
    assert_eq!(service.get(&format!("/workitems/{culprit}/audit-reports"))[0]["findings"][0]["failsOnBase"], false);
}

#[test]
fn a_profile_chooses_the_auditors_and_exclusions_leave_some_out() {
    let mut world = World::new();
    world.commit("printf '#!/bin/sh\\ntest ! -e broken' >build.sh; chmod +x build.sh");
    world.gate("slow", "echo slow gate ran");
    let audit = &mut world.project()["Audit"];
    (audit["BuildScriptRequired"], audit["MaxIterations"]) = (true.into(), 1.into());
    audit["Profiles"] = json!({ "Quick": { "ExcludedAuditors": ["SLOW"] } });
    let service = world.serve();
    assert_eq!(service.get("/projects/app")["auditors"], json!(["process:build-script", "slow"]));
    assert_contains(service.output(&service.lands("do: touch one")), "slow gate ran");
    let quick = service.cli(&world, &["queue", "add", "do: touch two", "--auditor-profile", "quick", "-q"]).ok();
    assert_eq!(service.ends(&quick, "Done")["auditorProfile"], "Quick");
    assert!(!service.output(&quick).contains("slow gate ran"));
    service.ends(&service.add("do: touch broken"), "AuditFailed");
    let (status, refusal) = service.post("/workitems", new_item("x", json!({ "auditorProfile": "none" })));
    assert_eq!((status, &refusal["available"]), (400, &json!(["Quick"])));
}

#[test]
fn a_base_that_was_mended_in_conflict_with_the_work_is_still_caught_up_with() {
    let mut world = World::new();
    world.gate("tests", "grep -q mended README");
    let service = world.serve();
    let id = service.add("do: echo mine >>README\nresolve: keep_both README");
    assert_contains(&service.ends(&id, "AuditFailed")["lastError"], "broken base");
    world.commit("echo mended >>README");
    service.retry(&id, None);
    service.ends(&id, "Done");
}
