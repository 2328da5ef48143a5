//! Costs and the monthly budget. The scripted model reports 100 tokens in and 20 out for each answer.

use codeybox_test_support::*;

const TASK: &str = "RUN<<echo $CODEYBOX_PHASE >>$CODEYBOX_WORK_ITEM_ID>>";

/// A turn of two answers costs $4, once the model has its price.
fn on_a_model_of_our_own() -> (World, Server, Value) {
    let mut world = World::new();
    let model = world.use_claude("CODEYBOX_CLAUDE_API_KEY");
    world.config["Agents"]["claude"]["Model"] = "house-model".into();
    (world, model, json!({ "House-Model": { "Input": 10_000, "Output": 50_000 } }))
}

#[test]
fn costs_are_told_by_phase_agent_and_project_and_an_unknown_price_is_not_zero() {
    let (mut world, _model, prices) = on_a_model_of_our_own();
    world.gate("twice", "grep -q rework $CODEYBOX_WORK_ITEM_ID");
    let service = world.serve();
    let id = service.lands(TASK);
    let costs = || service.get(&format!("/workitems/{id}/costs"));
    assert_eq!(each(&json!([costs()["totals"]]), &["inputTokens", "outputTokens", "estimatedUsd"]), ["400 80 null"]);
    assert_contains(service.cli(&world, &["queue", "costs", &id]).ok(), "unknown\nThe model house-model has no price");

    world.config["Prices"] = prices;
    service.reload(&world);
    assert_eq!(each(&costs()["byAgent"], &["agent", "modelId", "estimatedUsd"]), ["claude house-model 8.0"]);
    assert_eq!(each(&costs()["byPhase"]["rework"]["byIteration"], &["iteration", "estimatedUsd"]), ["2 4.0"]);
    service.lands(TASK);
    assert_eq!(service.get("/projects/app/costs")["byPhase"]["work"]["estimatedUsd"], 8.0);
    assert_eq!(service.cli(&world, &["queue", "costs", "-q"]).ok(), "16.0000");

    let silent = service.add_with("do: echo rework >$CODEYBOX_WORK_ITEM_ID", json!({ "agent": "script" }));
    service.ends(&silent, "Done");
    assert_eq!(service.cli(&world, &["queue", "costs", &silent, "-q"]).ok(), "unknown");
}

#[test]
fn the_monthly_budget_warns_and_then_pauses_its_project_until_there_is_room() {
    let (mut world, _model, prices) = on_a_model_of_our_own();
    world.add_project("other");
    world.project()["Budget"] = json!({ "MonthlyCostBudgetUsd": 10, "AutoResumeOnRecovery": true });
    let service = world.serve();
    service.lands(TASK);
    assert_eq!(service.get("/projects/app/budget")["unpricedModels"], json!(["house-model"]));
    world.config["Prices"] = prices;
    service.reload(&world);

    let ids = [(); 4].map(|()| service.add(TASK));
    service.all_land(&ids[..2]);
    service.await_waiting_for(&ids[2], "of its $10.00 in 30 days");
    let budget = service.get("/projects/app/budget");
    assert_eq!(each(&json!([budget]), &["currentSpendUsd", "pct", "thresholdState"]), ["12.0 120.0 exceeded"]);
    service.all_land(&[service.add_with(TASK, json!({ "projectId": "other" }))]);

    // A resume over the cap lets through only what starts before the next tokens are spent.
    service.post("/projects/app/queue/resume", json!({}));
    service.ends(&ids[2], "Done");
    service.await_waiting_for(&ids[3], "it has spent $13.");
    drop(service);

    world.database().execute("UPDATE usage SET hour = hour - 31 * 86400000000", []).unwrap();
    let service = world.serve();
    service.ends(&ids[3], "Done");
    let names = ["unpriced", "warning", "exceeded", "recovered"].map(|what| format!("project.budget_{what}"));
    assert_eq!(each(&Value::from_iter(service.all_events(&names.join(",")).take(4)), &["eventType"]), names);
}

#[test]
fn one_run_that_reports_no_tokens_makes_the_items_cost_unknown() {
    let (mut world, _model, prices) = on_a_model_of_our_own();
    let codex = world.add_agent("codex");
    codex.plan(json!({ "mode": "quota", "after": 1 }));
    world.config["Prices"] = prices;
    world.use_class(&["codex", "claude"]);
    let service = world.serve();
    let totals = service.get(&format!("/workitems/{}/costs", service.lands(TASK)))["totals"].take();
    assert_eq!(each(&json!([totals]), &["inputTokens", "estimatedUsd"]), ["200 null"]);
}
