//! Repository addresses, kept apart from the credentials that people write into them.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::{ids::serde_as_text, secrets::Secret};

/// A lone user name this long is taken to be a token, as in `https://TOKEN@host/repo`.
const SHORTEST_TOKEN: usize = 16;

/// Where a git repository is. Shown and stored without its credentials.
#[derive(Debug, Clone, PartialEq)]
pub struct Remote {
    address: String,
    pub login: Option<Login>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Login {
    pub user: Secret,
    /// With none, the user's own credential helpers are asked.
    pub password: Option<Secret>,
}

impl Remote {
    pub fn as_str(&self) -> &str {
        &self.address
    }

    /// Forges take an HTTP address with or without `.git`.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|remote| remote.address.trim_end_matches('/').trim_end_matches(".git"));
        self.address == other.address || (ours == theirs && self.http_origin().is_some())
    }

    pub fn local_path(&self) -> Option<PathBuf> {
        if self.address.starts_with("file://") {
            return Url::parse(&self.address).ok()?.to_file_path().ok();
        }
        // Git's own rule: a colon before the first slash makes it a URL or an ssh address.
        let is_path = !self.address.split('/').next().is_some_and(|first| first.contains(':'));
        is_path.then(|| PathBuf::from(&self.address))
    }

    /// Scheme, host and port, for addresses that are reached over HTTP.
    pub fn http_origin(&self) -> Option<String> {
        let url = Url::parse(&self.address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        Some(url.origin().ascii_serialization())
    }

    /// Makes a relative path mean the same from any working directory.
    pub fn anchor(&mut self, directory: &Path) {
        if let Some(path) = self.local_path().filter(|path| path.is_relative()) {
            self.address = directory.join(path).components().collect::<PathBuf>().display().to_string();
        }
    }

    pub fn with_token(mut self, token: Secret) -> Self {
        let user = self.login.map_or(Secret::new("x-access-token"), |login| login.user);
        self.login = Some(Login { user, password: Some(token) });
        self
    }

    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.login.iter().flat_map(|login| {
            let placeholder = login.password.as_ref().is_some_and(|p| matches!(p.expose(), "" | "x-oauth-basic"));
            if placeholder { Some(login.user.clone()) } else { login.password.clone() }
        })
    }

    /// The address of a submodule that this repository names. It gets our login only on our own host.
    pub fn submodule(&self, address: &str) -> Result<Self, String> {
        let mut base = self.address.trim_end_matches('/').to_owned();
        let mut remote: Self = if address.starts_with("./") || address.starts_with("../") {
            for part in address.split('/').filter(|part| !matches!(*part, "" | ".")) {
                match (part, base.rfind(['/', ':'])) {
                    ("..", Some(at)) => base.truncate(at + usize::from(base[at..].starts_with(':'))),
                    _ if base.ends_with(':') => base.push_str(part),
                    _ => base = format!("{base}/{part}"),
                }
            }
            base.parse()?
        } else {
            address.parse()?
        };
        if remote.local_path().is_some() && self.local_path().is_none() {
            return Err("a remote repository may not name a path on this machine".into());
        }
        if remote.login.is_none() && remote.http_origin() == self.http_origin() {
            remote.login = self.login.clone();
        }
        Ok(remote)
    }
}

impl FromStr for Remote {
    type Err = String;

    /// Errors never repeat the text, which may hold a token.
    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "use a path, user@host:path, or a file, https, http, ssh or git URL";
        let text = text.trim();
        let helper = text.split('/').next().is_some_and(|first| first.contains("::") && !first.contains('['));
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) || helper {
            return Err(format!("not a repository address; {FORMS}"));
        }
        if text.starts_with('~') {
            return Err("'~' is not expanded here; write the full path".into());
        }
        if !text.contains("://") {
            return Ok(Self { address: text.into(), login: None });
        }
        let mut url = Url::parse(text).map_err(|error| format!("not a valid URL ({error}); {FORMS}"))?;
        let decode = |part: &str| Secret::new(percent_decode_str(part).decode_utf8_lossy());
        match url.scheme() {
            "http" | "https" if !url.username().is_empty() || url.password().is_some() => {
                let user = decode(url.username());
                let is_token = user.expose().len() >= SHORTEST_TOKEN && !user.expose().contains('@');
                let password = url.password().map(decode).or_else(|| is_token.then(|| Secret::new("")));
                let _ = (url.set_username(""), url.set_password(None));
                Ok(Self { address: url.into(), login: Some(Login { user, password }) })
            }
            "http" | "https" => Ok(Self { address: url.into(), login: None }),
            "ssh" | "git" | "file" if url.password().is_none() => Ok(Self { address: text.into(), login: None }),
            "ssh" | "git" | "file" => Err("only an HTTP(S) address can hold a password; for ssh, use a key".into()),
            other => Err(format!("the scheme '{other}' is not supported; {FORMS}")),
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

serde_as_text!(Remote);

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(text: &str) -> Remote {
        text.parse().unwrap()
    }

    #[test]
    fn credentials_leave_the_address() {
        for (text, secret) in [
            ("https://me:p%40ssword1@example.com/a.git", Some("p@ssword1")),
            ("https://0123456789abcdef0123@example.com/a.git", Some("0123456789abcdef0123")),
            ("https://0123456789:x-oauth-basic@example.com/a.git", Some("0123456789")),
            ("https://alexandra@example.com/a.git", None),
        ] {
            let remote = remote(text);
            assert_eq!(remote.to_string(), "https://example.com/a.git");
            assert_eq!(remote.secrets().next(), secret.map(Secret::new));
            assert!(!format!("{remote:?}").contains(secret.unwrap_or("alexandra")));
        }
    }

    #[test]
    fn addresses_that_would_run_a_program_are_refused() {
        for bad in ["", "--upload-pack=x", "ext::sh -c x", "ftp://example.com/a", "ssh://me:secret@example.com/a"] {
            assert!(!bad.parse::<Remote>().unwrap_err().contains("secret"), "{bad}");
        }
    }

    #[test]
    fn paths_are_told_from_ssh_addresses() {
        assert_eq!(remote("git@example.com:a/b.git").local_path(), None);
        assert_eq!(remote("/srv/a:b").local_path(), Some("/srv/a:b".into()));
        assert_eq!(remote("file:///srv/a%20b").local_path(), Some("/srv/a b".into()));
    }

    #[test]
    fn a_submodule_gets_the_login_only_on_the_same_host() {
        let parent = remote("https://me:password1@example.com/org/app.git");
        let sibling = parent.submodule("../lib.git").unwrap();
        assert_eq!((sibling.as_str(), &sibling.login), ("https://example.com/org/lib.git", &parent.login));
        assert_eq!(parent.submodule("https://example.org/lib.git").unwrap().login, None);
        assert!(parent.submodule("/etc").is_err());
        assert_eq!(remote("git@example.com:app.git").submodule("../lib").unwrap().as_str(), "git@example.com:lib");
    }
}
