//! The promise of interface 1.0.0: what was built for it keeps running.

use std::{fmt::Write, fs};

use codeybox_test_support::*;
use wit_parser::{Docs, Resolve, Type, TypeDefKind, WorldItem};

const WORLDS: [&str; 2] = ["agent-plugin", "provider-plugin"];

/// Both files of a directory, as one package.
fn wit(directory: &str) -> String {
    let read = |name: &str| fs::read_to_string(source_root().join(directory).join(name)).unwrap();
    read("agent.wit") + read("provider.wit").split_once('\n').unwrap().1
}

/// Whether every plugin built for `released` fits `current`.
fn is_compatible(released: &str, current: &str) -> bool {
    WORLDS.iter().all(|world| {
        let mut resolve = Resolve::default();
        // The check ignores versions, and two packages must differ in theirs.
        let old = resolve.push_str("released.wit", &released.replacen(";", "-released;", 1)).unwrap();
        let new = resolve.push_str("current.wit", current).unwrap();
        let [old, new] = [old, new].map(|package| resolve.select_world(&[package], Some(world)).unwrap());
        wit_component::semver_check(resolve, old, new).is_ok()
    })
}

#[test]
fn the_interface_is_compatible_with_each_release() {
    let (current, released) = (wit("wit"), wit("wit/released/1.0.0"));
    for release in fs::read_dir(source_root().join("wit/released")).unwrap() {
        let directory = format!("wit/released/{}", release.unwrap().file_name().display());
        assert!(is_compatible(&wit(&directory), &current), "wit/ breaks plugins that were built for {directory}");
    }
    for (from, to, compatible) in [
        ("    workspace: string,", "    workspace: string,\n    more: u8,", false),
        ("    finished,", "    finished,\n    more,", false),
        ("exit-code: option<u8>) -> outcome", "exit-code: option<u32>) -> outcome", false),
        ("  helper: func() -> string;", "", false),
        ("  import native;", "", false),
        ("  destroy: func(", "  more: func();\n  destroy: func(", false),
        ("  helper: func() -> string;", "  helper: func() -> string;\n  more: func();", true),
        ("  import native;", "  import native;\n  import more: interface { more: func(); }", true),
    ] {
        assert_contains(&released, from);
        assert_eq!(is_compatible(&released, &released.replace(from, to)), compatible, "{from} -> {to}");
    }
}

/// Or a plugin that uses what is new would be told that its version fits, and then fail to link.
#[test]
fn the_interface_changes_only_with_its_version_and_a_release_never_does() {
    let code = |wit: &str| String::from_iter(wit.lines().map(str::trim).filter(|line| !line.starts_with("//")));
    let current = wit("wit");
    let version = current.split_once('@').and_then(|(_, rest)| rest.split_once(';')).unwrap().0;
    assert_eq!(code(&current), code(&wit(&format!("wit/released/{version}"))), "give the change a new minor version");
    let world = World::new();
    assert_contains(world.codeybox(&["plugin", "inspect", "command"]).ok(), &format!("interface {version})"));
    let digest = world.sh(&format!("cat {}/wit/released/1.0.0/*.wit | sha256sum", source_root().display()));
    assert_contains(digest, "0cc486384cb2fda10db2b56ef61a8148677906eb944694b4ebacbb437944e022");
}

#[test]
fn plugins_built_for_1_0_0_land_a_task() {
    let mut world = World::new();
    let needs = json!({ "provider": { "isolation": "none", "programs": ["env"], "storage": true } });
    world.install(&world.package(component("frozen_provider"), &manifest("old-provider", needs)), &[]);
    world.install(&world.package(component("frozen_agent"), &manifest("old-agent", json!({ "agent": {} }))), &[]);
    (world.config["SandboxProvider"], world.config["DangerouslyAllowProcessSandbox"]) =
        ("old-provider".into(), true.into());
    world.project()["Agent"] = "old-agent".into();
    let service = world.serve();
    service.lands("sh: pwd >where");
    assert_contains(world.landed("where"), "/sandboxes/old-provider/");
    assert_eq!(service.plugin("old-provider")["inUse"][0]["description"], "frozen {} [true, true]");
}

#[test]
fn a_plugin_for_an_unknown_version_is_told_both() {
    let world = World::new();
    let file = world.package(component("frozen_agent"), &manifest("other", json!({ "agent": {} })));
    let bytes = fs::read(world.path(&file)).unwrap();
    for (version, fix) in [("2.0.0", "upgrade CodeyBox"), ("1.7.0", "upgrade CodeyBox"), ("0.1.0", "get a newer build")]
    {
        let (mut changed, name) = (bytes.clone(), b"codeybox:plugin/agent@");
        for at in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(name)) {
            changed[at + name.len()..][..5].copy_from_slice(version.as_bytes());
        }
        world.write(&file, changed);
        let error = world.codeybox(&["plugin", "inspect", &file]).fails();
        assert_contains(
            error,
            &format!("built for version {version} of the plugin interface, and this CodeyBox has 1.0.0; {fix}"),
        );
    }
}

