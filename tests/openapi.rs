//! The OpenAPI document, and the service held to it.

use codeybox_test_support::*;

#[test]
fn the_document_is_generated_from_the_handlers() {
    let world = World::new();
    let document = world.serve().get("/openapi.json");
    assert_generated("docs/reference/openapi.json", &format!("{document:#}\n"));

    let mut sections = std::collections::BTreeMap::<_, String>::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let row = format!("| `{} {path}` | {} |\n", method.to_uppercase(), text(&operation["summary"]));
            sections.entry(text(&operation["tags"][0])).or_default().push_str(&row);
        }
    }
    let tables = sections.iter().map(|(name, rows)| format!("\n## {name}\n\n| Route | Does |\n|---|---|\n{rows}"));
    let opening = "# Routes\n\nGenerated from the handlers by `make docs`. [`openapi.json`](openapi.json) has every parameter and field.\n";
    assert_generated("docs/reference/routes.md", &(opening.to_owned() + &String::from_iter(tables)));
}

#[test]
fn schemathesis_finds_no_fault() {
    let mut world = World::new();
    world.gate("marked", "test ! -e bad");
    world.project()["AllowAgentQuestions"] = true.into();
    let receiver = Server::python(&world, "receiver.py", &["hook", ""]);
    world.write("hook.status", "500");
    world.config["Webhooks"] =
        json!([{ "Name": "hook", "Url": receiver.url, "MaxAttempts": 1, "EventFilter": ["work_item.done"] }]);
    let service = world.serve();
    let (done, asking) = (
        service.lands("do: touch bad\nfix: mv bad good"),
        service.add("do: touch a; echo '<codeybox-question id=\"q\">A?</codeybox-question>'"),
    );
    service.await_event(&asking, "work_item.needs_operator_input");
    service.post("/queue/pause", json!({ "reason": "so that made-up tasks do not run" }));
    let queued = service.add("do: true");
    // Real names in most requests, or nearly all would end at a 404.
    let names = [
        ("id", json!([done, asking, queued])),
        ("project", json!(["app"])),
        ("agent", json!(["script"])),
        ("name", json!(["hook"])),
    ];
    let lists = names.iter().map(|(name, values)| format!("[dictionaries.{name}]\nvalues = {values}\n"));
    let uses =
        names.iter().map(|(name, _)| format!("\"path.{name}\" = {{ dictionary = \"{name}\", probability = 0.9 }}\n"));
    let project = "\"body.projectId\" = { dictionary = \"project\", probability = 0.9 }\n";
    world.write(
        "schemathesis.toml",
        format!("{}[parameters]\n{}{project}", String::from_iter(lists), String::from_iter(uses)),
    );

    let examples = std::env::var("CODEYBOX_API_EXAMPLES").unwrap_or("8".into());
    let mut run = world.command(target_directory().join("tools/lint/bin/schemathesis"));
    run.args([
        "run",
        &format!("{}/openapi.json", service.url),
        "--header",
        &format!("Authorization: Bearer {API_KEY}"),
    ]);
    run.args([
        "--max-examples",
        &examples,
        "--seed",
        "1",
        "--phases",
        "coverage,fuzzing,stateful",
        "--no-color",
        "--no-shrink",
    ]);
    // Streams do not end, and a drain waits for as long as it is told to.
    run.args(["--exclude-operation-id-regex", "stream|drain|resumeQueue"]);
    // A schema cannot say which projects exist, and the API takes "7" for 7 on purpose.
    let report = run.args(["--exclude-checks", "positive_data_acceptance,negative_data_rejection"]).ok();
    println!("{report}");
    assert!(!service.log().contains("ERROR") && !service.log().contains("panicked"), "{}", service.log());
}
