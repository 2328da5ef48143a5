//! Kills the service at random moments while items stream through it, then counts what went wrong.
//!
//! `CODEYBOX_SOAK_KILLS` (1000) and `CODEYBOX_SOAK_SEED` (1) change the run.
#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeSet,
    process::ExitCode,
    time::{Duration, Instant},
};

use codeybox_test_support::*;

const WORKERS: u32 = 4;
const BACKLOG: usize = 6;
const LONGEST_LIFE_MS: u64 = 700;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Keeps the queue fed for as long as the service answers. A request that got no answer is sent again next time.
fn feed(world: &World, service: &Service, accepted: &mut Vec<String>) -> Option<()> {
    loop {
        let open = "/workitems?state=Queued,Working,WorkComplete,Auditing,Reworking,AuditPassed,Merging,Merged,UpstreamPushing";
        let open: Vec<Value> = service.request(reqwest::Method::GET, open).send().ok()?.json().ok()?;
        if open.len() >= BACKLOG {
            std::thread::sleep(Duration::from_millis(20));
            continue;
        }
        let number = accepted.len();
        let edit = world.unique_edit(&format!("lock-{number}"));
        let breaks = if number.is_multiple_of(3) { "touch broken" } else { "true" };
        let task = format!("do: {edit}; sleep 0.03; {breaks}\nfix: {edit}; rm -f broken");
        let create = service.request(reqwest::Method::POST, "/workitems").header("idempotency-key", number);
        let item: Value = create.json(&new_item(&task, json!({}))).send().ok()?.json().ok()?;
        accepted.push(text(&item["id"]).into());
    }
}

fn main() -> ExitCode {
    let (kills, seed) = (setting("CODEYBOX_SOAK_KILLS", 1000), setting("CODEYBOX_SOAK_SEED", 1));
    let (mut world, mut random, began) = (World::new(), fastrand::Rng::with_seed(seed), Instant::now());
    world.workers(WORKERS);
    world.gate("tests", "test ! -e broken");
    world.config["DeadWorker"]["MaxRecoveryAttempts"] = kills.into();
    let (mut accepted, mut edits) = (Vec::new(), BTreeSet::new());
    for _ in 0..kills {
        let mut service = Service::spawn(&world, world.serve_command());
        let (pid, life) = (rustix::process::Pid::from_raw(service.pid()).unwrap(), random.u64(..LONGEST_LIFE_MS));
        // Counted from the spawn, so that some kills land in start-up and recovery.
        let killer = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(life));
            rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        });
        if service.await_listening() {
            feed(&world, &service, &mut accepted);
        }
        killer.join().unwrap();
        drop(service);
        edits.extend(world.edits_so_far());
    }

    let service = world.serve();
    let items = world.query("SELECT id FROM work_items");
    let ends = Vec::from_iter(items.iter().map(|id| service.events(id).last().map(|_| service.item(id)).unwrap()));
    edits.extend(world.edits_so_far());
    let (landed, merges) =
        (BTreeSet::from_iter(world.landed_files()), world.upstream("log --first-parent --format=%b main"));
    let unfinished = ends.iter().filter(|item| item["state"] != "Done" || !merges.contains(text(&item["id"])));
    let unfinished =
        Vec::from_iter(unfinished.map(|item| format!("{} {}: {}", item["id"], item["state"], item["lastError"])));
    let faults = [
        ("accepted items lost", Vec::from_iter(accepted.iter().filter(|id| !items.contains(id)).cloned())),
        // The last request may have been stored without its answer getting out.
        ("items created twice", items.iter().skip(accepted.len() + 1).cloned().collect()),
        ("items not landed", unfinished),
        ("items landed twice", items.iter().filter(|id| merges.matches(id.as_str()).count() > 1).cloned().collect()),
        ("edits lost", edits.difference(&landed).cloned().collect()),
        (
            "second agents or failed gates landed",
            world
                .upstream("log --first-parent --format=%h main -- two-agents broken")
                .lines()
                .map(Into::into)
                .collect(),
        ),
        ("leaks", world.lasting_leaks()),
    ];
    let recoveries: u64 = ends.iter().map(|item| item["recoveryAttempts"].as_u64().unwrap()).sum();
    println!(
        "seed {seed}: {kills} kills, {} items, {} edits, {recoveries} recoveries, {:.0?}",
        items.len(),
        edits.len(),
        began.elapsed()
    );
    for (what, found) in &faults {
        println!("{:>5} {what} {}", found.len(), found.join("\n      "));
    }
    if faults.iter().all(|(_, found)| found.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
