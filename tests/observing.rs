//! Metrics, logs and the event log, and the commands that read the service.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
};

use codeybox_test_support::*;

#[test]
fn metrics_need_the_key_and_prometheus_reads_them() {
    let mut world = World::new();
    world.config["StateDirectory"] = world.path("odd \"state\\").display().to_string().into();
    let service = world.serve();
    assert_eq!(service.http.get(format!("{}/metrics", service.url)).answer().0, 401);
    service.lands("do: touch one");
    service.hold("go", json!({}));
    service.add("do: touch two");
    service.post("/agents/script/pause", json!({ "reason": "a" }));
    service.request(reqwest::Method::GET, "/made-up").answer();
    world.write("metrics", service.get_text("/metrics"));
    let parse = "from prometheus_client.openmetrics.parser import text_string_to_metric_families as read\n\
        for family in read(open('metrics').read()):\n  for it in family.samples: print(it.name, *it.labels.values(), it.value)";
    let samples = world.command(target_directory().join("tools/lint/bin/python")).args(["-c", parse]).ok() + "\n";
    for sample in [
        "items Done 1.0",
        "items Working 1.0",
        "items Failed 0.0",
        "workers_busy 1.0",
        "sandboxes_max default 2.0",
        "agent_available script 0.0",
        "queue_paused 0.0",
        "http_request_duration_seconds_count POST /workitems 201 3",
    ] {
        assert_contains(&samples, &format!("codeybox_{sample}\n"));
    }
    assert!(samples.contains("odd \"state\\ ") && !samples.contains("made-up"), "{samples}");
}

#[test]
fn logs_are_json_on_request_and_the_address_is_printed() {
    let world = World::new();
    let mut serve = world.serve_command();
    let mut child = serve.args(["--log-format", "json"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let printed = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    child.kill().unwrap();
    let log = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let url = lines.iter().find_map(|line| text(&line["message"]).strip_prefix("listening on ")).unwrap();
    assert_eq!(printed, format!("The dashboard is at {url}/. Log in with the key in $CODEYBOX_API_KEY"));
    assert!(lines.iter().all(|line| line["level"].is_string() && line["timestamp"].is_string()));
}

/// One that stays the same through a restart.
fn fix_port(world: &mut World) -> Service {
    let service = world.serve();
    world.config["Urls"] = service.url.clone().into();
    service
}

#[test]
fn events_are_read_and_followed_through_a_restart_with_no_gap() {
    let mut world = World::new();
    let service = fix_port(&mut world);
    let id = service.lands("do: touch file");
    let events = |arguments: &[&str]| service.cli(&world, &[&["events"], arguments].concat()).ok();
    assert_eq!(
        events(&["--item", &id[..6], "--type", "work_item.working,work_item.done", "-q"]),
        "work_item.working\nwork_item.done"
    );
    assert_eq!(
        events(&["-n", "2", "--json"]).lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).count(),
        2
    );

    service.post("/queue/pause", json!({ "reason": "one\u{202e}" }));
    let mut follow = service.cli(&world, &["events", "--follow", "--type", "queue.paused"]);
    let mut follow = follow.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(!lines.next().unwrap().contains('\u{202e}'));
    drop(service);
    let service = world.serve();
    for reason in ["two", "three"] {
        service.post("/queue/pause", json!({ "reason": reason }));
        assert_contains(lines.next().unwrap(), &format!("reason=\"{reason}\""));
    }
    follow.kill().and_then(|()| follow.wait()).unwrap();
}

#[test]
fn a_change_is_made_once_through_a_restart_and_a_lost_reply() {
    let mut world = World::new();
    let service = fix_port(&mut world);
    service.post("/queue/pause", json!({ "reason": "for the test" }));
    let (mut add, mut list) = (service.cli(&world, &["queue", "add", "One"]), service.cli(&world, &["queue", "ls"]));
    drop(service);
    assert_contains(list.fails(), "cannot reach");
    let mut waiting = add.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert_contains(BufReader::new(waiting.stderr.take().unwrap()).lines().next().unwrap().unwrap(), "trying again");
    let service = world.serve();
    assert!(waiting.wait().unwrap().success());

    // A proxy that passes the first request on, and hangs up once the service has begun to answer it.
    let (proxy, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), service.url.replace("http://", ""));
    let address = format!("http://{}", proxy.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, client) in proxy.incoming().enumerate() {
            let (mut client, mut server) = (client.unwrap(), TcpStream::connect(&upstream).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            let mut start = [0; 12];
            server.read_exact(&mut start).unwrap();
            match number {
                0 => client.shutdown(std::net::Shutdown::Both).unwrap(),
                _ => drop(client.write_all(&start).and_then(|()| std::io::copy(&mut server, &mut client))),
            }
        }
    });
    let output =
        service.cli(&world, &["queue", "add", "Two", "--project", "app", "--api-url", &address]).output().unwrap();
    assert!(output.status.success() && both_streams(&output).contains("trying again"), "{}", both_streams(&output));
    assert_eq!(each(&service.get("/workitems"), &["title"]), ["Two", "One"]);
}

#[test]
fn projects_any_route_and_completions_are_reached_from_the_command_line() {
    let mut world = World::new();
    world.project()["Budget"] = json!({ "MaxItemsPerHour": 9 });
    let service = world.serve();
    service.ends(&service.add_with("do: touch file", json!({ "externalId": "T-1" })), "Done");
    let cli = |arguments: &[&str]| service.cli(&world, arguments);
    assert_eq!(cli(&["projects", "-q"]).ok(), "app");
    assert_contains(cli(&["projects", "app"]).ok(), "1 of 9 in the last hour");
    assert_contains(cli(&["queue", "ls", "--external-id", "T-1"]).ok(), "Done");
    assert_contains(
        cli(&["api", "post", "/queue/pause", r#"{"reason":"by hand"}"#]).ok(),
        r#""pausedReason":"by hand""#,
    );
    assert_contains(cli(&["api", "GET", "/nowhere"]).fails(), "there is no such route");

    world.write("completions", world.codeybox(&["completions", "bash"]).ok());
    let complete = "source completions; COMP_WORDS=(codeybox queue wa); COMP_CWORD=2; _codeybox codeybox wa queue; echo $COMPREPLY";
    assert_eq!(world.command("bash").args(["-c", complete]).ok(), "watch");
}
