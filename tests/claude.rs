//! The real Claude Code CLI, in bubblewrap, with a scripted model behind the gateway.

use codeybox_test_support::*;

#[test]
fn claude_edits_a_clone_of_this_repository_and_the_key_is_never_in_the_sandbox() {
    let mut world = World::with_empty_upstream();
    let source = source_root().display().to_string();
    world.sh(&format!(
        "git config --global safe.directory '*'; git -C upstream.git fetch -q --update-shallow {source} HEAD:main"
    ));
    let _model = world.use_claude("CODEYBOX_CLAUDE_API_KEY");
    world.gate("edited", "tail -n 1 README.md | grep -q 'Edited by Claude' && test -f wit/agent.wit");
    let service = world.serve();
    // Encoded, because the real key would be masked in the log, and would keep the commit from landing.
    let dump = "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rah '' $HOME /etc/hosts .git; } 2>&1 | base64 >dump";
    let id = service.lands(&format!("Add a line to the README.\nRUN<<{dump}; echo 'Edited by Claude' >>README.md>>"));

    assert!(world.landed("README.md").ends_with("\nEdited by Claude"));
    assert_eq!(world.merges_of(&id), 1);
    let seen = world.sh("git -C upstream.git show main:dump | base64 -d");
    assert_contains(&seen, "ANTHROPIC_API_KEY=codeybox-stand-in-");
    assert!(!seen.contains(MODEL_KEY));
    assert_eq!(world.files_with(MODEL_KEY, "state/state.db* state/logs"), "");
    ["> Bash: ", "== edited passed"].iter().for_each(|part| assert_contains(service.output(&id), part));
    assert_eq!(service.item(&id)["refusedHosts"], json!([]));
}

#[test]
fn a_subscription_token_is_swapped_in_too_and_a_wrong_one_is_named() {
    let mut world = World::new();
    let _model = world.use_claude("CLAUDE_CODE_OAUTH_TOKEN");
    world.serve().lands("/healthz is broken.\nRUN<<touch file>>");

    world.env.insert("CLAUDE_CODE_OAUTH_TOKEN", "another-dummy-token".into());
    let service = world.serve();
    let id = service.add("RUN<<touch other>>");
    assert_contains(service.lacks_credential(&id), "the credential in CLAUDE_CODE_OAUTH_TOKEN was refused");
    service.cancel(&id);
    drop(service);

    world.env.remove("CLAUDE_CODE_OAUTH_TOKEN");
    let service = world.serve();
    assert_contains(service.lacks_credential(&service.add("Anything")), "set CODEYBOX_CLAUDE_API_KEY or");
}

#[test]
fn run_takes_claudes_usual_variables() {
    let mut world = World::new();
    let model = world.use_claude("ANTHROPIC_API_KEY");
    let mut run = world.codeybox(&["run", "Add a file. RUN<<echo hi >file>>", "--check", "test -s file"]);
    let output = run.current_dir(world.path("clone")).env("ANTHROPIC_BASE_URL", &model.url).ok();
    assert_eq!(world.sh(&format!("git -C clone show {}:file", output.rsplit(' ').next().unwrap())), "hi");
}
