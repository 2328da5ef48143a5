//! An agent that asks, or that finds nothing to do.

use codeybox_test_support::*;

fn curious() -> World {
    let mut world = World::new();
    world.project()["AllowAgentQuestions"] = true.into();
    world
}

#[test]
fn an_item_waits_until_no_question_is_open_and_only_answers_reach_the_agent() {
    let world = curious();
    let service = world.serve();
    let id = service.add(
        "do: touch file; ask db Which$((1+1))?; ask db Again?; ask size Large$((1+1))?; ask aside No >&2\n\
         fix: cp $PROMPT prompt; ask db Again?",
    );
    service.await_waiting_for(&id, "answer or dismiss the agent's questions: db, size");
    drop(service);
    let service = world.serve();
    let post = |action: &str, body| service.post(&format!("/workitems/{id}/{action}"), body);
    let answer = |question: &str, answer: &str| post("answer", json!({ "questionId": question, "answer": answer }));
    let (status, refusal) = post("retry", json!({}));
    assert_eq!((status, &refusal["openQuestions"]), (409, &json!(["db", "size"])));
    let refused = [
        answer("none", "x"),
        answer("a b", "x"),
        answer("db", " "),
        answer("db", &"x".repeat(4001)),
        answer("db", API_KEY),
    ];
    assert_eq!(refused.map(|(status, _)| status), [404, 400, 400, 400, 400]);

    service.cli(&world, &["queue", "answer", &id, "db", "--use SQLite"]).ok();
    assert_eq!(answer("db", "Other").1, json!({ "status": "no-op", "questionState": "answered" }));
    assert_eq!(service.item(&id)["waitingFor"], "an operator to answer or dismiss the agent's questions: size");
    service.cli(&world, &["queue", "dismiss-question", &id, "size", "--reason", "moot"]).ok();
    assert_contains(
        service.states(&id).join(" "),
        "Working NeedsOperatorInput WorkComplete Reworking WorkComplete Merging",
    );

    let prompt = world.landed("prompt");
    assert!(prompt.contains("Which2?\n```\n\n--use SQLite\n") && !prompt.contains("Large2"), "{prompt}");
    assert_eq!(
        each(
            &service.get(&format!("/workitems/{id}/questions")),
            &["questionId", "state", "answeredBy", "dismissReason"]
        ),
        ["db answered api null", "size dismissed null moot"]
    );
    assert_eq!(
        service.cli(&world, &["queue", "questions", &id]).ok(),
        "db (answered)\n  Which2?\n  → --use SQLite\nsize (dismissed)\n  Large2?\n  → moot"
    );
}

#[test]
fn an_agent_may_ask_before_it_edits_and_ten_times_at_most_and_only_where_it_is_allowed_to() {
    let mut world = curious();
    let service = world.serve();
    let id = service.add("do: if grep -qx Blue $PROMPT; then echo Blue >colour; else ask colour Which?; fi");
    service.await_waiting_for(&id, "questions: colour");
    service.post(&format!("/workitems/{id}/answer"), json!({ "questionId": "colour", "answer": "Blue" }));
    service.ends(&id, "Done");

    let many = service.add("do: for n in $(seq 30); do ask q$n Why?; done");
    service.await_waiting_for(&many, "q1, q2, q3, q4, q5, q6, q7, q8, q9, q10");
    assert_eq!(service.get(&format!("/workitems/{many}/questions")).as_array().unwrap().len(), 10);
    service.cancel(&many);
    assert_eq!(service.post(&format!("/workitems/{many}/answer"), json!({ "questionId": "q1", "answer": "x" })).0, 409);

    world.project()["AllowAgentQuestions"] = false.into();
    service.reload(&world);
    service.lands("do: touch file; ask one Why?");
}

#[test]
fn an_agent_can_say_that_nothing_needs_doing_and_its_note_never_lands() {
    let world = World::new();
    let service = world.serve();
    let write = |json: &str| format!("mkdir -p .codeybox; printf '{json}' >.codeybox/no-action-required.json");
    let note = write(r#"\357\273\277{\r\n"Reason": "Fixed already.", "precondition": "v2"}"#);
    let id = service.add(&format!("do: {note}"));
    let item = service.ends(&id, "NoActionRequired");
    assert_eq!(
        (&item["lastError"], &item["failureKind"]),
        (&json!("no action required: Fixed already. (precondition: v2)"), &Value::Null)
    );
    assert_eq!((service.cancel(&id), service.post(&format!("/workitems/{id}/retry"), json!({})).0), (409, 409));
    assert_contains(service.cli(&world, &["queue", "watch", &id]).ok(), "NoActionRequired: no action required");
    assert_contains(service.fails(&service.add(&format!("do: {}", write("{}"))), "agent"), "gives no reason");

    service.lands(&format!("do: {note}; touch file"));
    assert_eq!(world.landed_files(), ["README", "file"]);
    let run = world.codeybox(&["run", "Look.", "--agent-command", &note]).current_dir(world.path("clone")).ok();
    assert_contains(run, "no action required: Fixed already.");

    world.commit("echo .codeybox >.gitignore");
    service.ends(&service.add(&format!("do: {note}")), "NoActionRequired");
    world.commit(&format!("{note}; git add -f .codeybox"));
    service.fails(&service.add("do: true"), "agent");
}
