//! Pull requests, against a stand-in for GitHub that is built from its API description.

use codeybox_test_support::*;

fn automatic(method: &str) -> (World, GitHub) {
    let mut world = World::new();
    let github = world.use_github();
    let upstream = &mut world.project()["Upstream"];
    (upstream["AutoMerge"], upstream["MergeMethod"]) = (true.into(), method.into());
    (world, github)
}

#[test]
fn each_item_gets_one_pull_request_that_holds_only_its_own_commits() {
    let mut world = World::new();
    let github = world.use_github();
    world.project()["Upstream"]["PullRequestTitleTemplate"] = "[bot] {title} ({branch})".into();
    world.gate("tests", "true");
    let service = world.serve();
    for (number, file) in [(1, "one"), (2, "two")] {
        let id = service.add_with(&format!("Private. Fixes #9.\ndo: touch {file}"), json!({ "title": "Add {branch}" }));
        let (item, pull) = (service.ends(&id, "Done"), &github.pulls()[number - 1]);
        assert_eq!(pull["title"], format!("[bot] Add {{branch}} ({})", text(&item["workBranch"])));
        assert!(text(&pull["body"]).contains("tests: passed") && !text(&pull["body"]).contains("Private"), "{pull}");
        assert_eq!(world.upstream(&format!("log --format= --name-only main..refs/pull/{number}/head")), file);
        assert_eq!((&item["pullRequestUrl"], &item["pullRequestState"]), (&pull["html_url"], &json!("open")));
        assert_eq!((&item["mergeSha"], &item["mergedPrNumber"]), (&Value::Null, &Value::Null));
        assert_contains(service.cli(&world, &["queue", "show", &id]).ok(), &format!("/pull/{number} (open)"));
    }
    assert_eq!(world.landed_files(), ["README"]);
    assert_eq!(world.files_with(GITHUB_TOKEN, "state service-*"), "");
}

#[test]
fn dependents_wait_until_people_have_merged_the_pull_request() {
    let mut world = World::new();
    let github = world.use_github();
    let service = world.serve();
    let parent = service.lands("do: echo parent >chain");
    let child = service.add_with("do: echo child >>chain", json!({ "dependsOn": [parent] }));
    service.await_waiting_for(&child, "its pull request is open");
    github.set_state(1, "closed");
    service.await_waiting_for(&child, "its pull request is closed");
    drop(service);

    let service = world.serve();
    github.set_state(1, "open");
    github.squash(1);
    service.ends(&child, "Done");
    assert_eq!(world.upstream("show refs/pull/2/head:chain"), "parent\nchild");
    assert_eq!(world.upstream("rev-list --count main..refs/pull/2/head"), "1");
    let parent = service.item(&parent);
    assert_eq!((&parent["mergedPrNumber"], text(&parent["mergeSha"])), (&json!(1), &*world.upstream("rev-parse main")));
}

#[test]
fn auto_merge_lands_the_gated_tree_by_each_method_through_a_conflict() {
    for (method, commits) in [("merge", "3"), ("squash", "1"), ("rebase", "1")] {
        let (mut world, github) = automatic(method);
        world.gate("tests", "git rev-parse HEAD^{tree}");
        let service = world.serve();
        let id = service.add("do: echo mine >>README; await go\nresolve: keep_both README");
        let child = service.add_with("do: cp README seen", json!({ "dependsOn": [id] }));
        service.await_output(&id, "awaiting");
        world.commit("echo theirs >>README");
        let before = world.upstream("rev-parse main");
        world.signal("go");
        let item = service.ends(&id, "Done");
        let merge = text(&item["mergeSha"]);
        assert_eq!(
            (&item["pullRequestMergeSha"], &item["mergeSha"]),
            (&github.pulls()[0]["merge_commit_sha"], &item["pullRequestMergeSha"])
        );
        assert_eq!(world.upstream(&format!("rev-list --count {before}..{merge}")), commits, "{method}");
        assert_contains(service.output(&id), &world.upstream(&format!("rev-parse {merge}^{{tree}}")));
        assert_contains(world.upstream(&format!("log -1 {merge}")), &format!("CodeyBox-WorkItem: {id}"));
        service.ends(&child, "Done");
        assert_eq!(world.landed("seen"), "hello\ntheirs\nmine");
    }
}

