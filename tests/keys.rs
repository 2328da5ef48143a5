//! Named keys, and the dashboard's cookie.

use codeybox_test_support::*;
use reqwest::{Method, blocking::RequestBuilder};

fn keyless(service: &Service, method: Method, path: &str) -> RequestBuilder {
    service.http.request(method, format!("{}{path}", service.url))
}

fn keys(world: &World, arguments: &[&str]) -> std::process::Command {
    world.codeybox(&[&["keys"], arguments, &["--config", "config.json"]].concat())
}

fn log_in(service: &Service, key: &str, origin: &str) -> String {
    let response = keyless(service, Method::POST, "/session")
        .header("origin", origin)
        .json(&json!({ "key": key }))
        .send()
        .unwrap();
    response.error_for_status().unwrap().headers()["set-cookie"].to_str().unwrap().into()
}

#[test]
fn a_named_key_works_at_once_is_on_its_events_and_ends_when_it_is_removed() {
    let mut world = World::new();
    let robot_key = "dummy-key-of-the-robot-0123456789abcdef";
    world.config["ApiClients"] = json!([{ "Name": "robot", "TokenEnvVar": "ROBOT_KEY" }]);
    world.env.insert("ROBOT_KEY", "short".into());
    assert_contains(world.serve_command().fails(), "ApiClients[0].TokenEnvVar: the key must be at least 32");
    world.env.insert("ROBOT_KEY", robot_key.into());
    let service = world.serve();
    let key = service.after(|| keys(&world, &["add", "ops"]).ok());
    assert_contains(keys(&world, &["add", "OPS"]).fails(), "'OPS' twice");
    assert_eq!(
        (world.files_with(&key, "config.json"), keys(&world, &["list", "-q"]).ok()),
        (String::new(), "robot\nops".into())
    );

    let cli = |key: &str, arguments: &[&str]| service.cli(&world, arguments).env("CODEYBOX_CLI_API_KEY", key).ok();
    cli(&key, &["queue", "pause", "--reason", "mine"]);
    assert_eq!(service.get("/queue/status")["pausedBy"], "ops");
    let id = cli(robot_key, &["queue", "add", "do: touch file", "-q"]);
    cli(API_KEY, &["queue", "resume"]);
    service.ends(&id, "Done");
    let caused =
        each(&service.get("/events"), &["eventType", "actor"]).into_iter().filter(|line| !line.ends_with("null"));
    assert_eq!(Vec::from_iter(caused), ["queue.resumed api", "work_item.queued robot", "queue.paused ops"]);
    assert_contains(cli(&key, &["events", "--actor", "robot"]), "work_item.queued by robot");
    assert_eq!(service.post("/workitems", new_item(robot_key, json!({}))).0, 400, "a key is a secret");

    let cookie = log_in(&service, &key, &service.url);
    let by_cookie =
        || keyless(&service, Method::GET, "/whoami").header("cookie", cookie.split(';').next().unwrap()).answer();
    assert_eq!(by_cookie().1["name"], "ops");
    let stream = keyless(&service, Method::GET, "/workitems/events").bearer_auth(&key).send().unwrap();
    service.after(|| keys(&world, &["remove", "ops"]).ok());
    stream.text().expect("the stream must end");
    assert_eq!((keyless(&service, Method::GET, "/workitems").bearer_auth(&key).answer().0, by_cookie().0), (401, 401));
    // A new key of the same name does not bring the old login back.
    service.after(|| keys(&world, &["add", "ops"]).ok());
    assert_eq!(by_cookie().0, 401);
}

#[test]
fn the_cookie_holds_no_key_and_changes_nothing_for_another_site() {
    let mut world = World::new();
    world.config["PublicUrl"] = "https://box.example.com/codeybox/".into();
    let service = world.serve();
    assert_eq!(keyless(&service, Method::POST, "/session").json(&json!({ "key": "" })).answer().0, 401);
    let (plain, proxied) =
        (log_in(&service, API_KEY, &service.url), log_in(&service, API_KEY, "https://box.example.com"));
    assert!(plain.contains("; HttpOnly; SameSite=Strict") && !plain.contains(API_KEY), "{plain}");
    assert_eq!((plain.contains("Secure"), proxied.contains("; Secure")), (false, true));
    drop(service);

    let (service, cookie) = (world.serve(), plain.split(';').next().unwrap());
    let pause = |cookie: &str, origin: Option<&str>| {
        let request =
            keyless(&service, Method::POST, "/queue/pause").header("cookie", format!("other=é; {cookie}").as_bytes());
        origin
            .iter()
            .fold(request, |request, origin| request.header("origin", *origin))
            .json(&json!({ "reason": "a" }))
            .answer()
            .0
    };
    let later = cookie.replacen("api.1", "api.9", 1);
    assert_ne!(later, cookie);
    let refused = [
        pause(cookie, None),
        pause(cookie, Some("http://127.0.0.1:1")),
        pause(cookie, Some("null")),
        pause(&later, Some(&service.url)),
    ];
    assert_eq!((refused, text(&service.get("/queue/status")["state"])), ([401, 403, 403, 401], "Running"));
    assert_eq!(pause(cookie, Some(&service.url)), 200);

    let page = keyless(&service, Method::GET, "/").send().unwrap();
    assert_contains(
        page.headers()["content-security-policy"].to_str().unwrap(),
        "default-src 'none'; script-src 'self';",
    );
    assert_eq!(keyless(&service, Method::GET, "/").header("host", "rebound.example.com").answer().0, 403);
}
