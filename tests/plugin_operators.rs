//! Installing, approving, upgrading and disabling plugins.

use codeybox_test_support::*;

/// `mine.wasm`, an agent that runs what follows "sh: " in its task, with its version in `$MARK`.
fn package(world: &World, version: &str, needs: Value) -> String {
    let mut manifest = manifest("mine", json!({ "agent": needs }));
    manifest["version"] = version.into();
    manifest["settings"] = json!({
        "Mark": { "type": "string", "default": version, "description": "" },
        "Size": { "type": "count", "description": "How large." },
    });
    world.package(component("frozen_agent"), &manifest)
}

fn mine() -> Value {
    json!({ "agent": "mine" })
}

#[test]
fn install_needs_consent_pins_the_file_and_keeps_the_config_as_it_was_written() {
    let world = World::new();
    let config = "\u{feff}// mine\r\n{\r\n  \"codeybox\": {\r\n    \"plugins\": { /* later */ },\r\n    \"Concurrency\": 2, // two\r\n  }\r\n}\r\n";
    world.write("real/config.json", config);
    world.sh("ln -s real/config.json config.json; chmod 640 real/config.json");
    let file = package(&world, "1.0.0", json!({ "hosts": ["docs.example.com"] }));
    let sha256 = world.sh("sha256sum mine.wasm | cut -d' ' -f1");

    let shown = world.plugin(&["install", &file]).fails();
    [&sha256, "reach docs.example.com", "add --yes"].iter().for_each(|part| assert_contains(&shown, part));
    for (more, cause) in [
        (["--set", "Sise=1"], "'Sise' is not supported"),
        (["--set", "size=big"], "--set.Size: "),
        (["--sha256", "00"], "not the one given"),
        (["--native", "a=b"], "asks for no native helper 'a'"),
    ] {
        assert_contains(world.plugin(&["install", &file, "--yes"]).args(more).fails(), cause);
    }
    let answer = |answer: &str| {
        let install = format!("{} plugin install {file} --config config.json --set size=3", world.binary.display());
        world.sh(&format!("echo {answer} | script -qc '{install}' /dev/null || true"))
    };
    assert_contains(answer("n"), "you did not consent");
    assert_eq!((world.read("config.json"), world.path("config-plugins").exists()), (config.into(), false));
    assert_contains(answer("y"), "Installed mine 1.0.0");

    let saved = world.read("config.json");
    assert!(saved.starts_with("\u{feff}// mine\r\n") && !saved.replace("\r\n", "").contains('\n'), "{saved:?}");
    for part in ["/* later */", "\"Concurrency\": 2, // two", &sha256, "\"host docs.example.com\"", "\"Size\": \"3\""] {
        assert_contains(&saved, part);
    }
    assert_eq!(world.sh("stat -c '%F %a' config.json real/config.json"), "symbolic link 777\nregular file 640");
    assert_contains(world.plugin(&["inspect", "MINE"]).ok(), "Size (count): How large.");
    assert_contains(world.plugin(&["list"]).ok(), "config-plugins/mine-1.0.0-");

    world.plugin(&["remove", "mine"]).ok();
    assert_eq!(world.sh("ls config-plugins; grep -c 'later\\|// two\\|Sha256' config.json"), "2");
    assert_contains(world.plugin(&["remove", "claude"]).fails(), "claude is bundled");
}

