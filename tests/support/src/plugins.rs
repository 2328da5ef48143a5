//! Building and installing the plugins of `tests/plugins` and `examples`.

use std::{env, fs, path::PathBuf, sync::OnceLock};

use super::*;

/// A component that has no manifest yet.
pub fn component(name: &str) -> PathBuf {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let built = BUILT.get_or_init(|| {
        let directory = target_directory().join("embedded");
        for what in ["codeybox-test-plugins --examples", "example-provider-native"] {
            let arguments = format!("build --locked --profile bundled --target wasm32-wasip2 --package {what}");
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(source_root()).args(arguments.split(' ')).arg("--target-dir").arg(&directory).ok();
        }
        directory.join("wasm32-wasip2/bundled")
    });
    let file = format!("{name}.wasm");
    Some(built.join("examples").join(&file)).filter(|path| path.exists()).unwrap_or(built.join(file))
}

pub fn manifest(id: &str, kind: Value) -> Value {
    json!({ "id": id, "version": "1.0.0", "description": "For a test.", "kind": kind, "settings": {} })
}

impl World {
    /// Writes `ID.wasm`, and returns that name.
    pub fn package(&self, component: impl AsRef<std::ffi::OsStr>, manifest: &Value) -> String {
        self.write("plugin.json", manifest.to_string());
        self.codeybox(&["plugin", "build", "--component"]).arg(component).ok();
        format!("{}.wasm", text(&manifest["id"]))
    }

    /// `codeybox plugin …`, on the config as it was last saved.
    pub fn plugin(&self, arguments: &[&str]) -> Command {
        self.codeybox(&[&["plugin"], arguments, &["--config", "config.json"]].concat())
    }

    /// Runs a `plugin` command that must succeed, and takes its edit into `config`.
    #[track_caller]
    pub fn manage(&mut self, arguments: &[&str]) -> String {
        let output = self.plugin(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", both_streams(&output));
        self.config = serde_json::from_str::<Value>(&self.read("config.json")).unwrap()["CodeyBox"].take();
        both_streams(&output)
    }

    #[track_caller]
    pub fn install(&mut self, file: &str, more: &[&str]) -> String {
        self.save_config();
        self.manage(&[&["install", file, "--yes"], more].concat())
    }

    /// Builds a shared library from a C file of this repository.
    pub fn compile_c(&self, source: &str, library: &str) {
        self.command("cc").args(["-shared", "-fPIC", "-o", library]).arg(source_root().join(source)).ok();
    }

    /// `cargo`, with no network, and one build directory for all tests.
    pub fn lend_rust(&mut self) {
        self.add_to_path(&PathBuf::from(env!("CARGO")).parent().unwrap().display().to_string());
        let cargo_home = env::var("CARGO_HOME").unwrap_or_else(|_| format!("{}/.cargo", env::var("HOME").unwrap()));
        // Only the downloaded crates, and none of the user's settings or credentials.
        let ours = target_directory().join("tmp/cargo");
        fs::create_dir_all(&ours).unwrap();
        let _ = std::os::unix::fs::symlink(format!("{cargo_home}/registry"), ours.join("registry"));
        let under = |name: &str| format!("{}/tmp/{name}", target_directory().display());
        self.env.extend([
            ("CARGO_HOME", under("cargo")),
            ("CARGO_TARGET_DIR", under("authors")),
            ("CARGO_NET_OFFLINE", "true".into()),
        ]);
    }
}

impl Service {
    /// Waits until the service has reloaded what `change` did to its config.
    #[track_caller]
    pub fn after<T>(&self, change: impl FnOnce() -> T) -> T {
        let reloads = || self.log().matches("settings reloaded").count();
        let (before, result) = (reloads(), change());
        eventually("the reload", || (reloads() > before).then_some(()));
        result
    }

    pub fn plugin(&self, id: &str) -> Value {
        self.get("/plugins").as_array().unwrap().iter().find(|plugin| plugin["id"] == id).cloned().unwrap_or_default()
    }
}
