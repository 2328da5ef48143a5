//! The real dispatcher, admission rules, slots and permits on paused time, under random resizes, pauses, cancels and
//! panics. Only the store and the phases are stood in for.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::TimeDelta;
use codeybox_model::{
    Edit, Halt, ItemId, State, Time, WorkItem,
    admission::{Capacity, Decision, Load, Snapshot, Wait, decide},
    fleet::Fleet,
    item::{Job, RetryPolicy, Standing},
    pause::{PauseRequest, Pauses, Scope},
    request::{Catalog, NewItem},
    secrets::Masker,
    settings::{Settings, Span, WorkerPool},
};
use codeybox_store::Result;
use fastrand::Rng;
use futures_util::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    Permits, Pool, Slot,
    dispatcher::{self, Outlook, Queue},
};
use crate::lock;

const MEMBERS: [&str; 2] = ["a", "b"];

struct World {
    began: Instant,
    pool: Pool,
    permits: Permits,
    changed: Notify,
    facts: Mutex<Facts>,
}

struct Facts {
    random: Rng,
    settings: Settings,
    items: Vec<WorkItem>,
    pauses: Pauses,
    ceiling: u32,
    panics: u32,
}

impl World {
    fn edit(&self, id: ItemId, change: impl FnOnce(&mut Edit)) {
        let mut facts = lock(&self.facts);
        let item = facts.items.iter_mut().find(|item| item.id == id).unwrap();
        let mut edit = Edit::new(item.clone(), self.clock());
        change(&mut edit);
        *item = edit.finish().0;
        self.changed.notify_one();
    }

    fn clock(&self) -> Time {
        Time::UNIX_EPOCH + self.began.elapsed()
    }

    fn some_time(&self) -> Duration {
        Duration::from_millis(lock(&self.facts).random.u64(..2000))
    }

    /// Like a worker's phases, each takes a sandbox that is destroyed in the background.
    async fn phases(self: &Arc<Self>) {
        for _ in 0..3 {
            let members = MEMBERS[lock(&self.facts).random.usize(..2)..].iter().map(|id| (*id).into()).collect();
            let permit = self.permits.request(members).await.unwrap();
            sleep(self.some_time()).await;
            if lock(&self.facts).random.u8(..20) == 0 {
                lock(&self.facts).panics += 1;
                std::panic::resume_unwind(Box::new("on purpose"));
            }
            tokio::spawn(sleep(self.some_time()).map(|()| drop(permit)));
        }
    }

    fn outlook(&self) -> Outlook {
        let facts = lock(&self.facts);
        let pace = self.pool.last_spawn_at().map(|at| at + facts.settings.worker_pool.min_spawn_interval.0);
        let (workers_busy, max_workers) = (self.pool.busy(), facts.settings.max_workers());
        let capacity = Capacity {
            workers_busy,
            max_workers,
            next_spawn_at: pace.filter(|at| *at > self.clock()),
            ..Capacity::default()
        };
        let mut projects = HashMap::<_, Load>::new();
        for item in &facts.items {
            let load = projects.entry(item.project_id.clone()).or_default();
            load.budget = facts.settings.project(&item.project_id).unwrap().budget.clone();
            match (item.standing, &item.job) {
                (Standing::InFlight, Job::Refactor) => load.refactor_in_flight = Some(item.id),
                (Standing::InFlight, _) => load.in_flight += 1,
                (Standing::Draining, _) => load.refactor_draining = Some(item.id),
                (Standing::Outside, _) => {}
            }
        }
        let heads = facts.items.iter().filter(|item| item.is_ready()).cloned().collect();
        let back = |item: &&WorkItem| {
            item.state == State::WaitingForAgentResume && facts.pauses.of_agent(&item.agent).is_none()
        };
        let woken = facts.items.iter().find(back).map(|_| Time::UNIX_EPOCH);
        let next_wake = facts.items.iter().filter_map(|item| item.wake_at).chain(woken).min();
        Outlook {
            heads,
            next_wake,
            snapshot: Snapshot {
                capacity,
                fleet: Fleet { pauses: facts.pauses.clone(), ..Fleet::default() },
                projects,
            },
        }
    }

    fn resize(&self) {
        let mut facts = lock(&self.facts);
        let workers = facts.random.u32(1..=6);
        facts.settings.worker_pool.max_concurrent_workers = Some(workers);
        facts.settings.worker_pool.min_spawn_interval = Span(Duration::from_millis(facts.random.u64(..2) * 300));
        facts.ceiling = facts.random.u32(1..=2 * workers);
        let capacities = MEMBERS.map(|id| (id.into(), facts.random.u32(1..=workers)));
        self.permits.resize(facts.ceiling, capacities);
        self.changed.notify_one();
    }

