//! Pushing over file, HTTPS and ssh, and what happens when a push goes wrong.

use codeybox_test_support::*;

const TOKEN: &str = "t0ken/with+odd:chars-0123456789";

fn https_server(world: &mut World) -> Server {
    world.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
              -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem 2>/dev/null");
    world.env.insert("GIT_SSL_CAINFO", world.path("cert.pem").display().to_string());
    let root = world.path("").display().to_string();
    Server::python(world, "git_https.py", &[&root, "cert.pem", "key.pem", &format!("x-access-token:{TOKEN}")])
}

#[test]
fn a_token_in_the_address_works_and_shows_nowhere() {
    let mut world = World::new();
    let server = https_server(&mut world);
    let encoded: String = url::form_urlencoded::byte_serialize(TOKEN.as_bytes()).collect();
    world.project()["RepositoryUrl"] =
        format!("https://x-access-token:{encoded}@{}/upstream.git", server.authority()).into();
    world.sh("git config --global credential.helper store");
    world.write_script(
        "bin/git",
        &format!("echo \"$@\" >>{} 2>/dev/null\nexec /usr/bin/git \"$@\"", world.path("argv").display()),
    );
    let service = world.serve();
    let id =
        service.lands("do: { git remote -v; env; cat .git/config $CODEYBOX_VAULT/config /proc/*/cmdline; } | tee seen");
    assert_contains(world.read("argv"), "push --porcelain");

    let events = Value::from_iter(service.events(&id));
    let replies = [service.get("/projects"), service.item(&id), events].map(|reply| reply.to_string()).concat();
    let shown = [replies, service.output(&id), service.log(), world.landed("seen"), world.read("argv")].concat();
    assert!(!shown.contains("0123456789@") && !shown.contains("chars-0123456789"));
    assert_eq!(world.files_with("chars-0123456789", "state home"), "");
}

#[test]
fn https_takes_a_token_from_a_variable_or_from_the_users_helper_and_never_prompts() {
    let mut world = World::new();
    let server = https_server(&mut world);
    world.project()["RepositoryUrl"] = format!("{}/upstream.git", server.url).into();
    let service = world.serve();
    let id = service.add("do: touch by-helper");
    assert_contains(service.fails(&id, "configuration"), "could not read Username");
    world.sh(&format!(
        "git config --global credential.helper '!echo username=x-access-token; echo password={TOKEN}; :'"
    ));
    service.retry(&id, None);
    service.ends(&id, "Done");
    drop(service);

    world.sh("git config --global --unset credential.helper");
    world.env.insert("PUSH_TOKEN", format!("{TOKEN}\n"));
    world.project()["Upstream"]["TokenEnvVar"] = "PUSH_TOKEN".into();
    world.serve().lands("do: touch by-variable");
    assert_eq!(world.landed_files(), ["README", "by-helper", "by-variable"]);
}

#[test]
fn ssh_uses_the_users_own_set_up() {
    let mut world = World::new();
    let root = world.path("").display().to_string();
    world.sh(&format!(
        "mkdir -p /run/sshd 2>/dev/null || true
         for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key-key; done
         echo \"origin.test $(cat host-key.pub)\" >known_hosts
         printf '%s\\n' 'HostKey {root}host-key' 'AuthorizedKeysFile {root}user-key.pub' 'StrictModes no' \
            'PermitUserRC no' 'SetEnv HOME={root}home' >sshd_config
         printf '%s\\n' 'ProxyCommand /usr/sbin/sshd -i -f {root}sshd_config' 'IdentityFile {root}user-key' \
            'IdentitiesOnly yes' 'UserKnownHostsFile {root}known_hosts' 'GlobalKnownHostsFile /dev/null' >ssh_config
         git config --global core.sshCommand 'ssh -F {root}ssh_config'"
    ));
    world.project()["RepositoryUrl"] = format!("origin.test:{root}upstream.git").into();
    let service = world.serve();
    service.lands("do: touch over-ssh");
    assert_eq!(world.landed_files(), ["README", "over-ssh"]);

    world.write("known_hosts", "");
    assert_contains(service.fails(&service.add("do: touch x"), "configuration"), "Host key verification failed");
}

