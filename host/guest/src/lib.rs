//! What the host and the guest helper say to each other.
//!
//! A provider only has to start the helper with its stdin and stdout connected to the host. The command, its secrets,
//! its three streams, its exit status and its network connections all travel on that one [`link`].

pub mod link;
pub mod machine;

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

/// Stands for the gateway's address in a [`Start`]. Only the helper knows the port, so it fills that in.
pub const GATEWAY_PLACEHOLDER: &str = "http://gateway.codeybox.invalid";

/// The host's first and only message. Closing the link ends the command and everything that it started.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub directory: PathBuf,
    /// Written, readable only by their owner, before the command starts.
    pub files: Vec<(PathBuf, String)>,
    /// Whether to offer the gateway on a loopback port.
    pub gateway: bool,
    /// Further loopback ports whose connections go to the host.
    pub forwarded_ports: Vec<u16>,
    /// How often to report [`Vitals`], if at all.
    pub sample_interval: Option<Duration>,
    /// The host gives up after a silence this long, so the helper must speak well within it.
    pub longest_silence: Option<Duration>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A program connected to the gateway, or to a forwarded port. Its bytes follow on `channel`.
    Connected {
        channel: u32,
        forwarded_port: Option<u16>,
    },
    Vitals(Vitals),
    Alive,
    /// The last message, sent once all output is out and no process is left.
    Ended(Exit),
}

/// Of the command and all that it started.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// Used so far.
    pub cpu: Duration,
    /// Established TCP connections that do not lead to the gateway.
    pub direct_connections: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    /// 128 + n for signal n, as a shell reports it.
    Code(u8),
    ProgramNotFound,
    NotStarted(String),
}

/// The channels that every link has. Connections are numbered from `FIRST_CONNECTION`.
pub mod channel {
    pub const STDIN: u32 = 0;
    pub const STDOUT: u32 = 1;
    pub const STDERR: u32 = 2;
    pub const FIRST_CONNECTION: u32 = 3;
}

/// The most connections that one command may have open.
pub const MAX_CONNECTIONS: usize = 128;

/// How the host wants a provider's program started: `codeybox-guest launch <this, as JSON> <program> <arguments>`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// Control-group files to write "0" to, which moves the writer there.
    pub join: Vec<PathBuf>,
    /// The user to become. Root only.
    pub user: Option<u32>,
    /// Paths that the user could not walk to. The nth appears at [`staged`]`(n)`.
    pub stage: Vec<PathBuf>,
}

/// Covered by a private file system in the launched program's own mount namespace.
pub const STAGE: &str = "/tmp";

pub fn staged(index: usize) -> PathBuf {
    format!("{STAGE}/{index}").into()
}
