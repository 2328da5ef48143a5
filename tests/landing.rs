//! The merge lane: each change lands once, and the tree that lands is a tree that passed.

use codeybox_test_support::*;

fn start_together<const N: usize>(world: &World, service: &Service, tasks: [String; N]) -> [String; N] {
    let ids = tasks.map(|task| service.add(&format!("{task}\ndo: await go")));
    ids.iter().for_each(|id| service.await_output(id, "awaiting go"));
    world.signal("go");
    ids
}

#[test]
fn sixteen_tasks_that_finish_together_all_land_once() {
    let mut world = World::new();
    world.workers(16);
    let configs = || world.sh("cat home/.gitconfig upstream.git/config");
    let (before, service) = (configs(), world.serve());
    let ids: [_; 16] = start_together(&world, &service, std::array::from_fn(|n| format!("do: touch file{n}")));
    for id in &ids {
        service.ends(id, "Done");
        assert_eq!(world.merges_of(id), 1);
    }
    assert_eq!((world.landed_files().len(), configs()), (17, before));
}

#[test]
fn of_two_changes_that_fail_together_the_second_goes_back_to_rework() {
    let mut world = World::new();
    world.workers(2);
    world.gate("only-one", "test $(ls *.flag | wc -l) = 1");
    world.write_script("upstream.git/hooks/post-receive", "git ls-tree --name-only main | grep -c flag >>../flags");
    let service = world.serve();
    let task =
        |name| format!("do: touch {name}.flag\nfix: ls *.flag >saw; mv {name}.flag {name}.off; cp $PROMPT prompt");
    let ids = start_together(&world, &service, ["a", "b"].map(task));
    let mut paths = ids.map(|id| service.states(&id).join(" "));
    paths.sort_by_key(String::len);
    assert!(!paths[0].contains("Reworking") && paths[0].ends_with("Done"), "{}", paths[0]);
    assert_contains(
        &paths[1],
        "AuditPassed Merging Reworking WorkComplete Auditing AuditPassed Merging Merged UpstreamPushing Done",
    );
    assert_eq!((world.read("flags"), world.landed("saw")), ("1\n1\n".into(), "a.flag\nb.flag".into()));
    assert_contains(world.landed("prompt"), "the base branch has moved on");
}

#[test]
fn seventy_two_tasks_eight_at_a_time_land_once_each() {
    let mut world = World::new();
    world.workers(8);
    world.gate("tests", "test -e README");
    let service = world.serve();
    let ids = Vec::from_iter((0..72).map(|n| service.add(&format!("do: touch file{n}"))));
    service.all_land(&ids);
    assert!(ids.iter().all(|id| world.merges_of(id) == 1));
    assert_eq!((world.landed_files().len(), world.upstream("rev-list --count --first-parent main")), (73, "73".into()));
}

#[test]
fn each_of_a_chain_of_dependents_sees_its_parents_change() {
    for pushes in [true, false] {
        let mut world = World::new();
        world.workers(4);
        let service = world.serve();
        service.post("/queue/pause", json!({ "reason": "line up" }));
        let mut ids = Vec::<String>::new();
        for link in 1..=6 {
            let fields = json!({ "dependsOn": Vec::from_iter(ids.last()), "priority": link, "pushUpstream": pushes });
            ids.push(service.add_with(&format!("do: echo {link} >>chain; xargs echo saw <chain"), fields));
        }
        service.post("/queue/resume", json!({}));
        service.all_land(&ids);
        assert_contains(service.output(&ids[5]), "saw 1 2 3 4 5 6\n");
        assert!(ids.iter().all(|id| !service.output(id).contains("conflict")));
    }
}

#[test]
fn a_base_that_was_rewritten_does_not_get_its_old_commits_back() {
    let world = World::new();
    world.commit("touch mistake");
    let service = world.serve();
    let id = service.add("do: touch file; await go");
    service.await_output(&id, "awaiting go");
    world.upstream("update-ref refs/heads/main main^");
    world.signal("go");
    assert_contains(&service.ends(&id, "MergeConflictResolutionFailed")["lastError"], "main was rewritten");
    assert_eq!(world.landed_files(), ["README"]);
}

#[test]
fn an_upstream_that_moves_after_the_gates_gets_a_new_merge_that_is_gated_again() {
    let mut world = World::new();
    let pause = world.awaiting("push");
    world.gate("tests", &format!("ls | xargs echo saw; if [ -e first ]; then {pause}; fi"));
    let service = world.serve();
    let id = service.add("do: touch mine; await go");
    service.await_output(&id, "awaiting go");
    world.commit("touch first");
    world.signal("go");
    service.await_output(&id, "awaiting push");
    world.commit("touch second");
    world.signal("push");
    assert_contains(service.states(&id).join(" "), "UpstreamPushing AuditPassed Merging Merged UpstreamPushing Done");
    assert_contains(service.output(&id), "saw README first mine second");
    assert_eq!((world.merges_of(&id), world.landed_files().len()), (1, 4));
}

#[test]
fn without_an_upstream_work_lands_locally_and_keeps_following_the_origin() {
    let mut world = World::new();
    world.project()["Upstream"].take();
    let service = world.serve();
    let first = service.add("do: touch one");
    assert_eq!(service.states(&first), ["Queued", "Working", "WorkComplete", "Merging", "Merged", "Done"]);
    world.commit("touch theirs");
    service.lands("do: touch two; ls | xargs >two");
    assert_eq!(world.sh("git -C state/repos/app.git show main:two"), "README one theirs two");
    assert_eq!(world.landed_files(), ["README", "theirs"]);

    world.commit("echo other >two");
    assert_contains(service.fails(&service.add("do: touch three"), "configuration"), "conflicts, in two, with changes");

    world.upstream("update-ref refs/heads/main main~2");
    let id = service.add("do: touch four");
    let error = service.fails(&id, "configuration");
    assert_contains(&error, "the origin's main was rewritten");
    world.sh(error.split('`').nth(3).unwrap());
    service.retry(&id, None);
    service.ends(&id, "Done");
    assert_eq!(world.sh("git -C state/repos/app.git ls-tree --name-only main"), "README\nfour");
}

#[test]
fn a_change_that_is_not_to_be_pushed_never_rides_along_with_one_that_is() {
    let world = World::new();
    let service = world.serve();
    let private = service.add_with("do: touch private", json!({ "pushUpstream": false }));
    assert_contains(&service.ends(&private, "Done")["location"], "not pushed");
    service.lands("do: touch public");
    assert_eq!(world.landed_files(), ["README", "public"]);
}
