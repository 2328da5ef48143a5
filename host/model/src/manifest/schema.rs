//! The settings that a plugin declares, and holding an operator's `Config` to them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Manifest;
use crate::settings::{lenient, named};

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Setting {
    #[serde(rename = "type")]
    pub shape: Shape,
    pub description: String,
    #[serde(default)]
    pub required: bool,
    pub default: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize, strum::Display, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Shape {
    String,
    Count,
    Boolean,
    StringList,
    StringMap,
}

impl Manifest {
    /// Whether `given` has every setting that is required.
    pub fn is_satisfied_by(&self, given: &Map<String, Value>) -> bool {
        let has = |name: &str| given.keys().any(|key| key.eq_ignore_ascii_case(name));
        self.settings.iter().all(|(name, setting)| !setting.required || has(name))
    }

    /// Checks the keys that are there, and not that none is missing.
    pub fn check_given(&self, given: &Map<String, Value>, at: &str) -> Result<(), String> {
        given.iter().try_for_each(|(key, value)| match named(&self.settings, key) {
            Some(_) if value.is_null() => Ok(()),
            Some((name, setting)) => setting.shape.convert(value, &format!("{at}.{name}")).map(drop),
            None => {
                let known = Vec::from_iter(self.settings.keys().map(String::as_str));
                Err(format!("{at}: {}", lenient::unknown_key(key, &known)))
            }
        })
    }

    /// Checks an operator's `Config` block, found at the key `at`, and returns it as the plugin will see it:
    /// keys in the manifest's spelling, values of the declared types, defaults filled in.
    pub fn configure(&self, given: &Map<String, Value>, at: &str) -> Result<Value, String> {
        self.check_given(given, at)?;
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
    pub fn is_plural(self) -> bool {
        matches!(self, Self::StringList | Self::StringMap)
    }

    pub(super) fn convert(self, value: &Value, at: &str) -> Result<Value, String> {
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
        let manifest = json!({"id": "x", "version": "1", "description": "An agent.", "kind": {"agent": {}}, "settings": {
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
