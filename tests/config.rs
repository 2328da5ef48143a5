//! Config files as people save them, and as they get them wrong.

use codeybox_test_support::*;

#[test]
fn a_file_from_windows_and_variables_on_top_of_it_are_read() {
    let mut world = World::new();
    world.write(
        "config.json",
        "\u{feff}{\r\n  // mine\r\n  \"codeybox\": {\"URLS\": \"http://127.0.0.1:0\", \"projects\": [\r\n\
         {\"id\": \"App\", \"repositoryurl\": \"upstream.git\", \"agent\": \"Mine\"},],\r\n\
         \"agents\": {\"mine\": {\"plugin\": \"Command\", \"config\": {\"argv\": [\"touch\", \"a\"]}}}}}\r\n",
    );
    world.env.insert("CODEYBOX__AGENTS__MINE__CONFIG__ARGV__1", "from-variable".into());
    let service = Service::start(&world, world.codeybox(&["serve", "--config", "config.json"]));
    assert_contains(service.diff(&service.lands("Anything")), "b/from-variable");
    assert!(world.path("home/.local/state/codeybox/state.db").exists());
}

#[test]
fn a_mistake_stops_start_up_with_its_cause_and_its_fix() {
    let world = World::new();
    let project =
        |extra: &str| format!(r#"{{"CodeyBox": {{"Projects": [{{"Id": "a", "RepositoryUrl": "/a", {extra}}}]}}}}"#);
    let utf16: Vec<u8> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, expected) in [
        (utf16, "save it as UTF-8"),
        ("".into(), "the file is empty"),
        ("{\"CodeyBox\": {\n\"Urls\": }}".into(), "line 2"),
        (r#"{"Projects": []}"#.into(), "settings go inside { \"CodeyBox\""),
        (r#"{"CodeyBox": {"DangerouslyDisableAuth": true}}"#.into(), "'DangerouslyDisableAuth' is not supported"),
        (r#"{"CodeyBox": {"SandboxProvider": "docker"}}"#.into(), "use one of bubblewrap, incus, multipass, process"),
        (r#"{"CodeyBox": {"Agents": {"x": {"Plugin": "command"}}}}"#.into(), "Agents.x.Config.Argv is missing"),
        (project(r#""Agent": "cluade""#).into(), "there is no agent 'cluade'; use one of claude"),
        (
            project(r#""Upstream": {"Kind": "git-generic", "GenericUrl": "ftp://u:hunter2@a/b"}"#).into(),
            "GenericUrl: the scheme 'ftp'",
        ),
        (
            project(r#""Upstream": {"Kind": "git-generic", "GenericUrl": "https://a/b", "TokenEnvVar": "hunter2"}"#)
                .into(),
            "is not set",
        ),
    ] {
        world.write("bad.json", content);
        let error = world.codeybox(&["serve", "--config", "bad.json"]).fails();
        assert!(
            error.starts_with("error: bad.json: ") && error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
    assert_contains(world.codeybox(&["serve", "--config", "none.json"]).fails(), "none.json: cannot read the file");
    assert_contains(world.serve_command().env("CODEYBOX_API_KEY", "short").fails(), "at least 32");
}

#[test]
fn without_a_key_one_is_generated_privately_and_the_local_client_finds_it() {
    let mut world = World::new();
    world.env.remove("CODEYBOX_API_KEY");
    world.sh("mkdir -m 755 state");
    let service = world.serve();
    assert_eq!(service.request(reqwest::Method::GET, "/workitems").answer().0, 401);
    service.cli(&world, &["queue", "add", "do: touch file", "--watch"]).ok();
    assert_eq!(world.sh("cd state; stat -c %a api-key state.db* repos logs sandboxes | sort -u | xargs"), "600 700");
    assert!(!service.log().contains(world.read("state/api-key").trim()));
}
