//! The limits that every call into a plugin runs under.

mod clock;
mod log;

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use clock::{Clock, Running};
use codeybox_model::text::Excerpt;
use log::Log;
use rustix::time::{ClockId, clock_gettime};
use wasmtime::{
    Config, Engine, ResourceLimiter, Store, Trap, UpdateDeadline,
    component::{Linker, ResourceTable, ResourceTableError},
};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::{Error, Plugin, Result, provider::Grants};

const MAX_MEMORY_BYTES: usize = 128 << 20;
const MAX_TABLE_ELEMENTS: usize = 100_000;
/// What one answer, or one call to the host, may carry.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_HANDLES: usize = 1000;
/// Time spent waiting for the host, or for a turn on a busy machine, does not count.
const MAX_COMPUTING: Duration = Duration::from_secs(5);
const MAX_MESSAGE_BYTES: usize = 4096;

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
    limits: Limits,
    log: Log,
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
        let (log, mut wasi, mut table) = (Log::default(), WasiCtx::builder(), ResourceTable::new());
        wasi.stdout(log.clone()).stderr(log.clone()).max_random_size(1 << 20);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        table.set_max_capacity(MAX_HANDLES);
        let state = State { grants, wasi: wasi.build(), table, limits: Limits::default(), log };
        let mut store = Store::new(&self.engine, state);
        store.limiter(|state| &mut state.limits);
        store.set_hostcall_fuel(MAX_REPLY_BYTES);
        // Above the table's limit, whose error can be told by its type. This one is for handles of the plugin's own.
        store.set_max_component_handles(2 * MAX_HANDLES);
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::Yield(1)));
        store
    }

    /// Readies `store` for one call. The call's future goes to [`Call::finish`].
    pub fn begin<'a, G>(&'a self, plugin: &'a Plugin, store: &mut Store<State<G>>, deadline: Duration) -> Call<'a> {
        store.set_epoch_deadline(1);
        Call { plugin, _clock: self.clock.run(), log: store.data().log.clone(), deadline }
    }
}

pub struct Call<'a> {
    plugin: &'a Plugin,
    _clock: Running<'a>,
    log: Log,
    deadline: Duration,
}

impl Call<'_> {
    pub async fn finish<T>(self, call: impl Future<Output = wasmtime::Result<T>>) -> Result<T> {
        let ended = tokio::time::timeout(self.deadline, within_computing_limit(call)).await;
        let (id, said) = (&self.plugin.manifest().id, self.log.take());
        said.lines().for_each(|line| tracing::debug!(plugin = id, ?line, "a plugin printed"));
        let cause = match ended {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => cause_of(&error, &said),
            Err(_) => format!("it did not answer within {:?}", self.deadline),
        };
        Err(Error::Plugin(format!("plugin {id} failed: {cause}. Update or replace the plugin")))
    }
}

/// A plugin's own message, cut to what an item's record can hold.
pub fn brief(message: &str) -> String {
    Excerpt::of(message, MAX_MESSAGE_BYTES)
}

fn cause_of(error: &wasmtime::Error, said: &str) -> String {
    let cause = error.root_cause().to_string();
    if let Some(ResourceTableError::Full) = error.downcast_ref() {
        format!("it holds more than {MAX_HANDLES} handles")
    } else if cause.contains("fuel allocated for hostcalls") {
        // wasmtime has no public type for this error.
        format!("it answered with more than {} MiB", MAX_REPLY_BYTES >> 20)
    } else if let (Some(Trap::UnreachableCodeReached), false) = (error.downcast_ref(), said.trim().is_empty()) {
        // A panic's message is printed, and the trap that follows says only "unreachable".
        let lines = said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("note: "));
        let lines = Vec::from_iter(lines);
        format!("it panicked ({})", Excerpt::of(&lines[lines.len().saturating_sub(2)..].join(" "), 500))
    } else {
        cause
    }
}

async fn within_computing_limit<T>(call: impl Future<Output = wasmtime::Result<T>>) -> wasmtime::Result<T> {
    let thread_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (mut call, mut spent) = (pin!(call), Duration::ZERO);
    poll_fn(|context| {
        let before = thread_time();
        let polled = call.as_mut().poll(context);
        if polled.is_pending() {
            spent += thread_time().saturating_sub(before);
        }
        match polled {
            Poll::Pending if spent > MAX_COMPUTING => {
                Poll::Ready(Err(wasmtime::format_err!("it computed for more than {MAX_COMPUTING:?}")))
            }
            polled => polled,
        }
    })
    .await
}

/// Sums over all of an instance's memories and tables, since a component may have several.
#[derive(Default)]
struct Limits {
    memory_bytes: usize,
    table_elements: usize,
}

impl ResourceLimiter for Limits {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(desired - current);
        wasmtime::ensure!(
            self.memory_bytes <= MAX_MEMORY_BYTES,
            "it asked for more than {} MiB of memory",
            MAX_MEMORY_BYTES >> 20
        );
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired - current);
        wasmtime::ensure!(
            self.table_elements <= MAX_TABLE_ELEMENTS,
            "its tables grew past {MAX_TABLE_ELEMENTS} elements"
        );
        Ok(true)
    }

    fn instances(&self) -> usize {
        128
    }

    fn memories(&self) -> usize {
        4
    }

    fn tables(&self) -> usize {
        32
    }
}
