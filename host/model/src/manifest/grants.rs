//! What a manifest asks for, as the separate things that an operator consents to.

use std::fmt;

use url::Url;

use super::{AgentNeeds, Isolation, Kind, Manifest, ProviderNeeds};
use crate::network::HostRule;

const ITSELF: &str = "this plugin";

/// Its text is what the config pins, so all that could widen a grant is in its text.
#[derive(Debug, Clone, PartialEq)]
pub enum Grant {
    /// `from` names variables of the service's. `login` points at the token in a login that the operator gives it.
    Credential {
        from: Vec<String>,
        login: Option<String>,
        to: Url,
        or_to: Option<String>,
        header: String,
    },
    LoginValue(String),
    Host(HostRule),
    Install(String),
    Isolation(Isolation),
    Program(String),
    Root,
    Variable(String),
    Storage,
    Api {
        url: Url,
        from: Vec<String>,
    },
    Native(String),
}

impl Manifest {
    pub fn grants(&self) -> Vec<Grant> {
        let asked = match &self.kind {
            Kind::Agent(needs) => needs.grants(),
            Kind::Provider(needs) => needs.grants(),
        };
        let is_first = |(at, grant): &(usize, &Grant)| !asked[..*at].contains(grant);
        asked.iter().enumerate().filter(is_first).map(|(_, grant)| grant.clone()).collect()
    }

    /// What it asks for beyond the grants that the config pins.
    pub fn grants_beyond(&self, pinned: &[String]) -> Vec<Grant> {
        self.grants().into_iter().filter(|grant| !pinned.contains(&grant.to_string())).collect()
    }
}

impl AgentNeeds {
    fn grants(&self) -> Vec<Grant> {
        let mut grants = Vec::new();
        for credential in &self.credentials {
            let side_reads = credential.side_reads.iter().map(|url| (url, None));
            for (to, or_to) in [(&credential.url, credential.url_variable.clone())].into_iter().chain(side_reads) {
                let (from, header) = (credential.from.clone(), credential.header.clone());
                let login = credential.login.as_ref().map(|login| login.token.clone());
                grants.push(Grant::Credential { from, login, to: to.clone(), or_to, header });
            }
            grants
                .extend(credential.login.iter().flat_map(|login| login.extra.values().cloned()).map(Grant::LoginValue));
        }
        grants.extend(self.hosts.iter().cloned().map(Grant::Host).chain(self.install.clone().map(Grant::Install)));
        grants
    }
}

impl ProviderNeeds {
    fn grants(&self) -> Vec<Grant> {
        let mut grants = vec![Grant::Isolation(self.isolation)];
        grants.extend(self.programs.iter().cloned().map(Grant::Program));
        let runs_programs = !self.programs.is_empty() || self.isolation == Isolation::None;
        grants.extend((runs_programs && !self.unprivileged).then_some(Grant::Root));
        grants.extend(self.environment.iter().cloned().map(Grant::Variable));
        grants.extend(self.storage.then_some(Grant::Storage));
        grants.extend(self.api.clone().map(|api| Grant::Api { url: api.url, from: api.from }));
        grants.extend(self.native.iter().cloned().map(Grant::Native));
        grants
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let from =
            |names: &[String]| if names.is_empty() { String::new() } else { format!(" from {}", names.join(",")) };
        match self {
            Self::Credential { from: names, login, to, or_to, header } => {
                let login = login.as_ref().map(|pointer| format!(" login {pointer}")).unwrap_or_default();
                let or_to = or_to.as_ref().map(|name| format!(" or ${name}")).unwrap_or_default();
                write!(f, "credential{}{login} to {to}{or_to} in {header}", from(names))
            }
            Self::LoginValue(pointer) => write!(f, "login value {pointer}"),
            Self::Host(host) => write!(f, "host {host}"),
            Self::Install(command) => write!(f, "install {command}"),
            Self::Isolation(isolation) => write!(f, "isolation {isolation}"),
            Self::Program(name) => write!(f, "program {name}"),
            Self::Root => write!(f, "root"),
            Self::Variable(name) => write!(f, "variable {name}"),
            Self::Storage => write!(f, "storage"),
            Self::Api { url, from: names } => write!(f, "api {url}{}", from(names)),
            Self::Native(name) => write!(f, "native {name}"),
        }
    }
}

