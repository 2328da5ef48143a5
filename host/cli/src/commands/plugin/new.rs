//! `codeybox plugin new`: one of the examples under the author's name, with its own copy of the SDK and the WIT.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use codeybox_bundled::starters;

use crate::terminal;

/// Where a project keeps what is ours.
pub const VENDORED: &str = "codeybox";
const RUST_SETTINGS: &str = "
[workspace]

[profile.release]
lto = true
opt-level = \"s\"
strip = true
";

#[derive(clap::Args)]
pub struct Arguments {
    /// The directory to make. Its name becomes the plugin's id
    name: PathBuf,
    /// What the plugin drives: a coding CLI, or a kind of sandbox
    #[arg(long)]
    kind: Kind,
    /// Python needs componentize-py, and has a starter only for agents
    #[arg(long, default_value = "rust")]
    language: Language,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Agent,
    Provider,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
}

pub fn execute(Arguments { name: directory, kind, language }: Arguments) -> Result<()> {
    let id = directory.file_name().unwrap_or_default().to_string_lossy();
    let is_id = id.len() <= 64
        && id.starts_with(|c: char| c.is_ascii_alphabetic())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    ensure!(is_id, "{id:?} cannot be a plugin's id; use a letter and then up to 63 letters, digits, '_' or '-'");
    let (example, own) = match (kind, language) {
        (Kind::Agent, Language::Rust) => ("example-agent-rust", starters::RUST_AGENT),
        (Kind::Provider, Language::Rust) => ("example-provider-rust", starters::RUST_PROVIDER),
        (Kind::Agent, Language::Python) => ("example-agent-python", starters::PYTHON_AGENT),
        (Kind::Provider, Language::Python) => {
            bail!("there is no starter for a provider in Python; use --language rust")
        }
    };
    let adapt = |(path, text): &(&str, &str)| {
        let text = match *path {
            // The crate's name must not be that of one that it depends on.
            "Cargo.toml" => {
                let text = text.replace(example, &format!("{}-plugin", id.to_ascii_lowercase()));
                text.replace("../..", VENDORED) + RUST_SETTINGS
            }
            _ => text.replace(example, &id),
        };
        (path.to_string(), text)
    };
    let mut files = Vec::from_iter(own.iter().map(adapt));
    files.push((".gitignore".into(), "/target\n/*.wasm\n__pycache__\n".into()));
    for (wanted, under, copied) in [
        (true, format!("{VENDORED}/wit"), starters::WIT),
        (language == Language::Rust, format!("{VENDORED}/plugin-sdk"), starters::SDK),
        (kind == Kind::Agent, "recorded".into(), starters::RECORDINGS),
    ] {
        files
            .extend(copied.iter().filter(|_| wanted).map(|(path, text)| (format!("{under}/{path}"), text.to_string())));
    }

    let is_taken = fs::read_dir(&directory).map_or(directory.exists(), |mut entries| entries.next().is_some());
    ensure!(!is_taken, "{} exists; choose another name", directory.display());
    for (path, text) in files {
        let path = directory.join(path);
        let write = || fs::create_dir_all(path.parent().unwrap_or(&directory)).and_then(|()| fs::write(&path, text));
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    let source = if language == Language::Rust { "src/lib.rs" } else { "plugin.py" };
    Ok(terminal::line(&format!(
        "Made the plugin {id}. It works as it is; make it yours in {source} and plugin.json. Next:\n  cd {}\n  \
         codeybox plugin build\n  codeybox plugin check {id}.wasm\n  codeybox run --plugin {id}.wasm \"a task\"    # in a git repository",
        shlex::try_quote(&directory.to_string_lossy())?
    ))?)
}
