//! `codeybox prompts`

use std::{
    fs,
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use codeybox_model::prompt::library::BUILT_IN;

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write them. A file that is there already is left as it is
    directory: PathBuf,
}

pub fn execute(Arguments { directory }: Arguments) -> Result<ExitCode> {
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for (name, text) in BUILT_IN {
        let path = directory.join(name);
        match fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => terminal::remark(&format!("kept your {name}")),
            written => written.with_context(|| format!("cannot write {}", path.display()))?,
        }
    }
    terminal::line(&format!("The prompts are in {}. Name that in Audit.PromptDirectory.", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
