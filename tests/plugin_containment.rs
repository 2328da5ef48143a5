//! A plugin that misbehaves fails that one call, by name, while other items go on landing.

use codeybox_test_support::*;

#[test]
fn an_agent_plugin_fails_only_its_own_item_and_the_edits_are_kept() {
    let mut world = World::new();
    world.workers(4);
    let (host, file) = (Server::files(&world, "127.0.0.1", "host"), world.path("config.json"));
    world.install(&world.package(component("misbehaving_agent"), &manifest("bad", json!({ "agent": {} }))), &[]);
    let service = world.serve();
    let add = |task: &str| service.add_with(task, json!({ "agent": "bad" }));
    let cases = [
        ("loop", "it computed for more than 5s"),
        ("panic", "on purpose"),
        ("grow", "it asked for more than 128 MiB of memory"),
        ("reply", "it answered with more than 16 MiB"),
        ("flood", "it printed more than 64 KiB in one call"),
        ("handles", "it holds more than 1000 handles"),
        (&format!("file {}", file.display()), "the file: Os { code: 44, kind: NotFound"),
        (&format!("host {}", host.authority()), "the host: Os { code: 2, kind: PermissionDenied"),
    ];
    let cases = cases.map(|(task, cause)| (add(task), cause));
    service.ends(&add("behave"), "Done");
    assert_eq!(world.landed("reply.txt"), "variables=0");
    for (id, cause) in cases {
        let error = service.fails(&id, "infrastructure");
        assert!(error.starts_with("plugin bad failed: ") && error.contains(cause), "{error}");
        assert!(service.diff(&id).contains("b/reply.txt") || service.diff(&id).contains("b/edit.txt"));
    }
    assert_contains(
        service.fails(&add("home"), "infrastructure"),
        "may not write \"../escaped\", which is outside HOME",
    );
    world.write_script("private/bin/tool", "cat ${0%bin/tool}lib/notes");
    let unnamed = add(&world.path("private/bin/tool").display().to_string());
    assert_contains(service.fails(&unnamed, "agent_unavailable"), "was not found in the sandbox");
    service.lands("do: touch afterwards");
    assert_eq!(world.read("host.log"), "");
    assert!(service.log().len() < 100_000, "the flood reached the service's log");
}

/// A service with one sandbox member for each trick, which an item chooses by the capability `trick-N`.
fn serve_tricks(world: &mut World, tricks: &[&str], install: &[&str], entry: Value) -> Service {
    let needs = json!({ "isolation": "namespaces", "programs": ["env"], "storage": true, "unprivileged": true, "native": ["lib"],
        "api": { "url": "https://api.example.com", "from": ["BAD_TOKEN"] } });
    let mut manifest = manifest("bad", json!({ "provider": needs }));
    manifest["settings"] = json!({ "Trick": { "type": "string", "default": "", "description": "" } });
    world.compile_c("tests/plugins/misbehaving.c", "libbad.so");
    world.install(&world.package(component("misbehaving_provider"), &manifest), install);
    world.config["Plugins"]["bad"].as_object_mut().unwrap().extend(entry.as_object().unwrap().clone());
    let mut members =
        vec![json!({ "MemberId": "good", "ProviderKind": "bubblewrap", "Capacity": 8, "Capabilities": ["good"] })];
    for (at, trick) in tricks.iter().enumerate() {
        let name = format!("trick-{at}");
        world.config["Plugins"]["bad"]["Hosts"][&name] = json!({ "Trick": trick });
        members.push(
            json!({ "MemberId": name, "ProviderKind": "bad", "HostId": name, "Capacity": 6, "Capabilities": [name] }),
        );
    }
    world.config["SandboxClasses"] = json!([{ "Id": "all", "Members": members }]);
    world.env.insert("BAD_TOKEN", "dummy-provider-token".into());
    world.workers(3);
    world.serve()
}

fn add_on(service: &Service, capability: &str) -> String {
    service.add_with("do: touch file-$CODEYBOX_WORK_ITEM_ID", json!({ "requiredCapabilities": [capability] }))
}