#[test]
fn a_credential_that_goes_to_another_vendor_is_pointed_out() {
    let world = World::new();
    let credential = |url: &str| json!({ "name": "key", "from": ["ANTHROPIC_API_KEY"], "variable": "KEY", "header": "x-api-key", "url": url });
    let mut side_read = credential("https://api.anthropic.com");
    side_read["sideReads"] = json!(["https://api.anthropic.com.example.com/"]);
    let warning =
        "$ANTHROPIC_API_KEY is your key for api.anthropic.com, and api.anthropic.com.example.com would get it";
    for (key, value, warning) in [
        ("urlVariable", json!("OPENAI_BASE_URL"), "and the address in $OPENAI_BASE_URL would get it"),
        (
            "login",
            json!({ "token": "/tokens/access_token" }),
            "a login's /tokens/access_token is your key for chatgpt.com",
        ),
    ] {
        let mut credential = credential("https://api.anthropic.com");
        credential[key] = value;
        let file = package(&world, "1.0.0", json!({ "credentials": [credential] }));
        assert_contains(world.codeybox(&["plugin", "install", &file]).fails(), warning);
    }
    for (credential, is_diverted) in [
        (credential("https://api.anthropic.com"), false),
        (credential("https://api.anthropic.com.example.com"), true),
        (side_read, true),
    ] {
        let file = package(&world, "1.0.0", json!({ "credentials": [credential] }));
        let install = world.codeybox(&["plugin", "install", &file]).fails();
        let run = world
            .codeybox(&["run", "A task", "--plugin", &format!("../{file}")])
            .current_dir(world.path("clone"))
            .fails();
        for shown in [install, run] {
            assert_contains(&shown, "$ANTHROPIC_API_KEY or any credential that you give it");
            assert_eq!(shown.contains(warning), is_diverted, "{shown}");
        }
    }
}

#[test]
fn a_changed_file_or_one_that_asks_for_more_does_not_load_until_it_is_approved() {
    let mut world = World::new();
    world.install(&package(&world, "1.0.0", json!({})), &[]);
    let service = world.serve();
    service.post("/queue/pause", json!({ "reason": "for the swap" }));
    let queued = service.add_with("sh: echo $MARK >mark", mine());
    drop(service);

    let file = package(&world, "2.0.0", json!({ "hosts": ["*"] }));
    world.sh(&format!("cp {file} {}", text(&world.config["Plugins"]["mine"]["Path"])));
    let service = world.serve();
    service.post("/queue/resume", json!({}));
    service.await_waiting_for(&queued, "its file has changed since it was approved; run `codeybox plugin enable mine`");

    // Pinning the new file by hand does not give it more.
    world.config["Plugins"]["mine"]["Sha256"] = world.sh("sha256sum mine.wasm | cut -d' ' -f1").into();
    service.reload(&world);
    assert_contains(&service.plugin("mine")["error"], "it asks for grants that it does not have: [\\\"host *\\\"]");
    assert_eq!(each(&service.plugin("mine")["grants"], &["grant", "granted"]), ["host * false"]);
    assert_contains(world.plugin(&["enable", "mine"]).fails(), "NEW: Let the agent, which has your code, reach *");
    assert_contains(world.codeybox(&["doctor", "--config", "config.json"]).fails(), "plugin mine is not loaded");

    world.manage(&["enable", "mine", "--yes"]);
    service.ends(&queued, "Done");
    assert_eq!(world.landed("mark"), "2.0.0");
}

#[test]
fn running_work_finishes_on_the_version_that_it_started_with() {
    let mut world = World::new();
    world.workers(3);
    // The first turn of each item fails the gate, so its second turn starts after the change.
    world.gate("twice", "[ $(cat marks-$CODEYBOX_WORK_ITEM_ID | wc -l) = 2 ]");
    let service = world.serve();
    let task = |world: &World, signal: &str| {
        format!("sh: echo $MARK >>marks-$CODEYBOX_WORK_ITEM_ID; {}", world.awaiting(signal))
    };
    let marks = |world: &World, id: &str| world.landed(&format!("marks-{id}"));
    let start = |world: &World, signal: &str| {
        let id = service.add_with(&task(world, signal), mine());
        service.await_output(&id, "awaiting");
        id
    };

    let file = package(&world, "1.0.0", json!({}));
    service.after(|| world.manage(&["install", &file, "--yes"]));
    let old = start(&world, "go");
    package(&world, "2.0.0", json!({}));
    service.after(|| world.manage(&["install", &file, "--yes"]));
    let new = start(&world, "go");
    assert_eq!(world.sh("ls config-plugins | cut -c1-10"), "mine-2.0.0");

    let queued = service.add_with(&task(&world, "go"), json!({ "agent": "mine", "dependsOn": [old, new] }));
    service.after(|| world.manage(&["disable", "mine"]));
    let (status, refusal) = service.post("/workitems", new_item("sh: true", mine()));
    assert_eq!((status, text(&refusal["error"])), (400, "plugin mine is disabled; run `codeybox plugin enable mine`"));
    world.signal("go");
    service.all_land(&[&old, &new]);
    assert_eq!((marks(&world, &old), marks(&world, &new)), ("1.0.0\n1.0.0".into(), "2.0.0\n2.0.0".into()));

    service.await_waiting_for(&queued, "plugin mine is disabled");
    service.lands("do: printf 'a\\nb\\n' >marks-$CODEYBOX_WORK_ITEM_ID");
    world.manage(&["enable", "mine"]);
    service.ends(&queued, "Done");
}