#[test]
fn the_reference_is_generated_from_the_wit() {
    let mut resolve = Resolve::default();
    let package = resolve.push_str("plugin.wit", &wit("wit")).unwrap();
    let mut page = format!(
        "# The plugin interface\n\n`{}`. This page is generated from the comments in [`wit/`](../../wit) by `make docs`.\n",
        resolve.packages[package].name
    );
    for world in resolve.packages[package].worlds.values().map(|id| &resolve.worlds[*id]) {
        write!(page, "\n## World `{}`\n\n{}\n", world.name, paragraphs(&world.docs)).unwrap();
        for (verb, items) in [("Exports", &world.exports), ("Imports", &world.imports)] {
            for item in items.values() {
                let WorldItem::Interface { id, .. } = item else { panic!("only interfaces are described") };
                let interface = &resolve.interfaces[*id];
                let name = interface.name.as_deref().unwrap();
                write!(page, "\n### {verb} `{name}`\n\n{}\n", paragraphs(&interface.docs)).unwrap();
                let functions = interface.functions.values().map(|function| {
                    let parameters =
                        function.params.iter().map(|it| format!("{}: {}", it.name, spell(&resolve, it.ty)));
                    let result = function.result.map(|ty| format!(" -> {}", spell(&resolve, ty))).unwrap_or_default();
                    (format!("{}({}){result}", function.name, Vec::from_iter(parameters).join(", ")), &function.docs)
                });
                page += &table("Function", functions.collect());
                interface.types.iter().for_each(|(name, id)| page += &describe_type(&resolve, name, *id));
            }
        }
    }
    assert_generated("docs/reference/plugin-interface.md", &page);
}

fn describe_type(resolve: &Resolve, name: &str, id: wit_parser::TypeId) -> String {
    let payload = |ty: Option<Type>| ty.map(|ty| format!("({})", spell(resolve, ty))).unwrap_or_default();
    let (what, rows) = match &resolve.types[id].kind {
        TypeDefKind::Record(it) => (
            "Field",
            it.fields.iter().map(|it| (format!("{}: {}", it.name, spell(resolve, it.ty)), &it.docs)).collect(),
        ),
        TypeDefKind::Variant(it) => {
            ("Case", it.cases.iter().map(|it| (it.name.clone() + &payload(it.ty), &it.docs)).collect())
        }
        TypeDefKind::Enum(it) => ("Case", it.cases.iter().map(|it| (it.name.clone(), &it.docs)).collect()),
        _ => return String::new(),
    };
    let docs = resolve.types[id].docs.contents.as_ref().map(|docs| format!("\n{docs}\n")).unwrap_or_default();
    format!("\n#### {} `{name}`\n{docs}{}", resolve.types[id].kind.as_str(), table(what, rows))
}

fn paragraphs(docs: &Docs) -> &str {
    docs.contents.as_deref().expect("every world and interface has a comment")
}

fn table(what: &str, rows: Vec<(String, &Docs)>) -> String {
    let meaning = |docs: &Docs| docs.contents.as_deref().unwrap_or_default().replace('\n', " ");
    match rows.is_empty() {
        true => String::new(),
        false if rows.iter().all(|(_, docs)| docs.is_empty()) => {
            format!("\n{what}s: {}.\n", Vec::from_iter(rows.iter().map(|(code, _)| format!("`{code}`"))).join(", "))
        }
        false => {
            let rows = rows.iter().map(|(code, docs)| format!("| `{code}` | {} |\n", meaning(docs)));
            format!("\n| {what} | Meaning |\n|---|---|\n{}", String::from_iter(rows))
        }
    }
}

fn spell(resolve: &Resolve, ty: Type) -> String {
    let Type::Id(id) = ty else { return format!("{ty:?}").to_lowercase() };
    let list = |types: &[Option<Type>]| {
        Vec::from_iter(types.iter().map(|ty| ty.map_or("_".into(), |ty| spell(resolve, ty)))).join(", ")
    };
    let (name, kind) = (&resolve.types[id].name, &resolve.types[id].kind);
    let inner = match kind {
        TypeDefKind::Option(ty) | TypeDefKind::List(ty) => list(&[Some(*ty)]),
        TypeDefKind::Result(result) => list(&[result.ok, result.err]),
        TypeDefKind::Tuple(tuple) => list(&Vec::from_iter(tuple.types.iter().copied().map(Some))),
        _ => return name.clone().unwrap(),
    };
    format!("{}<{inner}>", kind.as_str())
}
