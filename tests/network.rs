//! The gateway, as an agent meets it.

use codeybox_test_support::*;

const CURL: &str = "curl -s -o /dev/null -w '%{http_code}%{http_connect} '";

#[test]
fn only_listed_hosts_are_reached_and_a_refusal_names_its_setting() {
    let mut world = World::new();
    let [listed, local, other] = [("127.0.0.2", "listed"), ("127.0.0.1", "local"), ("127.0.0.2", "other")]
        .map(|(address, name)| Server::files(&world, address, name));
    world.write("listed/big", vec![7; 20 << 20]);
    world.config["SandboxNetworkProfiles"] = json!({ "docs": { "Allow": [listed.url, local.authority()] } });
    world.project()["NetworkProfiles"]["Work"] = "docs".into();
    let (listed, local, other) = (&listed.url, &local.url, &other.url);
    world.gate("offline", &format!("test \"$({CURL} {listed})\" = '403000 '"));
    let service = world.serve();
    let id = service.lands(&format!(
        "do: exec >report; for how in '' --proxytunnel; do {CURL} $how {listed}; {CURL} $how {other}; done\n\
         do: {CURL} {local}; {CURL} --noproxy '*' {listed}; {CURL} --noproxy '' {api}/healthz; curl -s {listed}/big | wc -c",
        api = service.url
    ));
    assert_eq!(world.landed("report"), "200000 403000 200200 000403 200000 000000 403000 20971520");
    assert_eq!(world.read("other.log"), "");

    let refused = service.item(&id)["refusedHosts"].take();
    let other = other.trim_start_matches("http://");
    assert_eq!(refused[0]["allowWith"], format!("add \"{other}\" to SandboxNetworkProfiles.docs.Allow"));
    assert_contains(&refused[2]["allowWith"], "the project's NetworkProfiles.AuditTool");
}

#[test]
fn a_wildcard_does_not_reach_this_machine() {
    let mut world = World::new();
    let server = Server::files(&world, "127.0.0.1", "files");
    let port = server.url.rsplit(':').next().unwrap();
    world.config["SandboxNetworkProfiles"] = json!({ "open": { "Allow": [format!("*:{port}")] } });
    world.project()["NetworkProfiles"]["Work"] = "open".into();
    world.serve().lands(&format!(
        "do: for host in localhost 127.0.0.1; do for how in '' -p; do {CURL} --noproxy '' $how http://$host:{port}; done; done >report; true"
    ));
    assert_eq!((world.landed("report"), world.read("files.log")), ("403000 000403 403000 000403".into(), "".into()));
}

#[test]
fn the_model_api_takes_only_this_turns_token_and_only_under_its_own_path() {
    let mut world = World::new();
    let api = Server::files(&world, "127.0.0.1", "api");
    world.write("api/v1/models", "[]");
    world.write_script(
        "bin/claude",
        &format!(
            "exec 3>&1 >report; call() {{ {CURL} --path-as-is -H \"x-api-key: $1\" $ANTHROPIC_BASE_URL$2 $3; }}
             call $ANTHROPIC_API_KEY /models; call \"$(cat token)\" /models; call $ANTHROPIC_API_KEY /../other
             call $ANTHROPIC_API_KEY /models -XTRACE; echo $ANTHROPIC_API_KEY >token
             echo '{{\"type\":\"result\"}}' >&3"
        ),
    );
    world.env.insert("CODEYBOX_CLAUDE_API_KEY", MODEL_KEY.into());
    world.config["Agents"]["claude"]["BaseUrl"] = format!("{}/v1", api.url).into();
    world.project()["Agent"] = "claude".into();
    let service = world.serve();
    for _ in 0..2 {
        service.lands("Call the API");
        assert_eq!(world.landed("report"), "200000 401000 400000 400000");
    }
    let requests = world.read("api.log");
    assert_eq!((requests.lines().count(), requests.matches(MODEL_KEY).count()), (2, 2), "{requests}");
}
