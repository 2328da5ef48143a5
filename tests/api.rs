//! The REST contract.

use reqwest::Method;

use codeybox_test_support::*;

#[test]
fn a_request_without_the_key_or_from_a_foreign_page_changes_nothing() {
    let mut world = World::new();
    world.config["PublicUrl"] = "https://box.example.com".into();
    let service = world.serve();
    let create = || service.http.post(format!("{}/workitems", service.url)).json(&new_item("do: true", json!({})));
    for request in [create(), create().bearer_auth("wrong"), create().basic_auth(API_KEY, Some(""))] {
        let response = request.send().unwrap();
        assert_eq!(
            (response.status().as_u16(), &response.headers()["www-authenticate"]),
            (401, &"Bearer".parse().unwrap())
        );
    }
    for (name, value) in
        [("origin", "https://evil.test"), ("origin", "null"), ("origin", "http://127.0.0.1:1"), ("host", "evil.test")]
    {
        assert_eq!(create().bearer_auth(API_KEY).header(name, value).answer().0, 403, "{name}: {value}");
    }
    assert_eq!(service.get("/workitems"), json!([]));

    let list = || service.request(Method::GET, "/workitems");
    assert_eq!(list().header("origin", &service.url).answer().0, 200);
    assert_eq!(list().header("host", "box.example.com").header("origin", "https://box.example.com").answer().0, 200);
    let (status, health) = service.http.get(format!("{}/healthz", service.url)).answer();
    assert_eq!((status, &health["status"], &health["disk"][0]["belowThreshold"]), (200, &json!("ok"), &json!(false)));
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let world = World::new();
    let service = world.serve();
    service.add_with("do: await never", json!({ "workBranch": "taken" }));
    for (fields, expected) in [
        (json!({ "projectId": "nope" }), r#""available":["app"]"#),
        (json!({ "agent": "nope" }), r#""available":["claude","codex","copilot","gemini","opencode","script"]"#),
        (json!({ "title": null }), "missing field `title`"),
        (json!({ "title": "-x" }), "must not start with '-'"),
        (json!({ "title": "a\u{1b}[2J" }), "no control characters"),
        (json!({ "title": "é".repeat(201) }), "at most 200 characters"),
        (json!({ "prompt": " \n" }), "prompt is required"),
        (json!({ "prompt": API_KEY }), "one of the service's credentials"),
        (json!({ "priority": 1001 }), "from -1000 to 1000"),
        (json!({ "priority": [] }), "body.priority"),
        (json!({ "baseBranch": "--upload-pack=x" }), "body.baseBranch"),
        (json!({ "baseBranch": "a", "workBranch": "a" }), "must differ"),
        (json!({ "workBranch": "taken" }), "collides with that of work item"),
        (json!({ "workBranch": "taken/x" }), "collides with that of work item"),
        (json!({ "workBranch": "codeybox" }), "must not be codeybox"),
        (json!({ "releaseId": "x" }), "'releaseId' is not supported"),
    ] {
        let (status, body) = service.post("/workitems", new_item("do: true", fields));
        assert_eq!(status, 400, "{body}");
        assert_contains(body, expected);
    }
    let unknown = format!("/workitems/{}", "0".repeat(32));
    for (request, expected) in [
        (service.request(Method::POST, "/workitems").body("{"), 400),
        (service.request(Method::GET, "/workitems/nonsense"), 400),
        (service.request(Method::GET, "/workitems?state=Sleeping"), 400),
        (service.request(Method::GET, "/workitems?limit=0"), 400),
        (service.request(Method::GET, "/workitems?colour=red"), 400),
        (service.request(Method::GET, "/projects/a%20b"), 400),
        (service.request(Method::GET, "/projects/nope"), 404),
        (service.request(Method::GET, &unknown), 404),
        (service.request(Method::GET, &format!("{unknown}/events")), 404),
        (service.request(Method::DELETE, &unknown), 404),
        (service.request(Method::GET, "/nothing"), 404),
        (service.request(Method::PUT, "/projects"), 405),
    ] {
        let (status, body) = request.answer();
        assert_eq!((status, body["error"].is_string()), (expected, true), "{body}");
    }
    assert_eq!(service.get("/workitems").as_array().unwrap().len(), 1);
}

#[test]
fn a_created_item_has_its_location_and_answers_to_any_spelling_of_its_id() {
    let world = World::new();
    let service = world.serve();
    let body = "\u{feff}{\"ProjectId\": \"APP\", \"title\": \"T\", \"prompt\": \"do: await never\", \"workTimeoutMinutes\": 9999}\r\n";
    let response = service.request(Method::POST, "/workitems").body(body).send().unwrap();
    let location = response.headers()["location"].to_str().unwrap().to_owned();
    let item: Value = response.json().unwrap();
    let id = text(&item["id"]);
    assert_eq!((location, &item["workBranch"]), (format!("/workitems/{id}"), &json!(format!("codeybox/{}", &id[..8]))));
    assert_eq!(
        (&item["projectId"], &item["workTimeoutMinutes"], &item["mergeSha"]),
        (&json!("app"), &json!(480), &Value::Null)
    );
    assert!(text(&item["createdAt"]).ends_with("+00:00") && item["waitingFor"].is_string());
    assert_eq!(service.item(&uuid::Uuid::parse_str(id).unwrap().to_string().to_uppercase())["id"], id);
    assert_eq!(service.post(&format!("/workitems/{id}/retry"), json!({})).0, 409);
    assert_eq!(service.request(Method::GET, &format!("/workitems/{id}/diff")).answer().0, 204);
    assert_eq!(service.get("/projects/app")["upstreamKind"], "git-generic");
}

#[test]
fn lists_are_newest_first_whole_or_in_pages() {
    let world = World::new();
    let service = world.serve();
    let mut ids: Vec<_> = (0..1100).map(|_| service.add("do: await never")).collect();
    ids.reverse();
    ids[..3].iter().for_each(|id| _ = service.cancel(id));
    let ids_of = |list: Value| Vec::from_iter(list.as_array().unwrap().iter().map(|item| text(&item["id"]).to_owned()));
    assert_eq!(ids_of(service.get("/workitems?projectId=app")), ids);
    assert_eq!(ids_of(service.get("/workitems?state=cancelled,Done")), ids[..3]);
    assert_eq!(service.get("/workitems?project=other"), json!([]));

    let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let response = service.request(Method::GET, &format!("/workitems?limit=275&cursor={from}")).send().unwrap();
        cursor = response.headers().get("x-next-cursor").map(|cursor| cursor.to_str().unwrap().into());
        paged.push(ids_of(response.json().unwrap()));
    }
    assert_eq!((paged.len(), paged.concat()), (4, ids));
}

#[test]
fn events_replay_from_any_point_and_can_be_filtered() {
    let world = World::new();
    let service = world.serve();
    let earlier = service.lands("do: touch one");
    let mut done = service.stream("/workitems/events?eventType=work_item.done&projectId=app");
    let id = service.lands("do: touch two");
    let envelope = done.next().unwrap();
    assert_eq!((&envelope["workItem"]["id"], &envelope["project"]["id"]), (&json!(id), &json!("app")));
    assert_eq!((&envelope["eventSchemaVersion"], &envelope["event"]), (&json!("1.5"), &json!("work_item.done")));

    let all = Vec::from_iter(service.events(&earlier));
    assert_eq!(
        Vec::from_iter(service.stream(&format!("/workitems/{earlier}/events?lastEventId={}", all[2]["id"]))),
        all[3..]
    );
    assert!(!Value::from(all).to_string().contains("null"));
}

#[test]
fn diffs_and_tails_are_bounded_and_masked() {
    let world = World::new();
    let service = world.serve();
    let key = format!("ghp_{}", "a".repeat(36));
    let id = service.lands(&format!("do: mv README moved; echo {key} >a; seq 300000 >big; seq 20000; echo {key}"));
    let (_, diff) =
        service.request(Method::GET, &format!("/workitems/{id}/diff")).header("accept", "application/json").answer();
    let counts = ["filesChanged", "linesAdded", "linesRemoved", "truncated"].map(|key| diff[key].clone());
    assert_eq!(counts, [json!(3), json!(300_001), json!(0), json!(true)]);
    assert!(text(&diff["diff"]).len() <= 1 << 20 && text(&diff["diff"]).contains("\n+***\n"));
    assert_contains(service.diff(&id), "\n+300000\n");
    let tail = service.get_text(&format!("/workitems/{id}/stdout-tail"));
    assert_eq!((tail.len(), tail.contains("\n20000\n***\n")), (16 << 10, true));
}