#[test]
fn a_blocked_pull_request_is_waited_for_and_gated_again_and_gets_a_new_head_only_if_github_wants_one() {
    for (strict, same_head) in [(json!(false), true), (json!("ruleset"), false)] {
        let (mut world, github) = automatic("merge");
        github.control(json!({ "blocked": true, "strict": strict }));
        world.gate("tests", "ls | xargs echo saw");
        let service = world.serve();
        let id = service.add("do: touch mine");
        service.await_waiting_for(&id, "the checks and reviews that pull request");
        let head = github.pulls()[0]["head"]["sha"].clone();
        eventually("the slot to be free", || (service.get("/workers") == json!([])).then_some(()));
        world.commit("touch theirs");
        github.control(json!({ "blocked": false, "computing": 2, "faults": [{ "mode": 503, "count": 7 }] }));
        service.ends(&id, "Done");
        assert_contains(service.output(&id), "saw README mine theirs");
        assert_eq!((github.pulls().len(), github.pulls()[0]["head"]["sha"] == head), (1, same_head));
        assert_eq!(world.landed_files(), ["README", "mine", "theirs"]);
    }
}

#[test]
fn a_commit_that_was_not_audited_is_neither_merged_nor_overwritten() {
    let (world, github) = automatic("merge");
    github.control(json!({ "blocked": true }));
    let service = world.serve();
    let id = service.add_with("do: touch mine", json!({ "workBranch": "topic" }));
    service.await_waiting_for(&id, "the checks");
    world.sh("cd clone; git pull -q origin topic; touch foreign; git add -A; git commit -qm x; git push -q origin HEAD:topic");
    github.control(json!({ "blocked": false }));
    for from in ["upstream", "work"] {
        assert_contains(service.fails(&id, "other"), "someone else has pushed");
        service.retry(&id, Some(from));
    }
    service.ends(&id, "Failed");
    assert_eq!((world.landed_files().len(), world.upstream("log -1 --format=%s topic")), (1, "x".into()));
    github.squash(1);
    assert_eq!((service.cancel(&id), &service.item(&id)["mergedPrNumber"]), (409, &json!(1)));
}

#[test]
fn no_fault_or_retry_opens_a_second_pull_request() {
    let (mut world, github) = automatic("squash");
    world.config["UpstreamPushMaxAttempts"] = 9.into();
    // Older pull requests from a branch of the same name, which fill the first pages.
    for _ in 0..2 {
        world.sh("cd clone; git commit -q --allow-empty -m old; git push -q origin HEAD:refs/heads/topic");
        github.set_state(github.open("topic"), "closed");
    }
    world.upstream("branch -D topic");
    let fault = |method: &str, path: &str, mode: Value| json!({ "method": method, "path": path, "mode": mode });
    let faults = [
        fault("GET", "pulls", 502.into()),
        fault("POST", "pulls", "drop".into()),
        fault("POST", "pulls", 500.into()),
        fault("POST", "pulls", "lost-reply".into()),
        fault("PUT", "merge", "lost-reply".into()),
    ];
    github.control(json!({ "faults": faults, "page_size": 1, "renamed_to": "others/app" }));
    let service = world.serve();
    let item = service.ends(&service.add_with("do: touch mine", json!({ "workBranch": "topic" })), "Done");
    assert_eq!((github.pulls().len(), &item["mergedPrNumber"]), (3, &json!(3)));
    assert_eq!(world.upstream("rev-list --count main"), "2");
    let requests = github.requests();
    assert!(requests.iter().any(|request| request["query"].to_string().contains("page=2")), "{requests:?}");
    assert_eq!(requests.iter().filter(|request| !request["fault"].is_null()).count(), faults.len());
}

#[test]
fn a_closed_pull_request_fails_its_item_and_a_retry_reopens_it_with_the_new_work() {
    let (world, github) = automatic("merge");
    github.control(json!({ "blocked": true }));
    let service = world.serve();
    let id = service.add_with("do: date +%N >mine", json!({ "workBranch": "topic" }));
    service.await_waiting_for(&id, "the checks");
    github.set_state(1, "closed");
    assert_contains(service.fails(&id, "other"), "was closed without being merged");
    world.upstream("branch -D topic");
    let first = github.pulls()[0]["head"]["sha"].clone();
    github.control(json!({ "blocked": false }));
    service.retry(&id, Some("work"));
    service.ends(&id, "Done");
    assert_eq!((github.pulls().len(), github.pulls()[0]["head"]["sha"] == first, world.merges_of(&id)), (1, false, 1));
}

