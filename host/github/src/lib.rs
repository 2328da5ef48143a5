//! The part of GitHub's REST API that pull requests need. [`transport`] keeps GitHub's rules for all clients.

mod pulls;
mod repository;
mod transport;

use codeybox_model::{FailureKind, Halt, Time, secrets::Secret, settings::GitHubAddress};
pub use pulls::{Draft, Merge, Mergeability, Pull};
pub use repository::Policy;
pub use transport::Transport;
use url::Url;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("GitHub's rate limit to lift")]
    RateLimited(Time),
    /// A network or server fault. The request may have been carried out all the same.
    #[error("{0}")]
    Passing(String),
    /// The message names the fix, where the status tells it.
    #[error("{message}")]
    Refused { status: u16, message: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::RateLimited(until) => Self::Postponed { what: error.to_string(), until },
            Error::Passing(message) => Self::Transient(message),
            Error::Refused { status: 401, message } => Self::failed(FailureKind::AuthRequired, message),
            Error::Refused { message, .. } => Self::failed(FailureKind::Configuration, message),
        }
    }
}

/// One repository, and the token for it.
#[derive(Clone)]
pub struct Access {
    pub address: GitHubAddress,
    pub token: Secret,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub transport: &'a Transport,
    pub access: &'a Access,
}

impl Client<'_> {
    /// Each part is encoded, so a branch's slashes stay part of its name.
    fn url(&self, parts: &[&str]) -> Url {
        let GitHubAddress { api, owner, name, .. } = &self.access.address;
        let mut url = api.clone();
        url.path_segments_mut()
            .iter_mut()
            .for_each(|path| _ = path.pop_if_empty().extend(["repos", owner, name]).extend(parts));
        url
    }
}
