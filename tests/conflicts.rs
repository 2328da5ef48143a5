//! Conflicts go to the agent, the host checks the scope fence, and the resolution is audited.

use codeybox_test_support::*;

const UNRESOLVED: &str = "MergeConflictResolutionFailed";

fn numbered() -> World {
    let world = World::new();
    world.commit("seq 30 >list");
    world
}

/// Queues `task`, and has someone else commit `theirs` while the agent works.
fn race(world: &World, service: &Service, theirs: &str, task: &str) -> String {
    let id = service.add(&format!("do: await $CODEYBOX_WORK_ITEM_ID\n{task}"));
    service.await_output(&id, "awaiting");
    world.commit(theirs);
    world.signal(&id);
    id
}

#[test]
fn a_resolution_is_audited_and_lands_and_no_commit_holds_the_markers() {
    let mut world = numbered();
    world.gate("one-at-most", "test $(grep -c '[a-z]' list) -lt 2");
    let service = world.serve();
    let task = "do: sed -i s/^15$/mine/ list\nresolve: cat $PROMPT; keep_both list; sed -i s/^10$/10.0/ list\nfix: sed -i /^mine/d list";
    let id = race(&world, &service, "sed -i s/^15$/theirs/ list", task);
    assert_contains(
        service.states(&id).join(" "),
        "AuditPassed Merging ReworkingForConflict WorkComplete Auditing Reworking WorkComplete Auditing AuditPassed Merging Merged",
    );
    assert_contains(world.landed("list"), "\n10.0\n11\n12\n13\n14\ntheirs\n16\n");
    assert_contains(service.output(&id), "CONFLICT (content): Merge conflict in list\n");
    assert!(!world.upstream("log -p -m main").contains("<<<<<<<"));
    assert_eq!(
        world.upstream("log --first-parent --format=%s main^2 -3"),
        "codeybox: A task\ncodeybox update: A task\ncodeybox: A task"
    );
}

#[test]
fn a_resolution_that_edits_outside_the_conflict_is_rejected() {
    let world = numbered();
    let service = world.serve();
    for (round, (resolution, breach)) in [
        ("keep_both list; sed -i s/^9$/nine/ list", "changes list outside the conflicts, within lines 1 to 9"),
        ("keep_both list; echo 31 >>list", "changes list outside the conflicts"),
        ("keep_both list; echo more >>README", "changes README, which has no conflict"),
        ("keep_both list; touch extra", "changes extra, which has no conflict"),
        ("keep_both list; chmod +x list", "deletes list, or changes its mode"),
        ("rm list", "deletes list"),
        ("sed -i '/^[<>]/d' list", "leaves conflict markers in list"),
        ("true", "leaves conflict markers in list"),
        (
            "keep_both list; echo '**SEMANTIC_INCOMPATIBLE: one or the other**'",
            "SEMANTIC_INCOMPATIBLE: one or the other",
        ),
        ("keep_both list; exit 3", "did not resolve the conflict: sh exited with 3"),
    ]
    .into_iter()
    .enumerate()
    {
        let task = format!("do: sed -i 15s/.*/mine/ list\nresolve: {resolution}");
        let id = race(&world, &service, &format!("sed -i 15s/.*/theirs{round}/ list"), &task);
        assert_contains(&service.ends(&id, UNRESOLVED)["lastError"], breach);
        assert_eq!(world.upstream("log -1 --format=%s main"), "change");
    }
}

#[test]
fn the_agent_is_told_why_and_starts_afresh_and_what_was_rejected_is_kept() {
    let world = numbered();
    let service = world.serve();
    let task = "do: echo mine >>list\nresolve: keep_both list; grep -q '^Your last.*because it changes extra' $PROMPT || touch extra";
    let id = race(&world, &service, "echo theirs >>list", task);
    service.ends(&id, "Done");
    assert_eq!(world.landed_files(), ["README", "list"]);
    assert_contains(&service.await_event(&id, "merge.resolution_rejected")["details"]["reason"], "extra");
    assert_contains(world.sh("git -C state/repos/app.git log --glob=refs/codeybox/kept --name-only"), "\nextra\n");
}

