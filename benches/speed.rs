//! Times the release binary through its API, with plain git doing the same work in the same run.
#![allow(clippy::unwrap_used)]

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use codeybox_test_support::*;

const ROUNDS: usize = 15;

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn row(work: &str, measured: String, target: &str) {
    println!("| {work} | {measured} | {target} |");
}

fn repository_of(files: usize) -> World {
    let mut world = World::new();
    world.project()["Upstream"].take();
    (0..files)
        .for_each(|n| world.write(&format!("clone/src/{}/{n}.txt", n / 100), format!("line of file {n}\n").repeat(60)));
    world.commit("git config gc.auto 0");
    world
}

fn task_overhead(files: usize, target: &str) {
    let world = repository_of(files);
    let service = world.serve();
    service.lands("do: echo warm >warm");
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        world.assert_no_leaks();
        ours.push(time(|| service.events(&service.add(&format!("do: echo x >{round}"))).for_each(drop)));
        world.assert_no_leaks();
        let script = format!(
            "cd clone; git worktree add -q ../tree -b b{round}; cd ../tree; echo x >{round}; git add -A; git commit -qm x
             cd ../clone; git merge -q --no-ff -m x b{round}; git worktree remove ../tree"
        );
        plain.push(time(|| drop(world.sh(&script))));
    }
    assert_eq!(service.get("/workitems?state=Done").as_array().unwrap().len(), ROUNDS + 1);
    let (ours, plain) = (median(ours), median(plain));
    row(
        &format!("POST to Done, {files} files"),
        format!("{ours:.0} ms, {:.2}× plain git ({plain:.0} ms)", ours / plain),
        target,
    );
}

/// What a task costs beyond a plain one, with agents that take no time.
fn extras(files: usize) {
    let mut world = repository_of(files);
    let model = world.model("limited", MODEL_KEY);
    model.plan(json!({ "mode": "quota" }));
    world.env.insert("ANTHROPIC_API_KEY", MODEL_KEY.into());
    let mut limited = world.config["Agents"]["script"].clone();
    (limited["BehavesLike"], limited["BaseUrl"]) = ("claude".into(), model.url.clone().into());
    world.config["Agents"]["limited"] = limited;
    world.use_class(&["limited", "script"]);
    let types = ["security", "architecture", "quality", "completeness", "cheating", "tests"];
    world.project()["Audit"]["Profiles"] = json!({ "reviewed": { "AuditTypes": types } });
    let service = world.serve();
    let kinds = [
        ("", json!({ "agent": "script" })),
        ("a plan", json!({ "agent": "script", "knobs": { "plan": "on" } })),
        ("six reviewers", json!({ "agent": "script", "auditorProfile": "reviewed" })),
        ("a fallback after a 429", json!({})),
    ];
    let task =
        "plan: echo Plan\nreview: approve\ndo: touch $CODEYBOX_WORK_ITEM_ID; [ -z \"$ANTHROPIC_API_KEY\" ] || call";
    let mut times = kinds.each_ref().map(|_| Vec::new());
    for _ in 0..ROUNDS / 2 {
        for ((_, fields), times) in kinds.iter().zip(&mut times) {
            service.post("/agents/limited/resume", json!({}));
            world.assert_no_leaks();
            times.push(time(|| drop(service.ends(&service.add_with(task, fields.clone()), "Done"))));
        }
    }
    let times = times.map(median);
    for ((extra, _), took) in kinds.iter().zip(times).skip(1) {
        row(&format!("With {extra}, {files} files"), format!("{took:.0} ms, {:.1}× a plain task", took / times[0]), "");
    }
}

fn incus() {
    let mut world = repository_of(200);
    let fleet = world.use_guests(Kind::Incus);
    let service = world.serve();
    let first = time(|| drop(service.lands("do: echo warm >warm")));
    let incus = format!("incus -q --project {}", text(&fleet.config["Project"]));
    let warm = world.query("SELECT name FROM sandboxes WHERE warm LIKE '{%'").remove(0);
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        fleet.await_idle(&world);
        ours.push(time(|| drop(service.lands(&format!("do: echo x >{round}")))));
        fleet.await_idle(&world);
        plain.push(time(|| {
            drop(world.sh(&format!("{incus} copy {warm} bare; {incus} start bare; {incus} exec bare true")))
        }));
        world.sh(&format!("{incus} delete --force bare"));
    }
    let (ours, plain) = (median(ours), median(plain));
    row(
        "POST to Done in an Incus container, 200 files",
        format!("{ours:.0} ms, {:.2}× bare Incus ({plain:.0} ms)", ours / plain),
        "",
    );
    row("The first such task, which makes the baseline", format!("{} ms", first.as_millis()), "");
}

/// The budget is reviewed, inside the write gate, each time an agent reports tokens.
fn budget() {
    let times = [1, 30 * 24].map(|hours| {
        let world = World::new();
        let service = world.serve();
        let fill = "WITH RECURSIVE hours(n) AS (SELECT 0 UNION SELECT n + 1 FROM hours WHERE n + 1 < ?1),
                routes(r) AS (SELECT 0 UNION SELECT r + 1 FROM routes WHERE r < 9)
            INSERT INTO usage SELECT 'app', (unixepoch() / 3600 - n) * 3600000000, r, 'o3', '\"work\"', 9, 9, 9, 9
            FROM hours, routes";
        world.database().execute(fill, [hours]).unwrap();
        median((0..200).map(|_| time(|| drop(service.get("/projects/app/budget")))).collect())
    });
    row(
        "A project's spending, after a month of ten agents without a break",
        format!("{:.2} ms, {:.1}× that after an hour", times[1], times[1] / times[0]),
        "",
    );
}

