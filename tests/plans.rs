//! Planning before work.

use codeybox_test_support::*;

fn planned() -> Value {
    json!({ "knobs": { "plan": "on" } })
}

#[test]
fn a_plan_is_revised_until_it_passes_and_only_its_text_reaches_the_work() {
    let mut world = World::new();
    world.reviewer("taste");
    world.config["Defaults"] = json!({ "Knobs": { "Plan": "on", "ChangeScope": "surgical" } });
    let service = world.serve();
    let id = service.add(
        "plan: touch scribble; echo noise >&2; if grep -q '^## taste (Error): Vague' $PROMPT; then echo Exact; else echo Rough; fi\n\
         vet: echo Hmm.; if grep -qx Rough $PROMPT; then object Error Vague; else approve; fi\n\
         do: cp $PROMPT prompt\nreview: approve",
    );
    assert_contains(
        service.states(&id).join(" "),
        "Queued Planning PlanReview Planning PlanReview PlanApproved Working",
    );
    let item = service.ends(&id, "Done");
    assert_eq!((&item["planArtifact"], &item["planReviewSummary"]), (&json!("Exact"), &json!("passed taste")));
    assert!(time_of(&item["planGeneratedAt"]) < time_of(&item["planReviewedAt"]));
    assert_eq!(world.landed_files(), ["README", "prompt"]);
    ["must be surgical", "# The approved plan\n\nFollow it.\n\n```\nExact\n```"]
        .iter()
        .for_each(|part| assert_contains(world.landed("prompt"), part));
    assert_eq!(service.cli(&world, &["queue", "plan", &id]).ok(), "Exact");
    let reports = service.get(&format!("/workitems/{id}/audit-reports"));
    assert_eq!(each(&reports, &["stage", "iteration", "passed"]), ["plan 1 false", "plan 2 true", "work 1 true"]);

    let direct = service.cli(&world, &["queue", "add", "--plan=off", "-q", "do: touch file\nreview: approve"]).ok();
    assert_eq!(service.states(&direct)[1], "Working");
    assert_eq!(service.item(&direct).get("planArtifact"), None);
    for knobs in [json!({ "plan": "yes" }), json!({ "speed": "fast" })] {
        assert_eq!(service.post("/workitems", new_item("x", json!({ "knobs": knobs }))).0, 400);
    }
}

#[test]
fn a_plan_that_does_not_pass_waits_for_a_person_who_can_have_it_redone_or_overrule_the_review() {
    let mut world = World::new();
    world.reviewer("taste");
    let service = world.serve();
    let task = "plan: echo '{\"passed\": true}'\ndo: touch file\nreview: approve";
    let id = service.add_with(&format!("{task}\nvet: object Error Never"), planned());
    service.parks(&id, "the plan still fails its review in round 3");
    assert_eq!(service.retry(&id, Some("planning"))["state"], "Queued");
    service.parks(&id, "in round 3");
    assert_eq!(service.output(&id).matches("== Planning").count(), 6);
    assert_eq!(service.retry(&id, Some("plan_approved"))["state"], "PlanApproved");
    assert_eq!(service.ends(&id, "Done")["planReviewSummary"], "approved by the operator");

    // The reviewer only repeats the verdict that the planner slipped into its plan.
    let echoed = service.add_with(&format!("{task}\nvet: grep '^{{' $PROMPT"), planned());
    service.parks(&echoed, "taste gave no verdict");
    let body = json!({ "prompt": "plan: echo Second\nvet: approve\ndo: touch other\nreview: approve" });
    service.request(reqwest::Method::PUT, &format!("/workitems/{echoed}/prompt")).json(&body).answer();
    service.retry(&echoed, None);
    assert_eq!(service.ends(&echoed, "Done")["planArtifact"], "Second");

    assert_contains(service.fails(&service.add_with("do: touch file", planned()), "agent"), "gave no plan");
}

#[test]
fn the_real_claudes_last_message_is_its_plan() {
    let mut world = World::new();
    let _model = world.use_claude("CODEYBOX_CLAUDE_API_KEY");
    let service = world.serve();
    let item = service.ends(&service.add_with("RUN<<echo $CODEYBOX_PHASE | tee -a phases>>", planned()), "Done");
    assert_eq!((&item["planArtifact"], world.landed("phases")), (&json!("DONE: planning"), "work".into()));
    assert_contains(&item["planReviewSummary"], "not reviewed");
}

#[test]
fn a_task_that_is_changed_during_the_review_is_planned_again() {
    let mut world = World::new();
    world.reviewer("taste");
    let service = world.serve();
    let id = service.add_with("plan: echo First\nvet: await go; approve", planned());
    service.await_output(&id, "awaiting");
    service
        .cli(&world, &["queue", "prompt", &id, "plan: echo Second\nvet: approve\ndo: touch file\nreview: approve"])
        .ok();
    world.signal("go");
    assert_eq!(service.ends(&id, "Done")["planArtifact"], "Second");
}
