//! A plugin from a file, and what happens when it misbehaves.

use std::process::Command;

use codeybox_test_support::*;

fn build_misbehaving() -> std::path::PathBuf {
    let directory = target_directory().join("embedded");
    let arguments =
        "build --locked --profile bundled --target wasm32-wasip2 --package codeybox-test-misbehaving --target-dir";
    Command::new(env!("CARGO")).current_dir(source_root()).args(arguments.split(' ')).arg(&directory).ok();
    directory.join("wasm32-wasip2/bundled/codeybox_test_misbehaving.wasm")
}

#[test]
fn a_plugin_that_traps_fails_only_its_own_item_and_the_edits_are_kept() {
    let mut world = World::new();
    world.workers(4);
    world.config["Plugins"]["misbehaving"] = json!({ "Path": build_misbehaving() });
    let service = world.serve();
    let add = |task| service.add_with(task, json!({ "agent": "misbehaving" }));
    let cases = [("loop", "computed for more than 5s"), ("panic", "on purpose"), ("grow", "growing memory")];
    let cases = cases.map(|(task, cause)| (add(task), cause));
    service.ends(&add("behave"), "Done");
    assert_eq!(world.landed("reply.txt"), "files=false variables=0");
    for (id, cause) in cases {
        let error = service.fails(&id, "infrastructure");
        assert!(error.starts_with("plugin misbehaving failed") && error.contains(cause), "{error}");
        assert!(service.diff(&id).contains("b/reply.txt") || service.diff(&id).contains("b/edit.txt"));
    }
}

#[test]
fn a_file_that_is_no_plugin_stops_start_up_by_name() {
    let mut world = World::new();
    let plugin = std::fs::read(build_misbehaving()).unwrap();
    for (name, bytes, cause) in [
        ("misbehaving", &b"\0asm\x01\0\0\0"[..], "not a WebAssembly component"),
        ("misbehaving", &plugin[..plugin.len() / 2], "damaged or cut short"),
        ("other", &plugin, "that file is the plugin 'misbehaving'"),
    ] {
        world.write("plugin.wasm", bytes);
        world.config["Plugins"] = json!({ name: { "Path": "plugin.wasm" } });
        assert_contains(world.serve_command().fails(), cause);
    }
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
