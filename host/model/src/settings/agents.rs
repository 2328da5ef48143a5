//! The agents, their accounts, the classes that choose between them, and their prices.

use std::{collections::BTreeMap, fmt, path::PathBuf};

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
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        pub struct $name {
            $($(#[$key_doc])* pub $key: $type,)*
            token_environment_variable: Option<String>,
            pub(super) credential_file_path: Option<PathBuf>,
            auth_json_environment_variable: Option<String>,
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
        /// With none, the plugin of the agent's own name.
        plugin: Option<String>,
        base_url: Option<Url>,
        model: Option<String>,
        #[serde(default)]
        config: Map<String, Value>,
        /// The plugin of the CLI that a general one, such as a protocol's, is driving.
        behaves_like: Option<String>,
    }
);

with_login!(
    /// One of several accounts of an agent. Its route key is `Agent/Id`.
    AgentInstance { agent: String, id: String }
);

with_login!(
    /// One that names a credential also defines its instance.
    ClassMember {
        agent: String,
        instance_id: Option<String>,
        model_id: Option<String>,
        quality_score: u32,
        #[serde(default)]
        billing: Billing,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AgentClass {
    pub id: String,
    pub display_name: Option<String>,
    pub members: Vec<ClassMember>,
}

/// In order of preference.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Billing {
    #[default]
    Subscription,
    PayPerApi,
}

section!(AgentConcurrency { members: BTreeMap<String, RouteCap> = BTreeMap::new() });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RouteCap {
    pub max_concurrent: u32,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Price {
    pub input: f64,
    /// With none, this and the next are the price of other input.
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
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
