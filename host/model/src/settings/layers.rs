//! Turns a config file and `CodeyBox__` variables into one tree of values. Variables win.

use jsonc_parser::{CollectOptions, ParseOptions, ast, common::Ranged};
use serde_json::{Map, Value};

const ROOT: &str = "CodeyBox";

/// The tree under `CodeyBox` in a config file.
pub fn from_file(text: &str) -> Result<Value, String> {
    let options =
        ParseOptions { allow_missing_commas: false, allow_loose_object_property_names: false, ..Default::default() };
    let text = text.trim_start_matches('\u{feff}');
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|e| e.to_string())?;
    let wrapper = format!("settings go inside {{ \"{ROOT}\": {{ ... }} }}");
    let Some(document) = parsed.value else { return Err(format!("the file is empty; {wrapper}")) };
    refuse_repeated_keys(&document, text)?;
    let Value::Object(top) = document.into() else { return Err(wrapper) };
    if let Some(stray) = top.keys().find(|key| !key.eq_ignore_ascii_case(ROOT)) {
        return Err(format!("'{stray}' is not a section; {wrapper}"));
    }
    Ok(top.into_values().next().unwrap_or_else(|| Map::new().into()))
}

/// JSON lets the last of two equal keys win, which would drop a setting without a word.
fn refuse_repeated_keys(value: &ast::Value, text: &str) -> Result<(), String> {
    match value {
        ast::Value::Array(array) => array.elements.iter().try_for_each(|value| refuse_repeated_keys(value, text)),
        ast::Value::Object(object) => {
            let mut seen = std::collections::HashSet::new();
            object.properties.iter().try_for_each(|property| {
                let name = property.name.as_str();
                if !seen.insert(name) {
                    let line = text[..property.start()].matches('\n').count() + 1;
                    return Err(format!("'{name}' is set a second time on line {line}; keep one"));
                }
                refuse_repeated_keys(&property.value, text)
            })
        }
        _ => Ok(()),
    }
}

/// The keys that a variable such as `CodeyBox__Projects__0__Id` names, if it is one of ours.
pub fn variable_path(name: &str) -> Option<Vec<&str>> {
    let mut keys = name.split("__");
    let ours = keys.next()?.eq_ignore_ascii_case(ROOT);
    Some(keys.collect::<Vec<_>>()).filter(|path| ours && !path.is_empty())
}

pub fn set(tree: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((key, rest)) = path.split_first() else { return *tree = value.into() };
    let mut entries = match tree.take() {
        Value::Object(entries) => entries,
        Value::Array(list) => list.into_iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect(),
        _ => Map::new(),
    };
    set(entry(&mut entries, key), rest, value);
    *tree = entries.into();
}

/// Fills the gaps in `tree` from `defaults`. Lists are taken whole or not at all.
pub fn fill(tree: &mut Value, defaults: &Value) {
    match (tree, defaults) {
        (tree @ Value::Null, _) => *tree = defaults.clone(),
        (Value::Object(entries), Value::Object(defaults)) if !entries.contains_key("0") => {
            defaults.iter().for_each(|(key, default)| fill(entry(entries, key), default));
        }
        _ => {}
    }
}

/// Every text in a tree.
pub fn texts(tree: &Value) -> Vec<String> {
    match tree {
        Value::String(text) => vec![text.clone()],
        Value::Array(values) => values.iter().flat_map(texts).collect(),
        Value::Object(entries) => entries.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// The value under `key` in any letter case, made null if there is none.
pub fn entry<'a>(entries: &'a mut Map<String, Value>, key: &str) -> &'a mut Value {
    let spelled = entries.keys().find(|known| known.eq_ignore_ascii_case(key)).cloned();
    entries.entry(spelled.unwrap_or_else(|| key.into())).or_insert(Value::Null)
}
