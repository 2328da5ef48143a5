//! Times the release binary through its API, with plain git doing the same work in the same run.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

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

fn await_idle(world: &World) {
    world.assert_no_leaks();
}

fn task_overhead(files: usize, target: &str) {
    let world = repository_of(files);
    let service = world.serve();
    service.lands("do: echo warm >warm");
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        await_idle(&world);
        ours.push(time(|| service.events(&service.add(&format!("do: echo x >{round}"))).for_each(drop)));
        await_idle(&world);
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

fn main() {
    println!("| Work | Measured | Target |\n|---|---|---|");
    task_overhead(200, "2×");
    task_overhead(20_000, "0.5×");
    recovery(200);
    recovery(20_000);
}
