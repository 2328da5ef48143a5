//! What makes a plugin that computes give way now and then.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(10);

/// Advances the engine's epoch while any call runs, and sleeps otherwise, so that an idle service is idle.
pub struct Clock {
    calls: Arc<AtomicUsize>,
    thread: Thread,
}

impl Clock {
    pub fn start(engine: &Engine) -> std::io::Result<Self> {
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

    /// It ticks for as long as any of these lives.
    pub fn run(&self) -> Running<'_> {
        if self.calls.fetch_add(1, Ordering::SeqCst) == 0 {
            self.thread.unpark();
        }
        Running(self)
    }
}

pub struct Running<'a>(&'a Clock);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Ordering::SeqCst);
    }
}