#[test]
fn a_retry_tries_the_conflict_again_or_starts_on_the_new_base() {
    let world = World::new();
    let service = world.serve();
    let task = "do: echo mine >>README\nresolve: [ ! -e $SIGNALS/able ] || keep_both README";
    let id = race(&world, &service, "echo theirs >>README", task);
    service.ends(&id, UNRESOLVED);
    service.retry(&id, Some(" Work "));
    service.ends(&id, "Done");
    assert_eq!(world.landed("README"), "hello\ntheirs\nmine");
    assert_eq!(world.sh("git -C state/repos/app.git show $(git -C state/repos/app.git for-each-ref --format='%(refname)' refs/codeybox/kept):README"), "hello\nmine");

    let id = race(&world, &service, "echo again >>README", task);
    service.ends(&id, UNRESOLVED);
    world.signal("able");
    assert_eq!(service.retry(&id, Some("conflict_rework"))["state"], "ReworkingForConflict");
    service.ends(&id, "Done");
    assert_eq!(world.landed("README"), "hello\ntheirs\nmine\nagain\nmine");
}

#[test]
fn a_conflict_without_markers_needs_a_decision_and_markers_that_a_file_had_are_no_conflict() {
    let world = World::new();
    world.commit("printf '\\0old' >image; seq 9 >doomed; printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n' >'how to.md'");
    let service = world.serve();
    let task = "do: printf '\\0mine' >image; echo 10 >>doomed; echo mine >>'how to.md'\n\
        resolve: git show HEAD^1:'how to.md' >'how to.md'; git show HEAD^1:image >image\n\
        resolve: [ ! -e $SIGNALS/decided ] || echo 'KEEP: `doomed`'";
    let id = race(&world, &service, "printf '\\0theirs' >image; rm doomed; echo theirs >>'how to.md'", task);
    assert_contains(&service.ends(&id, UNRESOLVED)["lastError"], "neither changes doomed nor says to keep it");
    world.signal("decided");
    service.retry(&id, None);
    service.ends(&id, "Done");
    assert_eq!((world.landed("image"), world.landed("doomed").lines().count()), ("\0mine".into(), 10));
}

#[test]
fn eight_tasks_that_all_conflict_land_with_two_resolutions_each_at_most() {
    let mut world = World::new();
    world.workers(8);
    world.gate("no-markers", "! grep '^[<=>]' README");
    let service = world.serve();
    let ids = Vec::from_iter(
        (0..8).map(|n| service.add(&format!("do: echo {n} >>README; await go\nresolve: keep_both README"))),
    );
    ids.iter().for_each(|id| service.await_output(id, "awaiting"));
    world.signal("go");
    service.all_land(&ids);
    assert_eq!(world.sh("git -C upstream.git show main:README | sort | xargs"), "0 1 2 3 4 5 6 7 hello");
    assert!(ids.iter().all(|id| service.output(id).matches("== The work conflicts").count() <= 2));
}

#[test]
fn the_last_check_before_a_merge_stops_it_without_a_rework() {
    let mut world = World::new();
    world.project()["Upstream"]["PreMergeVerifyArgv"] = json!(["sh", "-c", "! ls mine theirs"]);
    let service = world.serve();
    let id = race(&world, &service, "touch theirs", "do: touch mine");
    assert_contains(&service.ends(&id, UNRESOLVED)["lastError"], "PreMergeVerifyArgv exited with 1 on the merge");
    service.lands("do: touch other");
}

#[test]
fn files_that_were_moved_apart_or_are_in_a_directorys_way_can_be_settled_and_short_markers_are_seen() {
    let world = numbered();
    let service = world.serve();
    let task = "do: sed 15s/$/a/ list >mine; rm list\nresolve: keep_both mine; rm theirs";
    service.ends(&race(&world, &service, "sed 15s/$/b/ list >theirs; rm list", task), "Done");

    let task = "do: echo file >way\nresolve: if grep -q '^Your last.*git made up' $PROMPT; then mv way~* aside; else echo KEEP: way~*; fi";
    service.ends(&race(&world, &service, "mkdir way; touch way/in", task), "Done");
    assert_eq!(world.landed_files(), ["README", "aside", "mine", "way/in"]);

    let id =
        race(&world, &service, "echo '* conflict-marker-size=3' >.gitattributes; echo b >README", "do: echo a >README");
    assert_contains(&service.ends(&id, UNRESOLVED)["lastError"], "leaves conflict markers");
}