#[test]
fn nothing_is_sent_while_a_rate_limit_lasts_and_it_costs_no_attempt() {
    let (mut world, github) = automatic("merge");
    world.workers(2);
    world.config["UpstreamPushMaxAttempts"] = 1.into();
    let primary = json!({ "method": "GET", "mode": "primary-limit", "reset_secs": 3 });
    let secondary = json!({ "method": "POST", "mode": "secondary-limit", "status": 429, "retry_after": 2 });
    github.control(json!({ "faults": [primary, secondary] }));
    let service = world.serve();
    let ids = ["one", "two"].map(|file| service.add(&format!("do: touch {file}")));
    service.await_waiting_for(&ids[0], "GitHub's rate limit to lift");
    service.all_land(&ids);
    let requests = github.requests();
    let pauses = requests.windows(2).filter(|pair| !pair[0]["fault"].is_null());
    let pauses = Vec::from_iter(pauses.map(|pair| pair[1]["at"].as_f64().unwrap() - pair[0]["at"].as_f64().unwrap()));
    assert!(pauses.len() == 2 && pauses.iter().all(|seconds| *seconds > 1.9), "{pauses:?}");
}

#[test]
fn each_refusal_names_its_fix_and_a_retry_then_lands() {
    let (mut world, github) = automatic("rebase");
    world.config["UpstreamPushMaxAttempts"] = 2.into();
    let service = world.serve();
    let id = service.add("do: await go; touch file");
    for (control, kind, said) in [
        (json!({ "faults": [{ "mode": 401 }] }), "auth_required", "wrong or has expired"),
        (json!({ "faults": [{ "mode": 404 }] }), "configuration", "Check GitHubOwner"),
        (json!({ "faults": [{ "method": "POST", "mode": 403 }] }), "configuration", "contents and pull requests"),
        (json!({ "faults": [{ "method": "POST", "mode": 422, "message": "Odd" }] }), "configuration", "422 to POST"),
        (json!({ "faults": [{ "mode": 500, "count": 2 }] }), "infrastructure", "the push failed 2 times"),
        (json!({ "methods": ["merge"] }), "configuration", "does not allow the merge method rebase"),
    ] {
        github.control(control);
        world.signal("go");
        service.post(&format!("/workitems/{id}/retry"), json!({ "from": "upstream" }));
        assert_contains(service.fails(&id, kind), said);
    }
    github.control(json!({ "methods": ["rebase"], "faults": [{ "method": "PUT", "mode": 409 }] }));
    service.retry(&id, None);
    service.ends(&id, "Done");
    assert_eq!(github.pulls().len(), 1);
}

#[test]
fn doctor_says_whether_github_keeps_a_stale_pull_request_out() {
    let (world, github) = automatic("squash");
    world.save_config();
    let doctor = || world.codeybox(&["doctor", "--config", "config.json"]);
    for (control, said) in [
        (json!({}), "shows no rule that pull requests be up to date with main"),
        (json!({ "strict": "ruleset", "page_size": 1 }), "only what is up to date"),
        (json!({ "strict": "protection" }), "only what is up to date"),
        (json!({ "protection_readable": false }), "shows no rule"),
    ] {
        github.control(control);
        assert_contains(doctor().ok(), said);
    }
    github.control(json!({ "methods": ["merge"] }));
    assert_contains(doctor().fails(), "does not allow the merge method squash");
}

#[test]
fn an_outage_is_waited_out_while_an_open_pull_request_is_merged_again() {
    let (mut world, github) = automatic("merge");
    world.config["AutoRetryOnTransientFailure"]["Enabled"] = false.into();
    github.control(json!({ "blocked": true }));
    let service = world.serve();
    let id = service.add("do: echo mine >>README\nresolve: await go; keep_both README");
    service.await_waiting_for(&id, "the checks");
    world.commit("echo theirs >>README");
    github.control(json!({ "blocked": false }));
    service.await_output(&id, "awaiting go");
    github.control(json!({ "faults": [{ "mode": 503, "count": 8 }] }));
    world.signal("go");
    service.ends(&id, "Done");
    assert_eq!(github.pulls().len(), 1);
}
