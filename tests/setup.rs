//! `Setup`, with real npm and Cargo and registries that the test serves.

use codeybox_test_support::*;

fn count_setups(service: &Service, id: &str) -> [usize; 2] {
    ["== Setup: installing", "== Setup: again"].map(|heading| service.output(id).matches(heading).count())
}

#[test]
fn a_node_project_gets_its_dependencies_and_a_task_can_add_one() {
    let mut world = World::new();
    world.add_to_path(&directory_of("npm"));
    let registry = Server::files(&world, "127.0.0.2", "registry");
    for name in ["one", "two"] {
        world.write("package/package.json", json!({ "name": name, "version": "1.0.0" }).to_string());
        world.write("package/index.js", format!("module.exports = '{name}';"));
        world.sh(&format!("tar czf registry/{name}.tgz package"));
        let version =
            json!({ "name": name, "version": "1.0.0", "dist": { "tarball": format!("{}/{name}.tgz", registry.url) } });
        let listing = json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
        world.write(&format!("registry/{name}"), listing.to_string());
    }
    world.write("clone/.npmrc", format!("registry={}\naudit=false\nfund=false\nupdate-notifier=false\n", registry.url));
    world.write("clone/package.json", json!({ "name": "app", "scripts": { "test": "node test.js" } }).to_string());
    // No .gitignore: what Setup installs must stay out of commits all the same.
    world.commit("echo 'console.log(require(\"one\"))' >test.js; npm install one; rm -r node_modules");
    world.project()["Setup"] = json!({ "Argv": ["npm", "ci"], "KeyFiles": ["package-lock.json"] });
    world.project()["Audit"]["Custom"] = json!([{ "Kind": "shell", "Name": "tests", "Argv": ["npm", "test"] }]);
    world.config["SandboxNetworkProfiles"] = json!({ "npm": { "Allow": [registry.url] } });
    world.project()["NetworkProfiles"] = json!({ "Setup": "npm", "Work": "npm" });
    let service = world.serve();
    assert_eq!(count_setups(&service, &service.lands("do: node test.js >first")), [1, 0]);
    drop(service);

    let service = world.serve();
    let adds = service.lands("do: npm install two; echo 'console.log(require(\"two\"))' >>test.js");
    assert_eq!(count_setups(&service, &adds), [0, 1]);
    assert_contains(service.output(&adds), "one\ntwo\n");
    assert_eq!(count_setups(&service, &service.lands("do: node test.js >last")), [1, 0]);
    assert_eq!((world.landed("first"), world.landed("last")), ("one".into(), "one\ntwo".into()));
    assert!(!world.landed_files().iter().any(|file| file.starts_with("node_modules")));
}

#[test]
fn a_cargo_project_builds_offline_with_rustups_toolchain_and_a_task_can_add_a_crate() {
    let mut world = World::new();
    world.add_to_path(&directory_of("rustup"));
    world.env.insert("RUSTUP_HOME", std::process::Command::new("rustup").args(["show", "home"]).ok());
    let registry = Server::files(&world, "127.0.0.1", "registry");
    world.write("registry/config.json", json!({ "dl": format!("{}/{{crate}}.crate", registry.url) }).to_string());
    for name in ["a", "b"] {
        world.write(&format!("{name}-1.0.0/Cargo.toml"), format!("[package]\nname = '{name}'\nversion = '1.0.0'"));
        world.write(&format!("{name}-1.0.0/src/lib.rs"), "pub const ONE: u8 = 1;");
        let sum = world
            .sh(&format!("tar czf registry/{name}.crate {name}-1.0.0; sha256sum <registry/{name}.crate | cut -c-64"));
        let entry = json!({ "name": name, "vers": "1.0.0", "deps": [], "cksum": sum, "features": {} });
        world.write(&format!("registry/1/{name}"), entry.to_string());
    }
    world.write(
        "clone/.cargo/config.toml",
        format!("[source.crates-io]\nreplace-with = 'test'\n[source.test]\nregistry = 'sparse+{}/'", registry.url),
    );
    world.write(
        "clone/Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[lib]\ndoctest = false\n[dependencies]\na = '1'\n",
    );
    world.write("clone/src/lib.rs", "#[test] fn uses_a() { assert_eq!(a::ONE, 1) }\n");
    world.commit("echo /target >.gitignore");
    world.project()["Setup"] = json!({ "Argv": ["cargo", "fetch"], "KeyFiles": ["Cargo.toml"] });
    world.gate("tests", "cargo test --offline");
    world.config["SandboxNetworkProfiles"] = json!({ "crates": { "Allow": [registry.url] } });
    world.project()["NetworkProfiles"]["Setup"] = "crates".into();
    let service = world.serve();
    let id = service
        .lands("do: echo \"b = '1'\" >>Cargo.toml; echo '#[test] fn uses_b() { assert_eq!(b::ONE, 1) }' >>src/lib.rs");
    assert_contains(service.output(&id), "2 passed");
    assert_eq!(count_setups(&service, &id), [1, 1]);
}

#[test]
fn setup_has_no_credential_and_on_an_agents_changes_reaches_only_the_hosts_that_it_used_before() {
    let mut world = World::new();
    let [used, unused] = ["used", "unused"].map(|name| Server::files(&world, "127.0.0.2", name));
    world.commit(&format!("echo 'test -z \"$ANTHROPIC_API_KEY\" && curl -sf {}' >install.sh", used.url));
    world.env.insert("ANTHROPIC_API_KEY", MODEL_KEY.into());
    world.project()["Setup"] = json!({ "Argv": ["sh", "-e", "install.sh"], "KeyFiles": ["install.sh"] });
    world.gate("any", "true");
    world.config["SandboxNetworkProfiles"] = json!({ "both": { "Allow": [used.url, unused.url] } });
    world.project()["NetworkProfiles"]["Setup"] = "both".into();
    let service = world.serve();
    let id = service.lands(&format!(
        "do: echo 'curl -sf {}' >>install.sh\nfix: sed -i 2d install.sh; cp $PROMPT prompt",
        unused.url
    ));
    assert_contains(world.landed("prompt"), "## Setup (Error): exited with 22");
    assert_contains(&service.item(&id)["refusedHosts"][0]["allowWith"], "NetworkProfiles.SetupRerun");
    assert_eq!(world.read("unused.log"), "");
}

#[test]
fn setup_that_fails_on_the_base_is_reported_before_the_agent_runs() {
    let mut world = World::new();
    world.project()["Setup"] = json!({ "Argv": ["sh", "-c", "echo no such package; exit 9"] });
    let service = world.serve();
    let id = service.add("do: echo paid");
    assert_contains(service.fails(&id, "build"), "Setup exited with 9 on main");
    assert!(!service.output(&id).contains("paid"));
}
