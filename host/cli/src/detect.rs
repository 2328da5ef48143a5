//! Proposes `Setup` and gates from a repository's lockfiles.

use serde_json::{Value, json};

use crate::user_git::UserRepository;

struct Ecosystem {
    /// Of ecosystems in one family, only the first that is present counts.
    family: &'static str,
    /// The first is the file that gives the ecosystem away.
    key_files: &'static [&'static str],
    setup: &'static str,
    test: &'static str,
}

const fn ecosystem(
    family: &'static str,
    key_files: &'static [&str],
    setup: &'static str,
    test: &'static str,
) -> Ecosystem {
    Ecosystem { family, key_files, setup, test }
}

const ECOSYSTEMS: [Ecosystem; 11] = [
    ecosystem("rust", &["Cargo.lock", "Cargo.toml"], "cargo fetch --locked", "cargo test --locked --offline"),
    ecosystem("rust", &["Cargo.toml"], "cargo fetch", "cargo test --offline"),
    ecosystem("node", &["pnpm-lock.yaml", "package.json"], "pnpm install --frozen-lockfile", "pnpm test"),
    ecosystem("node", &["yarn.lock", "package.json"], "yarn install --frozen-lockfile", "yarn test"),
    ecosystem("node", &["bun.lock", "package.json"], "bun install --frozen-lockfile", "bun run test"),
    ecosystem("node", &["package-lock.json", "package.json"], "npm ci", "npm test"),
    ecosystem("node", &["package.json"], "npm install --no-package-lock", "npm test"),
    ecosystem("go", &["go.mod", "go.sum"], "go mod download", "go test ./..."),
    ecosystem("python", &["uv.lock", "pyproject.toml"], "uv sync --locked", "uv run --offline pytest"),
    ecosystem("python", &["poetry.lock", "pyproject.toml"], "poetry install", "poetry run pytest"),
    ecosystem(
        "python",
        &["requirements.txt"],
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        ".venv/bin/python -m pytest",
    ),
];

/// In the config file's own form.
pub struct Proposal {
    pub setup: Option<Value>,
    pub gates: Vec<Value>,
}

pub fn propose(repository: &UserRepository) -> Proposal {
    let files = repository.top_level_files();
    let mut found: Vec<_> =
        ECOSYSTEMS.iter().filter(|kind| files.iter().any(|file| file == kind.key_files[0])).collect();
    found.dedup_by_key(|kind| kind.family);
    let commands: Vec<_> = found.iter().map(|kind| kind.setup).collect();
    let key_files: Vec<_> = found.iter().flat_map(|kind| kind.key_files).collect();
    let tested = found.iter().filter(|kind| has_tests(repository, kind));
    Proposal {
        setup: (!found.is_empty()).then(|| json!({ "Argv": argv(&commands.join(" && ")), "KeyFiles": key_files })),
        gates: tested.map(|kind| shell_gate(&format!("{}-tests", kind.family), argv(kind.test))).collect(),
    }
}

pub fn shell_gate(name: &str, argv: Vec<&str>) -> Value {
    json!({ "Kind": "shell", "Name": name, "Argv": argv })
}

fn argv(command: &str) -> Vec<&str> {
    if command.contains("&&") { vec!["sh", "-c", command] } else { command.split(' ').collect() }
}

/// A gate that can only fail would stop every task.
fn has_tests(repository: &UserRepository, kind: &Ecosystem) -> bool {
    match kind.family {
        "node" => {
            let package = repository.committed("package.json").unwrap_or_default();
            let package: Value = serde_json::from_str(package.trim_start_matches('\u{feff}')).unwrap_or_default();
            package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"))
        }
        "python" => repository.committed(kind.key_files[0]).is_some_and(|packages| packages.contains("pytest")),
        _ => true,
    }
}
