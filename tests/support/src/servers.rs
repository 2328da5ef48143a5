//! Loopback servers that a test starts and ends.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use super::*;

pub const MODEL_KEY: &str = "dummy-model-key-that-stays-on-the-host";

pub struct Server {
    child: Child,
    pub url: String,
}

impl Server {
    pub fn python(world: &World, script: &str, arguments: &[&str]) -> Self {
        let mut command = world.command("python3");
        command.arg(source_root().join("tests/servers").join(script)).args(arguments).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, url }
    }

    /// Serves the directory `name`, and logs to `name.log`. Sandboxes reach 127.0.0.1 through a forwarded port, and
    /// any other loopback address through the proxy.
    pub fn files(world: &World, address: &str, name: &str) -> Self {
        fs::create_dir_all(world.path(name)).unwrap();
        Self::python(world, "files.py", &[address, name, &format!("{name}.log")])
    }

    pub fn authority(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Replaces the scripted model's failure plan.
    pub fn plan(&self, plan: Value) {
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        assert_eq!(client.post(format!("{}/_control", self.url)).json(&plan).answer().0, 200);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl World {
    /// Makes the real Claude Code CLI the project's agent, talking to a scripted model that takes only [`MODEL_KEY`],
    /// which the service gets in `variable`.
    pub fn use_claude(&mut self, variable: &'static str) -> Server {
        let tools = target_directory().join("tools/node_modules/.bin");
        assert!(tools.join("claude").exists(), "the Claude Code CLI is missing; run the tests with `make test`");
        self.add_to_path(&tools.display().to_string());
        let model = Server::python(self, "fake_model.py", &["--key", MODEL_KEY, "--log", "model.log", "--log-bodies"]);
        self.env.insert(variable, MODEL_KEY.into());
        self.config["Agents"]["claude"] = json!({ "BaseUrl": model.url });
        self.project()["Agent"] = "claude".into();
        model
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    /// The files under `relative` that hold `secret`.
    pub fn files_with(&self, secret: &str, relative: &str) -> String {
        self.sh(&format!("grep -rlsF -e '{secret}' {relative} || true"))
    }
}
