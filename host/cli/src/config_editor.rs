//! Changes the config file, and keeps its comments, layout, letter case and permissions.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use codeybox_model::settings::{Settings, layers};
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::{sources::ConfigFile, terminal};

const EMPTY: &str = "{\n  \"CodeyBox\": {}\n}\n";
const ROOT: &str = "CodeyBox";
const BOM: &str = "\u{feff}";

pub struct Editor {
    /// As it was named, which is where its relative paths start.
    file: ConfigFile,
    /// With links resolved, so that a link stays one.
    path: PathBuf,
    root: CstRootNode,
    has_bom: bool,
    /// On the directory, since the file is replaced. It keeps two commands from undoing each other's edit.
    directory: File,
}

impl Editor {
    /// A file that does not exist is made by [`Self::save_if`].
    pub fn open(path: &Path) -> Result<Self> {
        let file = ConfigFile { path: Some(path.into()) };
        let open = || {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let parent = path.parent().context("it is not a file")?;
            fs::create_dir_all(parent)?;
            let directory = File::open(parent)?;
            directory.lock()?;
            let text = ConfigFile { path: path.exists().then(|| path.clone()) }.text()?;
            let has_bom = text.is_some() && fs::read(&path)?.starts_with(BOM.as_bytes());
            let root = CstRootNode::parse(text.as_deref().unwrap_or(EMPTY), &Default::default())?;
            anyhow::Ok(Self { file, path, root, has_bom, directory })
        };
        open().with_context(|| format!("cannot edit {}", path.display()))
    }

    /// Sets the value at `keys` under `CodeyBox`. Null removes it.
    pub fn set(&self, keys: &[&str], value: &Value) {
        let Some((last, parents)) = keys.split_last() else { return };
        let mut object = self.root.object_value_or_set();
        for key in [ROOT].iter().chain(parents) {
            object = match find(&object, key) {
                Some(property) => property.object_value_or_set(),
                None if value.is_null() => return,
                None => object.object_value_or_set(key),
            };
        }
        match (find(&object, last), value) {
            (Some(property), Value::Null) => property.remove(),
            (Some(property), Value::Array(values)) if let Some(list) = property.array_value() => {
                update_list(&list, values)
            }
            (Some(property), _) if property.to_serde_value().as_ref() != Some(value) => {
                property.set_value(input(value))
            }
            (Some(_), _) | (None, Value::Null) => {}
            (None, _) => drop(object.append(last, input(value))),
        }
    }

    /// Adds to the list at `key` under `CodeyBox`.
    pub fn append(&self, key: &str, value: &Value) -> Result<()> {
        let top = self.root.object_value_or_set();
        let top = find(&top, ROOT).map_or_else(|| top.object_value_or_set(ROOT), |found| found.object_value_or_set());
        let list = find(&top, key).map_or_else(|| top.array_value_or_create(key), |found| found.array_value());
        list.with_context(|| format!("{key} is not written as a list; make it one"))?.append(input(value));
        Ok(())
    }

    /// Takes the entry of this `Name` out of that list, and says whether there was one.
    pub fn remove_named(&self, key: &str, name: &str) -> bool {
        let is_named = |entry: &CstObject| {
            let found = find(entry, "Name").and_then(|property| property.to_serde_value());
            found.is_some_and(|found| found.as_str().is_some_and(|found| found.eq_ignore_ascii_case(name)))
        };
        let list = || find(&find(&self.root.object_value()?, ROOT)?.object_value()?, key)?.array_value();
        let entry = list().and_then(|list| list.elements().iter().filter_map(|entry| entry.as_object()).find(is_named));
        entry.map(CstObject::remove).is_some()
    }

    /// Saves, unless the settings would then be wrong, or `check` finds fault with them.
    pub fn save_if(self, check: impl FnOnce(&Settings) -> Result<()>) -> Result<()> {
        let tree = layers::from_file(&self.root.to_string()).map_err(anyhow::Error::msg);
        let checked = tree.and_then(|tree| check(&self.file.settings_of(tree, |_| {})?));
        checked.context("nothing was changed, because the config would then be wrong")?;
        if !self.path.exists() {
            terminal::remark(&format!(
                "{} is new, so a service that runs without it needs a restart",
                self.path.display()
            ));
        }
        let save = || {
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
            if let Ok(old) = fs::metadata(&self.path) {
                fchown(&file, Some(old.uid()), Some(old.gid()))?;
                file.as_file().set_permissions(old.permissions())?;
            }
            write!(file, "{}{}", if self.has_bom { BOM } else { "" }, self.root)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            self.directory.sync_all()
        };
        save().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Leaves the elements that stay where they are, with their comments.
fn update_list(list: &CstArray, values: &[Value]) {
    let (mut wanted, mut kept) = (values.iter(), 0);
    for element in list.elements() {
        let value = element.to_serde_value().unwrap_or_default();
        if !wanted.clone().any(|other| *other == value) {
            element.remove();
            continue;
        }
        while let Some(new) = wanted.next().filter(|other| **other != value) {
            list.insert(kept, input(new));
            kept += 1;
        }
        kept += 1;
    }
    wanted.for_each(|new| drop(list.append(input(new))));
}

fn find(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    object
        .properties()
        .into_iter()
        .find(|property| property.decoded_name().is_some_and(|name| name.eq_ignore_ascii_case(key)))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(values) => CstInputValue::Array(values.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}
