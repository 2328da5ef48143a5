//! The stand-in for GitHub, and what people do there.

use reqwest::{Method, blocking::Client};

use super::*;

pub const GITHUB_TOKEN: &str = "dummy-github-token-that-stays-on-the-host";

pub struct GitHub(Server);

impl World {
    /// Puts the upstream behind a stand-in for GitHub Enterprise Server.
    pub fn use_github(&mut self) -> GitHub {
        let repository = self.path("upstream.git").display().to_string();
        let server = Server::python(self, "fake_github.py", &[&repository, "us/app", GITHUB_TOKEN]);
        self.env.insert("PUSH_TOKEN", GITHUB_TOKEN.into());
        self.project()["RepositoryUrl"] = format!("{}/us/app", server.url).into();
        self.project()["Upstream"] =
            json!({ "Kind": "github", "GitHubApiUrl": format!("{}/api/v3", server.url), "TokenEnvVar": "PUSH_TOKEN" });
        self.config["PullRequestPollInterval"] = "200ms".into();
        self.config["UpstreamPushBackoffSeconds"] = 0.05.into();
        GitHub(server)
    }
}

impl GitHub {
    #[track_caller]
    fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let client = Client::builder().no_proxy().tls_certs_only([]).user_agent("a person").build().unwrap();
        let request = client.request(method, format!("{}{path}", self.0.url)).bearer_auth(GITHUB_TOKEN);
        let (status, reply) = request.json(&body).answer();
        assert!(status < 300, "{path}: {status} {reply}");
        reply
    }

    pub fn control(&self, settings: Value) {
        self.call(Method::POST, "/_control", settings);
    }

    /// Oldest first.
    pub fn pulls(&self) -> Vec<Value> {
        self.call(Method::GET, "/_state", json!({}))["pulls"].as_array().unwrap().clone()
    }

    pub fn requests(&self) -> Vec<Value> {
        self.call(Method::GET, "/_state", json!({}))["requests"].as_array().unwrap().clone()
    }

    pub fn open(&self, branch: &str) -> u64 {
        let draft = json!({ "title": "By hand", "head": branch, "base": "main" });
        self.call(Method::POST, "/repos/us/app/pulls", draft)["number"].as_u64().unwrap()
    }

    pub fn set_state(&self, number: u64, state: &str) {
        self.call(Method::PATCH, &format!("/repos/us/app/pulls/{number}"), json!({ "state": state }));
    }

    pub fn squash(&self, number: u64) {
        self.call(Method::PUT, &format!("/repos/us/app/pulls/{number}/merge"), json!({ "merge_method": "squash" }));
    }
}