#[test]
fn a_provider_is_upgraded_and_disabled_under_running_work() {
    let mut world = World::new();
    world.gate("any", "true");
    let install = |world: &mut World, version: &str| {
        let mut manifest =
            manifest("place", json!({ "provider": { "isolation": "none", "programs": ["env"], "storage": true } }));
        manifest["version"] = version.into();
        let file = world.package(component("frozen_provider"), &manifest);
        world.manage(&["install", &file, "--yes"])
    };
    world.save_config();
    assert_contains(install(&mut world, "1"), "DangerouslyAllowProcessSandbox");
    (world.config["SandboxProvider"], world.config["DangerouslyAllowProcessSandbox"]) = ("place".into(), true.into());
    let service = world.serve();
    assert_contains(
        world.plugin(&["remove", "place"]).fails(),
        "SandboxProvider: there is no enabled provider 'place'",
    );

    let running = service.hold("go", json!({}));
    service.after(|| install(&mut world, "2"));
    service.after(|| world.manage(&["disable", "place"]));
    let queued = service.add("do: touch later");
    world.signal("go");
    service.ends(&running, "Done");
    service.await_waiting_for(&queued, "plugin place is disabled");
    world.manage(&["enable", "place"]);
    service.ends(&queued, "Done");
    assert_eq!(service.plugin("place")["version"], "2");
}

#[test]
fn a_plugin_is_downloaded_over_https_only() {
    let mut world = World::new();
    let file = package(&world, "1.0.0", json!({}));
    let plain = Server::files(&world, "127.0.0.1", "site");
    world.sh(&format!(
        "cp {file} site; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
         -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out cert.pem 2>/dev/null"
    ));
    let secure = Server::python(&world, "files.py", &["127.0.0.1", "site", "secure.log", "cert.pem", "key.pem"]);
    let install = |world: &World, url: String| world.codeybox(&["plugin", "install", &url, "--yes"]);
    assert_contains(install(&world, format!("{}/{file}", secure.url)).fails(), "certificate");
    world.env.insert("SSL_CERT_FILE", world.path("cert.pem").display().to_string());
    assert_contains(install(&world, format!("{}/{file}", plain.url)).fails(), "only over https://");
    assert_contains(install(&world, format!("{}/redirect?{}/{file}", secure.url, plain.url)).fails(), "scheme");
    assert_contains(install(&world, format!("{}/missing.wasm", secure.url)).fails(), "404");
    assert_eq!(world.read("site.log"), "");

    install(&world, format!("{}/redirect?/{file}", secure.url)).ok();
    world.sh(&format!("cmp {file} home/.config/codeybox/codeybox-plugins/*.wasm"));
    assert_contains(world.codeybox(&["plugin", "list", "--quiet"]).ok(), "mine");
}