    fn add(&self) {
        let (mut facts, masker) = (lock(&self.facts), Masker::new(&[]).unwrap());
        let request = NewItem {
            project_id: facts.random.choice(["one", "two"]).unwrap().into(),
            title: "t".into(),
            prompt: "p".into(),
            priority: Some(facts.random.i32(0..3)),
            is_refactor: facts.random.u8(..8) == 0,
            ..NewItem::default()
        };
        let catalog =
            Catalog { absent: &Default::default(), settings: &facts.settings, agents: vec!["claude"], masker: &masker };
        let item = request.accept(&catalog, ItemId::random(), self.clock()).unwrap().finish().0;
        facts.items.push(item);
        self.changed.notify_one();
    }

    fn toggle_pause(&self) {
        let mut facts = lock(&self.facts);
        let scopes = [Scope::Queue, Scope::Project("one".parse().unwrap()), Scope::Agent("claude".into())];
        let (scope, request) =
            (facts.random.choice(scopes).unwrap(), PauseRequest { reason: Some("r".into()), ..Default::default() });
        match facts.pauses.0.pop() {
            Some(_) => {}
            None => facts.pauses.0.push(request.accept(scope, "test", self.clock()).unwrap()),
        }
        self.changed.notify_one();
    }
}

impl Queue for Arc<World> {
    fn now(&self) -> Time {
        self.clock()
    }

    fn rules(&self) -> WorkerPool {
        lock(&self.facts).settings.worker_pool.clone()
    }

    /// Changes can come between the look and the sleep, which is where a wake-up would be lost.
    async fn look(&self) -> Result<Outlook> {
        let outlook = self.outlook();
        if !matches!(decide(&outlook.heads, &outlook.snapshot), Decision::Start(_)) {
            sleep(self.some_time() / 20).await;
        }
        Ok(outlook)
    }

    async fn wake_due(&self) -> Result<()> {
        let pauses = self.outlook().snapshot.fleet.pauses;
        let items = lock(&self.facts).items.clone();
        for item in items {
            if item.wake_at.is_some_and(|at| at <= self.clock()) {
                self.edit(item.id, Edit::wake);
            } else if pauses.of_agent(&item.agent).is_none() {
                self.edit(item.id, Edit::agent_available);
            }
        }
        Ok(())
    }

    async fn defer(&self, item: WorkItem, wait: Wait) -> Result<()> {
        self.edit(item.id, |edit| edit.defer(wait));
        Ok(())
    }

    async fn start(&self, slot: Slot, _: Option<TimeDelta>) -> Result<()> {
        let (world, id) = (self.clone(), slot.occupant.item);
        let paced = self.pool.last_spawn_at().is_none_or(|at| at + self.rules().min_spawn_interval.0 <= self.clock());
        self.edit(id, |edit| assert!(edit.claim(slot.occupant.worker)));
        slot.note_spawn(self.clock());
        let Snapshot { capacity, projects, .. } = self.outlook().snapshot;
        assert!(paced && capacity.workers_busy <= capacity.max_workers);
        let facts = lock(&self.facts);
        for (project, load) in projects {
            let running = facts.items.iter().filter(|item| item.project_id == project && item.holder.is_some());
            assert!(load.refactor_in_flight.is_none() || running.count() <= 1, "a refactor does not run alone");
            assert!(project.as_str() != "two" || load.in_flight <= 2);
        }
        let policy = RetryPolicy::new(&facts.settings, 0.5);
        tokio::spawn(async move {
            let phases = std::panic::AssertUnwindSafe(world.phases()).catch_unwind();
            let halt = tokio::select! {
                biased;
                halt = slot.interrupted(|_| true) => Some(halt),
                ended = phases => ended.err().map(|_| Halt::NoProgress("panic".into())),
            };
            world.edit(id, |edit| match halt {
                Some(halt) => edit.halt(halt, &policy),
                None => edit.complete_control(),
            });
            // The slot comes back a little after the item does.
            sleep(world.some_time() / 20).await;
        });
        Ok(())
    }

    fn hold_spawn_until(&self, _: Option<Time>) {}

    async fn changed(&self) {
        self.changed.notified().await;
    }
}

