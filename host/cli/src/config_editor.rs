//! Changes the config file, and keeps its comments, layout, letter case and permissions.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::sources::ConfigFile;

const EMPTY: &str = "{\n  \"CodeyBox\": {}\n}\n";
const BOM: &str = "\u{feff}";

pub struct Editor {
    /// With links resolved, so that a link stays one.
    path: PathBuf,
    root: CstRootNode,
    has_bom: bool,
    /// On the directory, since the file is replaced. It keeps two commands from undoing each other's edit.
    directory: File,
}

impl Editor {
    /// A file that does not exist is made by [`Self::save`].
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let parent = path.parent().context("it is not a file")?;
            fs::create_dir_all(parent)?;
            let directory = File::open(parent)?;
            directory.lock()?;
            let text = ConfigFile { path: path.exists().then(|| path.clone()) }.text()?;
            let has_bom = text.is_some() && fs::read(&path)?.starts_with(BOM.as_bytes());
            let root = CstRootNode::parse(text.as_deref().unwrap_or(EMPTY), &Default::default())?;
            anyhow::Ok(Self { path, root, has_bom, directory })
        };
        open().with_context(|| format!("cannot edit {}", path.display()))
    }

    /// Sets the value at `keys` under `CodeyBox`. Null removes it.
    pub fn set(&self, keys: &[&str], value: &Value) {
        let Some((last, parents)) = keys.split_last() else { return };
        let mut object = self.root.object_value_or_set();
        for key in ["CodeyBox"].iter().chain(parents) {
            object = match find(&object, key) {
                Some(property) => property.object_value_or_set(),
                None if value.is_null() => return,
                None => object.object_value_or_set(key),
            };
        }
        match (find(&object, last), value) {
            (Some(property), Value::Null) => property.remove(),
            (Some(property), _) if property.to_serde_value().as_ref() != Some(value) => {
                property.set_value(input(value))
            }
            (Some(_), _) | (None, Value::Null) => {}
            (None, _) => drop(object.append(last, input(value))),
        }
    }

    pub fn text(&self) -> String {
        self.root.to_string()
    }

    pub fn save(self) -> Result<()> {
        let save = || {
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
            if let Ok(old) = fs::metadata(&self.path) {
                fchown(&file, Some(old.uid()), Some(old.gid()))?;
                file.as_file().set_permissions(old.permissions())?;
            }
            write!(file, "{}{}", if self.has_bom { BOM } else { "" }, self.text())?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            self.directory.sync_all()
        };
        save().with_context(|| format!("cannot write {}", self.path.display()))
    }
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
