//! Git in a repository of the user's, which no sandbox ever touches.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

pub struct UserRepository {
    pub root: PathBuf,
}

impl UserRepository {
    /// The repository around the working directory.
    pub fn here() -> Result<Self> {
        let root =
            git(Path::new("."), &["rev-parse", "--show-toplevel"]).context("run this inside a git repository")?;
        Ok(Self { root: root.into() })
    }

    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        git(&self.root, arguments)
    }

    /// None before the first commit.
    pub fn head(&self) -> Option<String> {
        self.git(&["rev-parse", "--verify", "--quiet", "HEAD"]).ok()
    }

    /// A file as it is committed, since that is what a sandbox gets.
    pub fn committed(&self, path: &str) -> Option<String> {
        self.git(&["cat-file", "blob", &format!("HEAD:{path}")]).ok()
    }

    pub fn top_level_files(&self) -> Vec<String> {
        self.git(&["ls-tree", "--name-only", "HEAD"]).unwrap_or_default().lines().map(Into::into).collect()
    }
}

pub fn git(directory: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("git").current_dir(directory).args(arguments).stdin(Stdio::null()).output();
    let output = output.context("cannot run git; install it with: sudo apt-get install git")?;
    ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
