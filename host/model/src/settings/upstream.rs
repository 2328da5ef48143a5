//! Where a project's work goes once it has passed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Argv, Project};
use crate::{remote::Remote, text::cut};

const GITHUB_API: &str = "https://api.github.com";
const MAX_TITLE_BYTES: usize = 256;

section!(Upstream {
    /// `noop` pushes nothing, `git-generic` pushes to a git remote, and `github` opens pull requests.
    kind: UpstreamKind = UpstreamKind::Noop,
    /// Where to push. With none, the project's `RepositoryUrl`, or for GitHub the HTTPS address that goes with its API.
    /// If a `git-generic` remote lacks the base branch, the first push creates it.
    generic_url: Option<Remote> = None,
    /// The variable that holds a token for an HTTP(S) upstream. `github` needs one.
    token_env_var: Option<String> = None,
    /// A last command that must pass on each merged tree. If it fails, the item ends `MergeConflictResolutionFailed`.
    pre_merge_verify_argv: Option<Argv> = None,

    /// The repository's owner on GitHub. With none, it is taken from `RepositoryUrl`.
    #[serde(rename = "GitHubOwner")]
    github_owner: Option<String> = None,
    /// The repository's name on GitHub. With none, it is taken from `RepositoryUrl`.
    #[serde(rename = "GitHubRepository")]
    github_repository: Option<String> = None,
    /// With none, `https://api.github.com`. For Enterprise Server, `https://HOST/api/v3`.
    #[serde(rename = "GitHubApiUrl")]
    github_api_url: Option<Url> = None,
    /// For `github`: merge the pull request too. The item is then `Done` only once it is merged.
    auto_merge: bool = false,
    /// How `AutoMerge` merges; it is an error without that. With none, `merge`.
    merge_method: Option<MergeMethod> = None,
    /// One line, which may hold `{title}` and `{branch}`. With none, `{title}`.
    pull_request_title_template: Option<String> = None,
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UpstreamKind {
    Noop,
    GitGeneric,
    Github,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MergeMethod {
    #[default]
    Merge,
    Squash,
    Rebase,
}

/// A repository on GitHub.
#[derive(Debug, Clone, PartialEq)]
pub struct GitHubAddress {
    pub api: Url,
    pub owner: String,
    pub name: String,
    pub git: Remote,
}

impl Upstream {
    /// The command that must pass on each merge, with its name.
    pub fn verification(&self) -> Option<(&str, &Argv)> {
        Some(("PreMergeVerifyArgv", self.pre_merge_verify_argv.as_ref()?))
    }

    pub fn pull_request_title(&self, title: &str, branch: &str) -> String {
        let template = self.pull_request_title_template.as_deref().unwrap_or("{title}");
        cut(&template.replace("{branch}", branch).replace("{title}", title), MAX_TITLE_BYTES).into()
    }
}

impl Project {
    /// None unless the upstream is GitHub. An error begins with the key under `Upstream` that is at fault.
    pub fn github(&self) -> Result<Option<GitHubAddress>, String> {
        let upstream = &self.upstream;
        if upstream.kind != UpstreamKind::Github {
            return Ok(None);
        }
        let api = upstream.github_api_url.clone().or(GITHUB_API.parse().ok()).filter(|url| {
            let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
            (url.scheme() == "https" || (url.scheme() == "http" && is_loopback)) && url.username().is_empty()
        });
        let api = api.ok_or("GitHubApiUrl must be an https URL with no login in it, since the token goes there")?;
        let origin = self.repository_url.as_str().trim_end_matches('/').trim_end_matches(".git");
        let mut from_origin = origin.rsplit(['/', ':']).filter(|_| self.repository_url.local_path().is_none());
        let mut part = |given: &Option<String>, key: &str| {
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            let part = given.as_deref().or(from_origin.next());
            let part = part.filter(|part| !part.trim_matches('.').is_empty() && part.chars().all(plain));
            part.map(String::from).ok_or(format!("{key} must be set, to one part of OWNER/NAME as GitHub shows it"))
        };
        let name = part(&upstream.github_repository, "GitHubRepository")?;
        let owner = part(&upstream.github_owner, "GitHubOwner")?;
        // github.com and ghe.com have the API on a host of its own. Enterprise Server has it under a path.
        let site = api.origin().ascii_serialization();
        let site = if api.path() == "/" { site.replacen("://api.", "://", 1) } else { site };
        let git = upstream.generic_url.clone().map_or_else(|| format!("{site}/{owner}/{name}.git").parse(), Ok)?;
        Ok(Some(GitHubAddress { api, owner, name, git }))
    }

    pub(super) fn validate_upstream(&self) -> Result<(), String> {
        let upstream = &self.upstream;
        let Upstream { kind, generic_url, token_env_var, pre_merge_verify_argv, .. } = upstream.clone();
        let for_git = Upstream { kind, generic_url, token_env_var, pre_merge_verify_argv, ..Upstream::default() };
        let pushed_to = upstream.generic_url.as_ref().unwrap_or(&self.repository_url);
        let title = upstream.pull_request_title("", "");
        Err(match kind {
            UpstreamKind::Github if upstream.token_env_var.is_none() => {
                "TokenEnvVar must name the variable that holds a GitHub token"
            }
            UpstreamKind::Github if title.contains(['{', '\n']) || upstream.pull_request_title("t", "b").trim().is_empty() => {
                "PullRequestTitleTemplate must be one line, and can hold only {title} and {branch}"
            }
            UpstreamKind::Github if upstream.merge_method.is_some() && !upstream.auto_merge => {
                "MergeMethod does nothing without AutoMerge; turn that on, or remove this"
            }
            UpstreamKind::Github => return self.github().map(drop),
            _ if *upstream != for_git => "Kind must be github, or the keys about GitHub and pull requests would do nothing",
            UpstreamKind::Noop if upstream.generic_url.is_some() || upstream.token_env_var.is_some() => {
                "Kind is noop, so nothing is pushed and its other keys would do nothing; set Upstream.Kind to git-generic"
            }
            _ if upstream.token_env_var.is_some() && pushed_to.http_origin().is_none() => {
                "TokenEnvVar works only with an HTTP(S) address; for ssh, use a key"
            }
            _ => return Ok(()),
        }
        .into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::settings::{Project, lenient};

    #[test]
    fn the_git_address_goes_with_the_api_and_the_name_with_the_origin() {
        let git = |origin: &str, api: Option<&str>| {
            let upstream = json!({ "Kind": "github", "GitHubApiUrl": api });
            let project = json!({ "Id": "a", "RepositoryUrl": origin, "Upstream": upstream });
            lenient::read::<Project>(&project, "").unwrap().github().map(|address| address.unwrap().git.to_string())
        };
        assert_eq!(git("git@github.com:me/app.git", None).unwrap(), "https://github.com/me/app.git");
        let server = Some("https://api.example.com/api/v3");
        assert_eq!(git("https://api.example.com/me/app/", server).unwrap(), "https://api.example.com/me/app.git");
        assert!(git("/srv/me/app.git", None).unwrap_err().starts_with("GitHubRepository must be set"));
        assert!(git("git@github.com:me/app", Some("http://example.com")).unwrap_err().contains("https"));
    }
}
