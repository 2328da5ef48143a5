//! Agent plugins, as the engine sees them.

use std::time::Duration;

use bindings::AgentPlugin;
pub use bindings::exports::codeybox::plugin::agent::{
    Account, Event as AgentEvent, Launch, Outcome, Quota, Scope as UsageScope, Source, Turn, Usage,
};
use codeybox_model::manifest::stays_inside;
use wasmtime::Store;

use crate::{
    Error, Plugin, Result, Runtime,
    instance::{State, brief},
};

pub(crate) mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit", world: "agent-plugin", exports: { default: async } });
}

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Agent {
    runtime: Runtime,
    pub(crate) plugin: Plugin,
}

/// The plugin instance that follows one run of the CLI.
pub struct AgentRun {
    agent: Agent,
    store: Store<State<()>>,
    exports: AgentPlugin,
}

impl Runtime {
    pub fn agent(&self, plugin: &Plugin) -> Agent {
        Agent { runtime: self.clone(), plugin: plugin.clone() }
    }
}

impl Agent {
    pub async fn start(&self, turn: &Turn) -> Result<(AgentRun, Launch)> {
        let (wasm, component) = (&self.runtime.0.wasm, self.plugin.component(&self.runtime).await?);
        let mut store = wasm.store(());
        let call = wasm.begin(&self.plugin, &mut store, DEADLINE).finish(async {
            let exports = AgentPlugin::instantiate_async(&mut store, component, &wasm.agents).await?;
            let launch = exports.codeybox_plugin_agent().call_start(&mut store, turn).await?;
            Ok((exports, launch))
        });
        let (exports, launch) = call.await?;
        let id = &self.plugin.manifest().id;
        let launch = launch.map_err(|why| Error::Invalid(format!("plugin {id}: {}", brief(&why))))?;
        if launch.argv.is_empty() {
            return Err(Error::Plugin(format!("plugin {id} named no program to run")));
        }
        if let Some(file) = launch.files.iter().find(|file| !stays_inside(&file.path)) {
            return Err(Error::Plugin(format!(
                "plugin {id} may not write {:?}, which is outside HOME",
                brief(&file.path)
            )));
        }
        Ok((AgentRun { agent: self.clone(), store, exports }, launch))
    }
}

impl AgentRun {
    pub async fn read(&mut self, source: Source, lines: &str) -> Result<Vec<AgentEvent>> {
        let call = self.agent.runtime.0.wasm.begin(&self.agent.plugin, &mut self.store, DEADLINE);
        call.finish(self.exports.codeybox_plugin_agent().call_read(&mut self.store, source, lines)).await
    }

    pub async fn finish(mut self, exit_code: Option<u8>) -> Result<Outcome> {
        let call = self.agent.runtime.0.wasm.begin(&self.agent.plugin, &mut self.store, DEADLINE);
        call.finish(self.exports.codeybox_plugin_agent().call_finish(&mut self.store, exit_code)).await
    }
}