fn recovery(files: usize) {
    let mut world = repository_of(files);
    world.config["DeadWorker"]["MaxRecoveryAttempts"] = ROUNDS.into();
    let mut service = world.serve();
    let id = service.add("do: echo x >>file; await never");
    service.await_output(&id, "awaiting");
    let mut times = Vec::new();
    for runs in 2..ROUNDS + 2 {
        drop(service);
        let began = Instant::now();
        service = Service::spawn(&world, world.serve_command());
        while world.read(&format!("state/logs/{id}.log")).matches("awaiting").count() < runs {
            assert!(began.elapsed() < PATIENCE, "{}", service.log());
            std::thread::sleep(Duration::from_millis(1));
        }
        times.push(began.elapsed());
    }
    row(
        &format!("Start after `kill -9` to the agent running again, {files} files"),
        format!("{:.0} ms", median(times)),
        "under 1 s",
    );
}

/// A service with `blocked` items queued: a third in a paused project, a third behind a dependency that is itself
/// held back, and a third for a paused agent.
fn backlog_of(blocked: usize) -> (World, Service) {
    let mut world = World::new();
    world.add_project("paused");
    world.config["Agents"]["idle"] = world.config["Agents"]["script"].clone();
    let service = world.serve();
    for path in ["/projects/paused/queue/pause", "/agents/idle/pause"] {
        assert_eq!(service.post(path, json!({ "reason": "benchmark" })).0, 200);
    }
    let parent = service.add_with("x", json!({ "projectId": "paused" }));
    let kinds = [json!({ "projectId": "paused" }), json!({ "dependsOn": [parent] }), json!({ "agent": "idle" })];
    std::thread::scope(|scope| {
        for client in 0..20 {
            let (service, kinds) = (&service, &kinds);
            scope.spawn(move || {
                (client..blocked).step_by(20).for_each(|n| drop(service.add_with("x", kinds[n % 3].clone())))
            });
        }
    });
    (world, service)
}

/// From the commit that accepts an item to the commit that claims it, by the service's own event times.
fn claim_time(service: &Service) -> Duration {
    let mut claims = service.stream("/workitems/events?eventType=worker.registered");
    let control = json!({ "agentControl": { "action": "resume", "agent": "script" } });
    let item = service.ends(&service.add_with("x", control), "Done");
    (time_of(&claims.next().unwrap()["emittedAt"]) - time_of(&item["createdAt"])).to_std().unwrap()
}

fn dispatch() {
    let ((_small, small), (_large, large)) = (backlog_of(1000), backlog_of(100_000));
    let (few, many) = (0..200).map(|_| (claim_time(&small), claim_time(&large))).unzip();
    let (few, many) = (median(few), median(many));
    row("Accepted to claimed, 1,000 items held back", format!("{few:.2} ms"), "5 ms");
    row("The same, 100,000 held back", format!("{many:.2} ms, {:.2}× the above", many / few), "1.5×");

    let process = procfs::process::Process::new(large.pid()).unwrap();
    let cpu = || {
        process
            .tasks()
            .unwrap()
            .flatten()
            .map(|task| (task.tid, task.schedstat().unwrap().sum_exec_runtime))
            .collect::<HashMap<_, _>>()
    };
    let (before, window) = (cpu(), Duration::from_secs(65));
    std::thread::sleep(window);
    let used: u64 = cpu().iter().map(|(thread, now)| now - before.get(thread).unwrap_or(&0)).sum();
    row(
        "CPU of that service while idle",
        format!("{:.4}% of a core", used as f64 / window.as_nanos() as f64 * 100.0),
        "0.1%",
    );
}

/// Eight agents print without end while a ninth is cancelled; then one prints a gigabyte.
fn output() {
    let mut world = World::new();
    world.workers(9);
    let service = world.serve();
    let start = || {
        let id = service.add("do: touch file; echo started; while :; do seq 100000; done");
        eventually("output", || {
            service.get_text(&format!("/workitems/{id}/stdout-tail")).contains("00\n").then_some(id.clone())
        })
    };
    let others = [(); 8].map(|()| start());
    let cancel = |id: String| time(|| drop((service.cancel(&id), service.ends(&id, "Cancelled"))));
    let times = Vec::from_iter((0..5).map(|_| cancel(start())));
    row("Cancel to Cancelled, beside 8 agents that print without end", format!("{:.0} ms", median(times)), "1 s");
    others.into_iter().for_each(|id| _ = cancel(id));
    let took = time(|| drop(service.lands("do: yes $(seq -s , 30) | head -c 1000000000; touch file")));
    row("Agent output through masking, plugin and log", format!("{:.0} MB/s", 1000.0 / took.as_secs_f64()), "100 MB/s");
}

/// Arguments choose among the groups.
fn main() {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let wants = |group: &str| chosen.is_empty() || chosen.iter().any(|name| name == group);
    println!("| Work | Measured | Target |\n|---|---|---|");
    if wants("tasks") {
        task_overhead(200, "2×");
        task_overhead(20_000, "0.5×");
    }
    if wants("extras") {
        extras(200);
        extras(20_000);
        budget();
    }
    // Only by name, since it needs a daemon.
    if chosen.iter().any(|name| name == "incus") {
        incus();
    }
    if wants("recovery") {
        recovery(200);
        recovery(20_000);
    }
    if wants("output") {
        output();
    }
    if wants("dispatch") {
        dispatch();
    }
}
