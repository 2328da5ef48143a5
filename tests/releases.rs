//! `POST /webhooks/github/release`

use codeybox_test_support::*;

const SECRET: &str = "dummy-github-secret";

fn notice(action: &str, id: u32, repository: &str) -> String {
    let release = json!({ "id": id, "tag_name": format!("v1.{id}"), "name": null, "body": "Faster.\r\nQuieter." });
    json!({ "action": action, "release": release, "repository": { "html_url": repository } }).to_string()
}

fn deliver(world: &World, service: &Service, event: &str, body: &str, secret: &str) -> (u16, Value) {
    let file = format!("body-{}", fastrand::u64(..));
    world.write(&file, body);
    let signature = world.sh(&format!("openssl dgst -sha256 -hmac {secret} -r {file} | cut -d' ' -f1"));
    let kind = if body.starts_with("payload=") { "application/x-www-form-urlencoded" } else { "application/json" };
    let request = service.http.post(format!("{}/webhooks/github/release", service.url)).body(body.to_owned());
    let request =
        request.header("x-github-event", event).header("x-github-delivery", file).header("content-type", kind);
    request.header("x-hub-signature-256", format!("sha256={signature}")).answer()
}

#[test]
fn a_release_queues_one_item_however_often_it_is_delivered() {
    let mut world = World::new();
    let (ours, published) = ("https://github.com/Me/App", notice("published", 1, "https://github.com/Me/App"));
    let service = world.serve();
    let (status, off) = deliver(&world, &service, "release", &published, SECRET);
    assert_eq!((status, text(&off["hint"])), (404, "to turn it on, set Changelog.GitHubWebhookSecretEnvVar"));
    // So that nothing is ever fetched from the address below.
    service.post("/queue/pause", json!({ "reason": "for the test" }));
    drop(service);

    world.project()["RepositoryUrl"] = "git@github.com:me/app.git".into();
    world.config["Changelog"] =
        json!({ "GitHubWebhookSecretEnvVar": "RELEASE_SECRET", "ChangelogPath": "docs/NEWS.md" });
    world.env.insert("RELEASE_SECRET", SECRET.into());
    let service = world.serve();
    assert_eq!(deliver(&world, &service, "release", &published, "wrong").0, 401);
    assert_eq!(deliver(&world, &service, "release", "{}", SECRET).0, 400);
    for (event, body) in [
        ("ping", "{}".into()),
        ("release", notice("edited", 1, ours)),
        ("release", notice("published", 1, "https://github.com/me/app2")),
    ] {
        let (status, receipt) = deliver(&world, &service, event, &body, SECRET);
        assert_eq!((status, text(&receipt["status"])), (202, "ignored"));
    }
    let mut statuses = std::thread::scope(|scope| {
        let send = || text(&deliver(&world, &service, "release", &published, SECRET).1["status"]).to_owned();
        [(); 4].map(|()| scope.spawn(send)).map(|thread| thread.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, ["duplicate", "duplicate", "duplicate", "queued"]);
    drop(service);

    let service = world.serve();
    assert_eq!(deliver(&world, &service, "release", &notice("released", 1, ours), SECRET).1["status"], "duplicate");
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &notice("released", 2, ours))
        .finish();
    assert_eq!(deliver(&world, &service, "release", &form, SECRET).1["status"], "queued");
    let items = service.get("/workitems");
    assert_eq!(each(&items, &["title"]), ["Update the changelog for v1.2", "Update the changelog for v1.1"]);
    ["v1.2 to docs/NEWS.md", "> Faster.\n> Quieter."]
        .iter()
        .for_each(|part| assert_contains(text(&items[0]["prompt"]), part));
    assert_eq!(each(&service.get("/events?actor=github"), &["eventType"]), ["work_item.queued"; 2]);
}
