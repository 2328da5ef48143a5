//! The prompts that an operator can replace. The built-in ones are the files in `prompts/`.

use std::collections::BTreeMap;

use crate::settings::Focus;

macro_rules! files {
    ($($name:literal),*) => { [$((concat!($name, ".md"), include_str!(concat!("../../../../prompts/", $name, ".md")))),*] };
}

/// File names, with their text.
pub const BUILT_IN: [(&str, &str); 7] =
    files!("architecture", "cheating", "completeness", "planner", "quality", "security", "tests");
pub const MAX_FILE_BYTES: u64 = 128 << 10;

pub struct Library(BTreeMap<String, String>);

impl Library {
    /// `own` are the operator's Markdown files, by name.
    pub fn with(own: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut files = BTreeMap::from(BUILT_IN.map(|(name, text)| (name.to_owned(), text.to_owned())));
        let mut replaced = BTreeMap::new();
        for (name, text) in own {
            if let Some(twin) = replaced.insert(name.to_ascii_lowercase(), name.clone()) {
                return Err(format!("{twin} and {name} are the same prompt; remove one"));
            }
            let known = || BUILT_IN.map(|(name, _)| name).join(", ");
            let file = files.get_mut(&name.to_ascii_lowercase());
            let file =
                file.ok_or_else(|| format!("{name} would not be used; remove it, or name it one of {}", known()))?;
            *file = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            if file.trim().is_empty() {
                return Err(format!("{name} is empty; remove it to use the built-in prompt"));
            }
        }
        Ok(Self(files))
    }

    pub fn planner(&self) -> &str {
        self.get("planner")
    }

    pub fn focus<'a>(&'a self, focus: &'a Focus) -> &'a str {
        match focus {
            Focus::Preset(kind) => self.get(kind),
            Focus::Own(text) => text,
        }
    }

    fn get(&self, name: impl std::fmt::Display) -> &str {
        self.0.get(&format!("{name}.md")).map_or("", |text| text.trim_end())
    }
}
