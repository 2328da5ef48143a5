//! The agents, their accounts, the classes that choose between them, and their prices.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::{Argv, Settings, named};
use crate::pause::split_route;

pub const MAX_QUALITY_SCORE: u32 = 200;

/// Declares a section that can also say where a credential is.
macro_rules! with_login {
    ($(#[$doc:meta])* $name:ident { $($(#[$key_doc:meta])* $key:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "PascalCase")]
        pub struct $name {
            $($(#[$key_doc])* pub $key: $type,)*
            /// The variable that holds a key or a token. Set at most one of this, `CredentialFilePath` and
            /// `AuthJsonEnvironmentVariable`. With none, an instance has its agent's credential, and an agent that of
            /// its plugin's usual variables.
            token_environment_variable: Option<String>,
            /// A login file, which is read afresh for each run and never written. None is read unless it is named here.
            pub(super) credential_file_path: Option<PathBuf>,
            /// The variable that holds a login's JSON.
            auth_json_environment_variable: Option<String>,
            /// A command that renews the file at `CredentialFilePath`, such as a short run of the CLI itself. It runs
            /// on the host.
            login_refresh_argv: Option<Argv>,
        }

        impl $name {
            pub fn login(&self) -> LoginKeys {
                let variable = self.token_environment_variable.clone().map(CredentialSource::Variable);
                let file = self.credential_file_path.clone().map(CredentialSource::LoginFile);
                let json = self.auth_json_environment_variable.clone().map(CredentialSource::LoginVariable);
                let sources = [variable, file, json].into_iter().flatten().collect();
                LoginKeys { sources, refresh: self.login_refresh_argv.clone() }
            }
        }
    };
}

with_login!(
    #[derive(Default)]
    AgentEntry {
        /// The agent plugin. With none, that of the agent's own name.
        plugin: Option<String>,
        /// Another address for the model API, in the form that the CLI's own variable takes, such as
        /// `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL`. With none, that variable if it is set, else the plugin's own
        /// address.
        base_url: Option<Url>,
        /// Passed to the CLI. The `command` agent gets it as `CODEYBOX_MODEL`.
        model: Option<String>,
        /// The plugin's settings, laid over `Plugins.ID.Config`.
        #[serde(default)]
        config: Map<String, Value>,
        /// For `acp` and `command`: the plugin whose credentials, history and instruction files apply.
        behaves_like: Option<String>,
    }
);

with_login!(
    /// One of several accounts of an agent. Its route key is `Agent/Id`.
    AgentInstance {
        /// The agent that this is an account of.
        agent: String,
        /// 1 to 64 letters, digits, `_` or `-`. The instance's route key is `AGENT/ID`.
        id: String
    }
);

with_login!(
    /// One that names a credential also defines its instance.
    ClassMember {
        /// The agent's name.
        agent: String,
        /// One of that agent's instances. A member that names a credential needs this, and so defines the instance.
        instance_id: Option<String>,
        /// With none, the agent's `Model`.
        model_id: Option<String>,
        /// From 0 to 200. The highest is tried first, and one under an item's `minModelScore` is left out.
        quality_score: u32,
        /// At the same `QualityScore`, `Subscription` is tried before `PayPerApi`.
        #[serde(default)]
        billing: Billing,
        /// What an item's `requiredCapabilities` can ask for. If any member has `audit`, only those that have it
        /// review.
        #[serde(default)]
        capabilities: Vec<String>,
    }
);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoginKeys {
    sources: Vec<CredentialSource>,
    pub refresh: Option<Argv>,
}

/// Where the operator has said that an account's credential is.
#[derive(Debug, Clone, PartialEq)]
pub enum CredentialSource {
    Variable(String),
    LoginFile(PathBuf),
    LoginVariable(String),
}

/// An account of an agent, wherever the settings define it.
#[derive(Debug, PartialEq)]
pub struct Instance {
    pub agent: String,
    pub id: String,
    pub login: LoginKeys,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct AgentClass {
    /// What `DefaultAgentClass` and an item's `agentClassId` name. 1 to 200 bytes.
    pub id: String,
    /// A name for people.
    pub display_name: Option<String>,
    /// The agents to choose from. At least one.
    pub members: Vec<ClassMember>,
}

/// In order of preference.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Billing {
    #[default]
    Subscription,
    PayPerApi,
}

section!(AgentConcurrency {
    /// Caps by agent, or by an instance's route key. An instance with no cap has, for itself alone, its agent's.
    members: BTreeMap<String, RouteCap> = BTreeMap::new()
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct RouteCap {
    /// Runs at once. 1 or more.
    pub max_concurrent: u32,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Price {
    /// US dollars for a million tokens of input.
    pub input: f64,
    /// For a million that are read from the cache. With none, as `Input`.
    pub cached_input: Option<f64>,
    /// For a million that are written to the cache. With none, as `Input`.
    pub cache_write: Option<f64>,
    /// For a million tokens of output.
    pub output: f64,
}

impl LoginKeys {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn source(&self) -> Result<Option<CredentialSource>, &'static str> {
        match (&self.sources[..], &self.refresh) {
            ([_, _, ..], _) => {
                Err("set only one of TokenEnvironmentVariable, CredentialFilePath and AuthJsonEnvironmentVariable")
            }
            ([CredentialSource::LoginFile(_)], _) | (_, None) => Ok(self.sources.first().cloned()),
            _ => Err("LoginRefreshArgv renews a login file; set CredentialFilePath, or remove it"),
        }
    }
}

/// A variable's name is not repeated, because people put the token itself there.
impl fmt::Display for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(_) => f.write_str("the variable that TokenEnvironmentVariable names"),
            Self::LoginVariable(_) => f.write_str("the variable that AuthJsonEnvironmentVariable names"),
            Self::LoginFile(path) => path.display().fmt(f),
        }
    }
}

impl Instance {
    pub fn route(&self) -> String {
        format!("{}/{}", self.agent, self.id)
    }
}

impl ClassMember {
    pub fn route(&self) -> String {
        self.instance_id.as_ref().map_or(self.agent.clone(), |id| format!("{}/{id}", self.agent))
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|tag| tag.eq_ignore_ascii_case(capability))
    }
}

impl Settings {
    /// Those of `AgentInstances`, and those that members define. A member that lacks an `InstanceId` gives an empty id.
    pub fn instances(&self) -> Vec<Instance> {
        let listed = self.agent_instances.iter();
        let mut all = Vec::from_iter(listed.map(|one| Instance {
            agent: one.agent.clone(),
            id: one.id.clone(),
            login: one.login(),
        }));
        for member in self.agent_classes.iter().flat_map(|class| &class.members) {
            let id = member.instance_id.clone().unwrap_or_default();
            let instance = Instance { agent: member.agent.clone(), id, login: member.login() };
            all.extend((!instance.login.is_empty() && !all.contains(&instance)).then_some(instance));
        }
        all
    }

    pub(super) fn login_files(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        let members = self.agent_classes.iter_mut().flat_map(|class| &mut class.members);
        let of_agents = self.agents.values_mut().map(|entry| &mut entry.credential_file_path);
        let of_instances = self.agent_instances.iter_mut().map(|instance| &mut instance.credential_file_path);
        of_agents.chain(of_instances).chain(members.map(|member| &mut member.credential_file_path))
    }

    pub fn agent_class(&self, id: &str) -> Option<&AgentClass> {
        self.agent_classes.iter().find(|class| class.id.eq_ignore_ascii_case(id))
    }

    /// An instance with no cap of its own gets, for itself alone, that of its agent.
    pub fn route_cap(&self, route: &str) -> Option<u32> {
        let caps = &self.agent_concurrency.members;
        named(caps, route).or_else(|| named(caps, split_route(route).0)).map(|(_, cap)| cap.max_concurrent)
    }
}
