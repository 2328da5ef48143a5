//! Agent plugins. `wit/agent.wit` documents the types.

pub mod cli;
#[cfg(not(target_family = "wasm"))]
pub mod recording;
#[cfg(not(target_family = "wasm"))]
pub mod testing;

use std::{any::Any, cell::RefCell, marker::PhantomData};

use bindings::exports::codeybox::plugin::agent::Guest;
pub use bindings::exports::codeybox::plugin::agent::{
    Account, Event, HomeFile, Launch, Outcome, Quota, Scope, Source, ToolCall, ToolResult, Turn, Usage,
};
use serde::de::DeserializeOwned;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "agent-plugin",
        pub_export_macro: true,
        export_macro_name: "export_agent_world",
        additional_derives: [PartialEq],
    });
}

/// One run of a coding CLI.
pub trait Agent: Sized + 'static {
    /// The manifest's `settings`.
    type Settings: DeserializeOwned;

    fn start(turn: Turn, settings: Self::Settings) -> Result<(Self, Launch), String>;

    /// Reads one line of output, without its newline.
    fn line(&mut self, source: Source, line: &str, events: &mut Vec<Event>);

    fn finish(self, exit_code: Option<u8>) -> Outcome;

    /// Reads many lines at once. Override it where they need not be told apart.
    fn lines(&mut self, source: Source, lines: String) -> Vec<Event> {
        let mut events = Vec::new();
        lines.lines().for_each(|line| self.line(source, line, &mut events));
        events
    }
}

impl Turn {
    /// Whether the credential in use has this `name`.
    pub fn uses(&self, credential: &str) -> bool {
        self.account.as_ref().is_some_and(|account| account.credential == credential)
    }
}

impl Account {
    /// One of the credential's `login.extra` values.
    pub fn extra(&self, name: &str) -> Option<&str> {
        self.extra.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

impl Usage {
    /// No tokens.
    pub fn new(scope: Scope, model: Option<&str>) -> Self {
        let model = model.map(Into::into);
        Self { model, input_tokens: 0, cached_input_tokens: 0, cache_write_tokens: 0, output_tokens: 0, scope }
    }

    /// Corrects figures whose input includes the cache's share.
    pub fn cache_apart(self) -> Self {
        let cache = self.cached_input_tokens.saturating_add(self.cache_write_tokens);
        Self { input_tokens: self.input_tokens.saturating_sub(cache), ..self }
    }
}

impl Launch {
    /// Runs `argv` with `stdin`, which is then closed.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>, stdin: String) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self { argv, env: Vec::new(), files: Vec::new(), stdin, keep_stdin_open: false }
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.argv.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Adds a file at `path` under HOME.
    pub fn file(mut self, path: impl Into<String>, content: impl ToString) -> Self {
        self.files.push(HomeFile { path: path.into(), content: content.to_string() });
        self
    }

    /// Adds `flag` and its value, if there is one.
    pub fn option(self, flag: &str, value: Option<String>) -> Self {
        self.args(value.into_iter().flat_map(|value| [flag.into(), value]))
    }
}

/// Makes `$agent` the plugin that this crate builds.
#[macro_export]
macro_rules! export_agent {
    ($agent:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Plugin = $crate::agent::Exported<$agent>;
    $crate::agent::bindings::export_agent_world!(Plugin with_types_in $crate::agent::bindings);
        };
    };
}

#[doc(hidden)]
pub struct Exported<A>(PhantomData<A>);

thread_local! {
    static RUNNING: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

impl<A: Agent> Guest for Exported<A> {
    fn start(turn: Turn) -> Result<Launch, String> {
        let settings = serde_json::from_str(&turn.settings).map_err(|error| error.to_string())?;
        let (agent, launch) = A::start(turn, settings)?;
        RUNNING.set(Some(Box::new(agent)));
        Ok(launch)
    }

    fn read(source: Source, lines: String) -> Vec<Event> {
        let read = |agent: &mut Option<Box<dyn Any>>| Some(agent.as_mut()?.downcast_mut::<A>()?.lines(source, lines));
        RUNNING.with_borrow_mut(read).unwrap_or_default()
    }

    fn finish(exit_code: Option<u8>) -> Outcome {
        let agent = RUNNING.take().and_then(|agent| agent.downcast::<A>().ok());
        agent.map_or(Outcome::Failed("the agent was never started".into()), |agent| agent.finish(exit_code))
    }
}