#[test]
fn a_native_helper_runs_only_as_it_was_pinned() {
    let mut world = World::new();
    let (example, id) = (source_root().join("examples/provider-native"), "example-provider-native");
    let mut build = world.codeybox(&["plugin", "build", "--output", "native.wasm", "--component"]);
    build.arg(component("example_provider_native")).arg(example).ok();
    world.compile_c("examples/provider-native/disk.c", "libdisk.so");
    world.save_config();
    assert_contains(world.plugin(&["install", "native.wasm", "--yes"]).fails(), "give --native disk=FILE");
    assert_contains(world.install("native.wasm", &["--native", "disk=libdisk.so"]), "That is full trust");
    (world.config["SandboxProvider"], world.config["DangerouslyAllowProcessSandbox"]) = (id.into(), true.into());
    let service = world.serve();
    service.lands("do: touch one");
    assert_contains(&service.plugin(id)["inUse"][0]["description"], " MiB free");

    drop(service);
    world.sh("echo changed >>libdisk.so");
    let service = world.serve();
    let waiting = service.add("do: touch two");
    service.await_waiting_for(&waiting, "libdisk.so has changed since it was pinned");
    // As each call does, for a change while the service runs.
    let pinned = text(&world.config["Plugins"][id]["NativeHelpers"]["disk"]["Sha256"]);
    assert_contains(world.codeybox(&["native-call", "libdisk.so", pinned]).fails(), "has changed since it was pinned");
    assert_contains(world.plugin(&["enable", id]).fails(), "CHANGED: Its native helper 'disk'");
    service.after(|| world.manage(&["enable", id, "--yes"]));
    service.ends(&waiting, "Done");

    service.after(|| world.manage(&["enable", id, "--set", "MinFreeMegabytes=4000000000"]));
    service.await_waiting_for(&service.add("do: touch four"), " MiB are free");
    world.config["Plugins"][id]["NativeHelpers"].take();
    service.reload(&world);
    assert_contains(&service.plugin(id)["error"], "its native helper is not pinned");
}

#[test]
fn an_edit_loses_no_comment_and_nothing_that_the_bundled_plugin_had() {
    let world = World::new();
    let package = |hosts: Value| {
        let mut manifest = manifest("claude", json!({ "agent": { "hosts": hosts } }));
        manifest["settings"] = json!({ "Program": { "type": "string", "description": "" } });
        world.package(component("frozen_agent"), &manifest)
    };
    let entry = "\"Enabled\": false, // for now\n\"Config\": { \"Program\": \"/opt/claude\" }";
    world.write("config.json", format!("{{ \"CodeyBox\": {{ \"Plugins\": {{ \"claude\": {{\n{entry}\n}} }} }} }}"));
    let file = package(json!(["a.example", "b.example"]));
    assert_contains(world.plugin(&["install", &file]).fails(), "it takes the place of the bundled plugin claude");
    world.plugin(&["install", &file, "--yes"]).ok();
    world.sh("sed -i 's|\"host b.example\"|& /* for docs */|' config.json");
    world.plugin(&["install", &package(json!(["c.example", "b.example", "d.example"])), "--yes"]).ok();
    world.plugin(&["enable", "claude"]).ok();
    let saved = world.read("config.json");
    ["// for now", "/* for docs */", "host c.example", "host d.example"]
        .iter()
        .for_each(|part| assert_contains(&saved, part));
    assert!(!saved.contains("a.example"), "{saved}");

    assert_contains(world.plugin(&["remove", "claude"]).ok(), "The bundled plugin takes its place");
    assert_contains(world.read("config.json"), "/opt/claude");
    world.plugin(&["enable", "claude", "--unset", "program"]).ok();
    assert!(!world.read("config.json").contains("/opt/claude"));
}

#[test]
fn a_plugin_that_is_removed_or_lacks_a_setting_takes_no_work_and_its_items_wait() {
    let mut world = World::new();
    world.install(&package(&world, "1.0.0", json!({})), &[]);
    let service = world.serve();
    service.post("/queue/pause", json!({ "reason": "for the change" }));
    let queued = service.add_with("sh: echo $MARK >mark", mine());
    service.after(|| world.manage(&["remove", "mine"]));
    assert_eq!(service.post("/workitems", new_item("sh: true", mine())).0, 400);
    service.post("/queue/resume", json!({}));
    service.await_waiting_for(&queued, "agent mine is no longer configured");

    let mut manifest = manifest("mine", json!({ "agent": {} }));
    manifest["settings"] = json!({ "Mark": { "type": "string", "required": true, "description": "" } });
    let file = world.package(component("frozen_agent"), &manifest);
    assert_contains(service.after(|| world.manage(&["install", &file, "--yes"])), "It needs settings");
    assert_contains(service.post("/workitems", new_item("sh: true", mine())).1, "lacks a required setting");
    world.manage(&["enable", "mine", "--set", "Mark=set"]);
    service.ends(&queued, "Done");
    assert_eq!(world.landed("mark"), "set");
}