async fn disturb(world: &World) {
    let mut before = (0, MEMBERS.map(|_| 0));
    let mut startable: Option<(Decision, Instant)> = None;
    for _ in 0..200 {
        let choice = lock(&world.facts).random.u8(..10);
        match choice {
            0..=4 => world.add(),
            5 => world.resize(),
            6 => world.toggle_pause(),
            _ => {
                let victim = lock(&world.facts).random.choice(world.pool.occupants());
                victim.into_iter().for_each(|slot| drop(world.pool.interrupt(slot.worker, Halt::Cancelled)));
            }
        }
        // Above a cap that was lowered, a count may only fall.
        for _ in 0..20 {
            let members = MEMBERS.map(|id| world.permits.member(id));
            assert!(world.permits.admitted() <= lock(&world.facts).ceiling.max(before.0));
            assert!(members.iter().zip(before.1).all(|(member, was)| member.in_flight <= member.capacity.max(was)));
            before = (world.permits.admitted(), members.map(|member| member.in_flight));
            let Outlook { heads, snapshot, .. } = world.outlook();
            let due = Some(decide(&heads, &snapshot)).filter(|decision| matches!(decision, Decision::Start(_)));
            startable = due.map(|due| startable.take().filter(|(was, _)| *was == due).unwrap_or((due, Instant::now())));
            assert!(
                startable.as_ref().is_none_or(|(_, since)| since.elapsed() < Duration::from_millis(500)),
                "a wake-up was lost"
            );
            sleep(world.some_time() / 20).await;
        }
        before = (world.permits.admitted(), MEMBERS.map(|id| world.permits.member(id).in_flight));
    }
    lock(&world.facts).pauses.0.clear();
    world.changed.notify_one();
    // Nothing signals the dispatcher from here on but its own workers.
    sleep(Duration::from_secs(24 * 3600)).await;
}

#[tokio::test(start_paused = true)]
async fn caps_hold_and_everything_ends_with_no_slot_or_permit_left() {
    let (mut panics, mut ends) = (0, HashMap::<_, u32>::new());
    for seed in 0..std::env::var("CODEYBOX_MODEL_SEEDS").map_or(30, |seeds| seeds.parse().unwrap()) {
        let projects = serde_json::json!({ "Projects": [
            { "Id": "one", "RepositoryUrl": "/1" },
            { "Id": "two", "RepositoryUrl": "/2", "Budget": { "MaxConcurrentForProject": 2 } },
        ]});
        let settings = Settings::read(projects, Path::new("/")).unwrap();
        let facts = Facts {
            random: Rng::with_seed(seed),
            settings,
            items: Vec::new(),
            pauses: Pauses::default(),
            ceiling: 0,
            panics,
        };
        let (pool, permits, changed) = Default::default();
        let world = Arc::new(World { began: Instant::now(), pool, permits, changed, facts: Mutex::new(facts) });
        world.resize();
        tokio::select! {
            biased;
            why = dispatcher::run(&world, &world.pool) => panic!("seed {seed}: {why}"),
            () = disturb(&world) => {}
        }
        let facts = lock(&world.facts);
        assert_eq!((world.pool.busy(), world.permits.admitted()), (0, 0), "seed {seed}");
        assert_eq!(facts.items.iter().find(|item| !item.state.is_terminal()), None, "seed {seed}");
        facts.items.iter().for_each(|item| *ends.entry(item.state).or_default() += 1);
        panics = facts.panics;
    }
    assert!(panics > 0 && ends[&State::Done] > 0 && ends[&State::Cancelled] > 0);
}

/// A store whose gate is held at each look: excusably or not, as listed.
struct HeldGate(Mutex<std::vec::IntoIter<bool>>);

impl Queue for HeldGate {
    fn now(&self) -> Time {
        Time::UNIX_EPOCH
    }

    fn rules(&self) -> WorkerPool {
        WorkerPool { max_consecutive_dispatch_gate_timeouts_before_escalation: 3, ..WorkerPool::default() }
    }

    async fn look(&self) -> Result<Outlook> {
        Ok(Outlook { heads: Vec::new(), snapshot: Snapshot::default(), next_wake: Some(Time::UNIX_EPOCH) })
    }

    async fn wake_due(&self) -> Result<()> {
        Err(codeybox_store::Error::Busy { holder: "VACUUM".into(), excused: lock(&self.0).next().unwrap() })
    }

    async fn defer(&self, _: WorkItem, _: Wait) -> Result<()> {
        unreachable!("there are no items")
    }

    async fn start(&self, _: Slot, _: Option<TimeDelta>) -> Result<()> {
        unreachable!("there are no items")
    }

    fn hold_spawn_until(&self, _: Option<Time>) {}

    async fn changed(&self) {}
}

#[tokio::test(start_paused = true)]
async fn maintenance_counts_towards_escalation_only_past_its_budget() {
    let (gate, began) = (HeldGate(Mutex::new([&[true; 20][..], &[false; 3]].concat().into_iter())), Instant::now());
    assert_eq!(
        dispatcher::run(&gate, &Pool::default()).await,
        "3 pickups in a row found the write gate held, last by VACUUM"
    );
    assert_eq!(began.elapsed().as_secs(), 22);
}
