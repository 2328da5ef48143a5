//! What a plugin says about itself. It is read from the `.wasm` file without running any of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{credential::Credential, ids::is_word, network::HostRule, settings::lenient};

/// The custom section that holds the manifest, as JSON.
pub const SECTION: &str = "codeybox-manifest";

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Manifest {
    pub id: String,
    pub version: String,
    pub description: String,
    #[serde(default)]
    pub settings: BTreeMap<String, Setting>,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Agent(AgentNeeds),
    Provider(ProviderNeeds),
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentNeeds {
    /// The command that installs the agent's program.
    pub install: Option<String>,
    /// The first that the host has is used.
    #[serde(default)]
    pub credentials: Vec<Credential>,
    /// Public hosts that the program reaches without a credential of ours.
    #[serde(default)]
    pub hosts: Vec<HostRule>,
    /// Paths under HOME that hold what the program needs to resume a turn.
    #[serde(default)]
    pub history: Vec<String>,
    /// The files and directories of a checkout, at any depth, from which the program takes instructions, hooks or
    /// settings. A reviewer gets the base's, so that the work under review cannot steer it.
    #[serde(default)]
    pub steered_by: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderNeeds {
    pub isolation: Isolation,
    /// The host programs that it may start.
    #[serde(default)]
    pub programs: Vec<String>,
    /// The service's variables that those programs get.
    #[serde(default)]
    pub environment: Vec<String>,
    pub api: Option<ProviderApi>,
    /// Whether it keeps files in a private directory.
    #[serde(default)]
    pub storage: bool,
    /// Whether a service that runs as root must start its programs, and own its files, as the sandbox user.
    #[serde(default)]
    pub unprivileged: bool,
}

/// An HTTP API that takes a bearer token.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderApi {
    pub url: url::Url,
    /// The service's variables that may hold the token.
    pub from: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    None,
    Namespaces,
    /// A virtual machine or a container, with programs of its own.
    Guest,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Setting {
    #[serde(rename = "type")]
    pub shape: Shape,
    pub description: String,
    #[serde(default)]
    pub required: bool,
    pub default: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    String,
    Count,
    Boolean,
    StringList,
    StringMap,
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let manifest: Self = serde_json::from_slice(json).map_err(|error| format!("its manifest is wrong: {error}"))?;
        if !is_word(&manifest.id) {
            return Err("its manifest's id must be 1 to 64 letters, digits, '_' or '-'".into());
        }
        Ok(manifest)
    }

    /// Whether `given` has every setting that is required.
    pub fn is_satisfied_by(&self, given: &Map<String, Value>) -> bool {
        let has = |name: &str| given.keys().any(|key| key.eq_ignore_ascii_case(name));
        self.settings.iter().all(|(name, setting)| !setting.required || has(name))
    }

    /// Checks an operator's `Config` block, found at the key `at`, and returns it as the plugin will see it:
    /// keys in the manifest's spelling, values of the declared types, defaults filled in.
    pub fn configure(&self, given: &Map<String, Value>, at: &str) -> Result<Value, String> {
        if let Some(key) = given.keys().find(|key| !self.settings.keys().any(|name| name.eq_ignore_ascii_case(key))) {
            let known: Vec<_> = self.settings.keys().map(String::as_str).collect();
            return Err(format!("{at}: {}", lenient::unknown_key(key, &known)));
        }
        let mut config = Map::new();
        for (name, setting) in &self.settings {
            let value = given.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
            match value.map(|(_, value)| value).or(setting.default.as_ref()) {
                Some(value) => config.insert(name.clone(), setting.shape.convert(value, &format!("{at}.{name}"))?),
                None if setting.required => return Err(format!("{at}.{name} is missing. {}", setting.description)),
                None => None,
            };
        }
        Ok(config.into())
    }
}

impl Shape {
    fn convert(self, value: &Value, at: &str) -> Result<Value, String> {
        Ok(match self {
            Self::String => lenient::read::<String>(value, at)?.into(),
            Self::Count => lenient::read::<u32>(value, at)?.into(),
            Self::Boolean => lenient::read::<bool>(value, at)?.into(),
            Self::StringList => lenient::read::<Vec<String>>(value, at)?.into(),
            Self::StringMap => lenient::read::<BTreeMap<String, String>>(value, at)?.into_iter().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_block_is_held_to_the_manifest() {
        let manifest = json!({"id": "x", "version": "1", "description": "", "kind": {"agent": {}}, "settings": {
            "Argv": {"type": "string-list", "description": "The command.", "required": true},
            "Size": {"type": "count", "description": "", "default": 7}}});
        let manifest = Manifest::parse(manifest.to_string().as_bytes()).unwrap();
        let configure = |given: Value| manifest.configure(given.as_object().unwrap(), "Config");
        assert_eq!(configure(json!({"ARGV": ["a", 1]})), Ok(json!({"Argv": ["a", "1"], "Size": 7})));
        assert_eq!(configure(json!({})), Err("Config.Argv is missing. The command.".into()));
        assert!(configure(json!({"Argv": [], "Sise": 1})).unwrap_err().contains("'Sise'"));
        assert!(configure(json!({"Argv": [], "Size": "big"})).unwrap_err().starts_with("Config.Size: "));
    }
}