#[test]
fn an_upstream_apart_from_the_origin_is_seeded_and_is_the_truth_from_then_on() {
    let mut world = World::new();
    world.sh("git init -q --bare mirror.git");
    world.project()["Upstream"]["GenericUrl"] = format!("file://{}", world.path("mirror.git").display()).into();
    let service = world.serve();
    service.lands("do: touch one");
    service.lands("do: touch two");
    assert_eq!(
        (world.sh("git -C mirror.git ls-tree --name-only main"), world.landed_files().len()),
        ("README\none\ntwo".into(), 1)
    );
}

#[test]
fn a_protected_branchs_refusal_is_not_retried_and_rides_along_with_nothing() {
    let world = World::new();
    world.write_script("upstream.git/hooks/pre-receive", "echo >>../pushes; echo 'main is protected'; exit 1");
    let service = world.serve();
    let id = service.add("do: touch refused");
    assert_contains(service.fails(&id, "configuration"), "main is protected");
    assert_eq!((world.read("pushes"), &service.item(&id)["upstreamPushAttempts"]), ("\n".into(), &json!(1)));

    world.sh("rm upstream.git/hooks/pre-receive");
    service.lands("do: touch other");
    assert_eq!(world.landed_files(), ["README", "other"]);
    assert_eq!(service.retry(&id, Some("upstream"))["state"], "Merged");
    service.ends(&id, "Done");
    assert_eq!((world.merges_of(&id), world.landed_files().len()), (1, 3));
}

#[test]
fn a_push_that_keeps_failing_is_given_up_and_one_that_arrives_late_is_noticed() {
    let mut world = World::new();
    world.config["UpstreamPushMaxAttempts"] = 3.into();
    world.config["UpstreamPushBackoffSeconds"] = json!(0.05);
    let service = world.serve();
    for (file, then) in [("retried", "retry"), ("cancelled", "cancel")] {
        world.write("upstream.git/refs/heads/main.lock", "");
        let id = service.add(&format!("do: echo run; echo x >>{file}"));
        assert_contains(service.fails(&id, "infrastructure"), "the push failed 3 times");
        world.sh("rm upstream.git/refs/heads/main.lock");
        world.upstream(&format!("update-ref refs/heads/main {}", text(&service.item(&id)["mergeSha"])));
        world.commit(&format!("touch after-{file}"));
        match then {
            "retry" => drop(service.retry(&id, Some("work"))),
            _ => assert_eq!(service.cancel(&id), 409),
        }
        service.ends(&id, "Done");
        assert_eq!((world.merges_of(&id), service.output(&id).matches("\nrun\n").count()), (1, 1));
    }
}

#[test]
fn a_late_push_of_an_earlier_try_does_not_cost_the_newer_work() {
    let mut world = World::new();
    world.config["UpstreamPushMaxAttempts"] = 1.into();
    world.write("upstream.git/refs/heads/main.lock", "");
    let service = world.serve();
    let id = service.add("do: if [ -e $SIGNALS/again ]; then touch second; await go; else touch first; fi");
    let late = service.ends(&id, "Failed")["mergeSha"].take();
    world.sh("rm upstream.git/refs/heads/main.lock");
    world.signal("again");
    service.retry(&id, Some("work"));
    service.await_output(&id, "awaiting go");
    world.upstream(&format!("update-ref refs/heads/main {}", text(&late)));
    world.signal("go");
    let item = service.ends(&id, "Done");
    assert_contains(&item["location"], "The work since has not landed");
    world.sh(&format!("git -C state/repos/app.git cat-file -e {}:second", text(&item["workBranch"])));
}