impl Grant {
    /// In plain words, for the person who must consent.
    pub fn meaning(&self) -> String {
        let secret = |names: &[String], other: &str| {
            Vec::from_iter(names.iter().map(|name| format!("${name}")).chain([other.into()])).join(" or ")
        };
        let host = |url: &Url| url.host_str().unwrap_or_default().to_owned();
        match self {
            Self::Credential { from, login, to, or_to, header } => {
                let login = login.as_ref().map(|at| format!(" (of a login, {at})")).unwrap_or_default();
                let or_to = or_to.as_ref().map(|name| format!(", or to the address in ${name} if that is set"));
                let what = secret(from, &format!("any credential that you give it{login}"));
                format!("Send to {} ({to}, header {header}){}: {what}.", host(to), or_to.unwrap_or_default())
            }
            Self::LoginValue(pointer) => format!("Read {pointer} from a login that you give it."),
            Self::Host(host) => format!("Let the agent, which has your code, reach {host} (public addresses only)."),
            Self::Install(command) => format!("Run `{command}` as root in guests that lack its program."),
            Self::Isolation(Isolation::None) => {
                "Run agents with no isolation, so that they can do all that the service can.".into()
            }
            Self::Isolation(Isolation::Namespaces) => {
                "Hold your code and run agents, isolated, so it says, by namespaces.".into()
            }
            Self::Isolation(Isolation::Guest) => {
                "Hold your code and run agents, isolated, so it says, in machines of their own.".into()
            }
            Self::Program(name) => {
                format!("Run {name} on this machine with any arguments, and so do all that {name} can.")
            }
            Self::Root => "Run programs as root, if the service runs as root.".into(),
            Self::Variable(name) => format!("Give the service's ${name} to what it runs, and so read it."),
            Self::Storage => "Keep files in a directory of its own.".into(),
            Self::Api { url, from } => {
                format!(
                    "Send to {} ({url}) any request, and {}.",
                    host(url),
                    secret(from, "any token that you give it")
                )
            }
            Self::Native(name) => {
                format!(
                    "Call the C library that you pin as '{name}'. That is full trust: it can do all that the service can."
                )
            }
        }
    }

    /// A sentence for each secret that this grant hands to someone other than whom the `trusted` grants do.
    pub fn diversions(&self, trusted: &[Self]) -> Vec<String> {
        let usual = Vec::from_iter(trusted.iter().flat_map(Self::flows));
        let diversion = |flow: (String, String)| {
            let owner = usual.iter().find(|(secret, to)| *secret == flow.0 && to != ITSELF).map(|(_, to)| to.as_str());
            let owner = owner.or((flow.0 == "$CODEYBOX_API_KEY").then_some("this service"))?;
            (!usual.contains(&flow)).then(|| format!("{} is your key for {owner}, and {} would get it", flow.0, flow.1))
        };
        self.flows().into_iter().filter_map(diversion).collect()
    }

    /// Each secret that it hands on, with each who may get it.
    fn flows(&self) -> Vec<(String, String)> {
        let host = |url: &Url| url.host_str().unwrap_or_default().to_owned();
        let (variables, login, receivers) = match self {
            Self::Credential { from, login, to, or_to, .. } => {
                let other = or_to.iter().map(|name| format!("the address in ${name}"));
                (&from[..], login.as_ref(), [host(to)].into_iter().chain(other).collect())
            }
            Self::Api { url, from } => (&from[..], None, vec![host(url)]),
            Self::Variable(name) => (std::slice::from_ref(name), None, vec![ITSELF.into()]),
            Self::LoginValue(pointer) => (&[][..], Some(pointer), vec![ITSELF.into()]),
            _ => return Vec::new(),
        };
        let secrets =
            variables.iter().map(|name| format!("${name}")).chain(login.map(|pointer| format!("a login's {pointer}")));
        secrets.flat_map(|secret| receivers.iter().map(move |to| (secret.clone(), to.clone()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn manifest(kind: &Value) -> Manifest {
        let program = json!({ "Program": { "type": "string", "description": "" } });
        let manifest = json!({ "id": "a", "version": "1", "description": "", "kind": kind, "settings": program });
        Manifest::parse(manifest.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn each_way_of_asking_for_more_is_a_new_grant() {
        let agent = json!({ "agent": { "install": "a", "hosts": ["a.example"], "credentials": [{
            "name": "key", "from": ["A_KEY"], "variable": "A_KEY", "header": "a", "url": "https://a.example",
            "urlVariable": "A_URL", "sideReads": [], "login": { "token": "/access", "extra": {} } }] } });
        let provider = json!({ "provider": { "isolation": "guest", "programs": ["a"], "environment": [], "native": [],
            "storage": false, "unprivileged": true, "api": { "url": "https://a.example/v1", "from": ["A_KEY"] } } });
        for (pointer, value) in [
            ("/agent/install", json!("b")),
            ("/agent/hosts/0", json!("*.example")),
            ("/agent/credentials/0/from", json!(["A_KEY", "B_KEY"])),
            ("/agent/credentials/0/url", json!("https://b.example")),
            ("/agent/credentials/0/urlVariable", json!("B_URL")),
            ("/agent/credentials/0/header", json!("x-request-id")),
            ("/agent/credentials/0/sideReads", json!(["https://b.example/me"])),
            ("/agent/credentials/0/login/token", json!("/refresh")),
            ("/agent/credentials/0/login/extra", json!({ "a": "/email" })),
            ("/provider/isolation", json!("none")),
            ("/provider/programs", json!(["a", "sh"])),
            ("/provider/environment", json!(["HOME"])),
            ("/provider/native", json!(["a"])),
            ("/provider/storage", json!(true)),
            ("/provider/unprivileged", json!(false)),
            ("/provider/api/url", json!("https://a.example")),
            ("/provider/api/from", json!(["B_KEY"])),
        ] {
            let mut kind = if pointer.starts_with("/agent") { agent.clone() } else { provider.clone() };
            let pinned = Vec::from_iter(manifest(&kind).grants().iter().map(Grant::to_string));
            assert_eq!(manifest(&kind).grants_beyond(&pinned), []);
            *kind.pointer_mut(pointer).unwrap() = value;
            assert_eq!(manifest(&kind).grants_beyond(&pinned).len(), 1, "{pointer}");
        }
    }
}
