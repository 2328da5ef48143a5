//! The limits that every call into a plugin runs under.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::{
    Config, Engine, Store, StoreLimits, StoreLimitsBuilder, UpdateDeadline,
    component::{Linker, ResourceTable},
};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView, p2::pipe::MemoryOutputPipe};

use crate::{Error, Plugin, Result, provider::Grants};

const MAX_MEMORY_BYTES: usize = 128 << 20;
const MAX_STDERR_BYTES: usize = 4096;
const TICK: Duration = Duration::from_millis(10);
/// Five seconds of computing. Time spent waiting for the host, or for a turn on a busy machine, does not count.
const MAX_TICKS: u32 = 500;

pub struct Wasm {
    pub engine: Engine,
    /// WASI alone, so an agent that imports a capability does not link.
    pub agents: Linker<State<()>>,
    pub providers: Linker<State<Grants>>,
    clock: Clock,
}

pub struct State<G> {
    pub grants: G,
    wasi: WasiCtx,
    table: ResourceTable,
    limits: StoreLimits,
    stderr: MemoryOutputPipe,
    ticks: u32,
}

impl<G: Send> WasiView for State<G> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl Wasm {
    pub fn new() -> Result<Self> {
        let build = || -> wasmtime::Result<Self> {
            let engine = Engine::new(Config::new().epoch_interruption(true))?;
            let (mut agents, mut providers) = (Linker::new(&engine), Linker::new(&engine));
            wasmtime_wasi::p2::add_to_linker_async(&mut agents)?;
            wasmtime_wasi::p2::add_to_linker_async(&mut providers)?;
            Grants::link(&mut providers)?;
            Ok(Self { clock: Clock::start(&engine)?, engine, agents, providers })
        };
        build().map_err(|error| Error::Invalid(format!("cannot start the WebAssembly runtime: {error:#}")))
    }

    /// WASI with no files, sockets or environment.
    pub fn store<G: Send + 'static>(&self, grants: G) -> Store<State<G>> {
        let stderr = MemoryOutputPipe::new(MAX_STDERR_BYTES);
        let mut wasi = WasiCtx::builder();
        wasi.stderr(stderr.clone()).allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        let limits = StoreLimitsBuilder::new().memory_size(MAX_MEMORY_BYTES).memories(2).table_elements(100_000);
        let limits = limits.tables(16).instances(64).trap_on_grow_failure(true).build();
        let state = State { grants, wasi: wasi.build(), table: ResourceTable::new(), limits, stderr, ticks: 0 };
        let mut store = Store::new(&self.engine, state);
        store.limiter(|state| &mut state.limits);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().ticks += 1;
            wasmtime::ensure!(store.data().ticks <= MAX_TICKS, "it computed for more than {:?}", TICK * MAX_TICKS);
            Ok(UpdateDeadline::Yield(1))
        });
        store
    }

    /// Readies `store` for one call. The call's future goes to [`Call::finish`].
    pub fn begin<'a, G>(&'a self, plugin: &'a Plugin, store: &mut Store<State<G>>, deadline: Duration) -> Call<'a> {
        store.data_mut().ticks = 0;
        store.set_epoch_deadline(1);
        if self.clock.calls.fetch_add(1, Ordering::SeqCst) == 0 {
            self.clock.thread.unpark();
        }
        Call { plugin, clock: &self.clock, stderr: store.data().stderr.clone(), deadline }
    }
}

pub struct Call<'a> {
    plugin: &'a Plugin,
    clock: &'a Clock,
    stderr: MemoryOutputPipe,
    deadline: Duration,
}

impl Call<'_> {
    pub async fn finish<T>(self, call: impl Future<Output = wasmtime::Result<T>>) -> Result<T> {
        let cause = match tokio::time::timeout(self.deadline, call).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.root_cause().to_string(),
            Err(_) => format!("it did not answer within {:?}", self.deadline),
        };
        // A panic's message goes to stderr; the trap that follows says only "unreachable".
        let stderr = self.stderr.contents();
        let said: Vec<_> =
            str::from_utf8(&stderr).unwrap_or_default().lines().filter(|l| !l.is_empty()).take(2).collect();
        let said = if said.is_empty() { String::new() } else { format!(" ({})", said.join(" ")) };
        let id = &self.plugin.manifest().id;
        Err(Error::Plugin(format!("plugin {id} failed: {cause}{said}. Update or replace the plugin")))
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.clock.calls.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Advances the engine's epoch while any call runs, and sleeps otherwise, so that an idle service is idle.
struct Clock {
    calls: Arc<AtomicUsize>,
    thread: Thread,
}

impl Clock {
    fn start(engine: &Engine) -> std::io::Result<Self> {
        let calls = Arc::<AtomicUsize>::default();
        let (engine, running) = (engine.weak(), calls.clone());
        let tick = move || {
            loop {
                if running.load(Ordering::SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                let Some(engine) = engine.upgrade() else { return };
                engine.increment_epoch();
            }
        };
        Ok(Self { calls, thread: thread::Builder::new().name("plugin-clock".into()).spawn(tick)?.thread().clone() })
    }
}
