//! The language presets, with the real formatters, linters and test runners.

use codeybox_test_support::*;

/// `bad` and `good` are shell text. The first must fail each of the three gates, and the second pass them.
fn check(mut world: World, language: &str, bad: &str, good: &str) {
    let tools = target_directory().join("tools");
    world.config["Plugins"]["bubblewrap"]["Config"]["ReadOnlyPaths"] = json!([tools]);
    world.project()["Audit"]["Languages"] = json!([language]);
    let service = world.serve();
    let id = service.lands(&format!("do: {bad}\nfix: {good}"));
    let reports = service.get(&format!("/workitems/{id}/audit-reports"));
    let expected = ["format-check", "lint", "test-pass"].map(|gate| format!("{language}:{gate} false"));
    assert_eq!(each(&reports[0]["findings"], &["auditor", "failsOnBase"]), expected, "{}", service.output(&id));
}

#[test]
fn rust() {
    let mut world = World::new();
    world.add_to_path(&directory_of("rustup"));
    world.env.insert("RUSTUP_HOME", std::process::Command::new("rustup").args(["show", "home"]).ok());
    world.write("clone/Cargo.toml", "[package]\nname = \"app\"\nedition = \"2021\"\n");
    world.commit("mkdir src; echo '//! An app.' >src/lib.rs");
    let bad = "echo 'pub fn one()->u8{return 2;} #[test] fn is_one(){assert_eq!(one(),1)}' >src/lib.rs";
    check(world, "rust", bad, "sed -i 's/return 2;/1/' src/lib.rs; cargo fmt");
}

#[test]
fn node() {
    let mut world = World::new();
    world.add_to_path(&directory_of("npm"));
    world.write("clone/package.json", "{\n  \"scripts\": {\n    \"test\": \"node test.js\"\n  }\n}\n");
    world.write("clone/eslint.config.js", "module.exports = [{ rules: { \"no-var\": \"error\" } }];\n");
    world.commit("rm README; echo node_modules >.gitignore; echo 'process.exit(0);' >test.js");
    world.project()["Setup"] = json!({ "Argv": ["ln", "-s", target_directory().join("tools/node_modules"), "."] });
    check(world, "node", "echo 'var a=1;process.exit(a)' >test.js", "echo 'process.exit(1 - 1);' >test.js");
}

#[test]
fn python() {
    let mut world = World::new();
    world.commit("printf 'def test_nothing():\\n    pass\\n' >test_app.py");
    let install = format!(
        "python3 -m venv --without-pip .venv; cp {0}/bin/ruff .venv/bin; echo {0} >$(echo .venv/lib/*/site-packages)/tools.pth",
        target_directory().join("tools/python").display()
    );
    world.project()["Setup"] = json!({ "Argv": ["sh", "-ec", install] });
    let bad = "printf 'import os\\ndef test_sum(): assert 1+1==3\\n' >test_app.py";
    check(world, "python", bad, "printf 'def test_sum():\\n    assert 1 + 1 == 2\\n' >test_app.py");
}

#[test]
fn go() {
    let mut world = World::new();
    world.add_to_path(&directory_of("go"));
    world.commit("printf 'module example.com/app\\n\\ngo 1.19\\n' >go.mod; echo 'package app' >app.go");
    let bad = r#"echo 'package app; import "testing"; func TestA(t *testing.T){t.Errorf("%d","a")}' >app_test.go"#;
    check(world, "go", bad, "sed -i 's/t.Errorf(.*)/t.Log(1)/' app_test.go; gofmt -w .");
}