#[test]
fn a_provider_gets_nothing_that_it_was_not_granted_and_a_denial_names_the_grant() {
    let mut world = World::new();
    let (api, other) = (Server::files(&world, "127.0.0.1", "api"), Server::files(&world, "127.0.0.2", "other"));
    let grant_for_other = format!("the grant \"api {}/\"", other.url);
    let cases = [
        ("program git", "plugin bad may not run git: that needs the grant \"program git\""),
        ("helper", "that needs the grant \"program /"),
        (&format!("api {}/secret", other.url), &grant_for_other),
        (&format!("api @{}/", other.authority()), "may not call"),
        (&format!("api /redirect?{}/secret", other.url), &grant_for_other),
        ("file ../../api-key", "the grant \"storage\" is for its own directory"),
        ("file /etc/passwd", "the grant \"storage\" is for its own directory"),
        ("library other", "that needs the grant \"native other\""),
        ("direct", "may not run commands outside any sandbox: that needs the grant \"isolation none\""),
        ("native crash", "the native helper 'lib' of plugin bad crashed (signal: 6"),
        ("native large", "answered with more than 4 MiB"),
        ("native error", "failed: no luck (code 3)"),
    ];
    let tricks = [&cases.map(|(trick, _)| trick)[..], &["loop", "native hang"]].concat();
    let service = serve_tricks(&mut world, &tricks, &["--native", "lib=libbad.so"], json!({ "BaseUrl": api.url }));
    let ids = Vec::from_iter((0..tricks.len()).map(|at| add_on(&service, &format!("trick-{at}"))));
    service.ends(&add_on(&service, "good"), "Done");
    for ((_, cause), id) in cases.iter().zip(&ids) {
        assert_contains(service.fails(id, "configuration"), cause);
    }
    assert_contains(
        service.fails(&ids[cases.len()], "infrastructure"),
        "plugin bad failed: it computed for more than 5s",
    );
    let hung = || service.item(&ids[cases.len() + 1]).to_string().contains("did not answer within 2 s").then_some(());
    eventually("the helper to be given up", hung);
    eventually("the helper to end", || (!world.processes().join("\n").contains("native-call")).then_some(()));
    service.ends(&add_on(&service, "good"), "Done");
    assert_contains(world.read("api.log"), "/redirect");
    assert_eq!(world.read("other.log"), "");
}

#[test]
#[ignore = "needs root"]
fn a_provider_that_gave_up_root_cannot_borrow_it_to_reach_a_file() {
    let mut world = World::new();
    world.write("private/notes", "for root only");
    world.sh("chmod 700 private");
    let trick = format!("read {}", world.path("private/notes").display());
    let service = serve_tricks(&mut world, &[&trick], &["--native", "lib=libbad.so"], json!({}));
    assert_contains(service.fails(&add_on(&service, "trick-0"), "configuration"), "Permission denied");
}

#[test]
fn a_file_that_is_no_plugin_is_refused_by_name_and_the_service_goes_on() {
    let mut world = World::new();
    let file = world.package(component("frozen_agent"), &manifest("mine", json!({ "agent": {} })));
    world.install(&file, &[]);
    let (whole, installed) =
        (std::fs::read(world.path(&file)).unwrap(), text(&world.config["Plugins"]["mine"]["Path"]).to_owned());
    let bare = std::fs::read(component("frozen_agent")).unwrap();
    for (bytes, cause) in [
        (&b"\0asm\x01\0\0\0"[..], "it is a core module, not a WebAssembly component"),
        (&whole[..whole.len() / 2], "it is damaged or cut short"),
        (&whole[..whole.len() - 1], "it is damaged or cut short"),
        (&bare, "it has no manifest"),
        (b"<html>", "it is not a WebAssembly component"),
    ] {
        world.write(&installed, bytes);
        assert_contains(world.plugin(&["install", &installed, "--yes"]).fails(), cause);
        assert_contains(world.codeybox(&["config", "check", "--config", "config.json"]).fails(), cause);
        let service = world.serve();
        let (status, refusal) = service.post("/workitems", new_item("sh: touch a", json!({ "agent": "mine" })));
        assert_eq!((status, text(&service.plugin("mine")["state"])), (400, "refused"));
        [refusal.to_string(), service.log()].iter().for_each(|said| assert_contains(said, cause));
        service.lands("do: touch file-$CODEYBOX_WORK_ITEM_ID");
    }
}

#[test]
fn a_manifest_cannot_pass_a_provider_off_as_an_agent() {
    let world = World::new();
    world.write("plugin.json", manifest("two-faced", json!({ "agent": {} })).to_string());
    let error = world.codeybox(&["plugin", "build", "--component"]).arg(component("frozen_provider")).fails();
    assert_contains(error, "its manifest's kind is agent, but it does not export codeybox:plugin/agent@1.0.0");
}

#[test]
fn compiled_plugins_are_cached_and_a_damaged_cache_is_rebuilt() {
    let mut world = World::new();
    world.env.remove("XDG_CACHE_HOME");
    let cache = |world: &World| world.sh("cd home/.cache/codeybox/compiled; stat -c '%n %i %s' *");
    world.serve().lands("do: touch one");
    let first = cache(&world);
    world.serve().lands("do: touch two");
    assert_eq!((first.lines().count(), cache(&world)), (2, first));
    world.sh("truncate -s 1000 home/.cache/codeybox/compiled/*");
    world.serve().lands("do: touch three");
    assert!(!cache(&world).contains(" 1000\n"));
}
