//! What ships inside the binary. `build.rs` builds all of it from source.

/// The bundled plugins. They are loaded, granted and limited like any others.
pub const PLUGINS: &[&[u8]] = include!(concat!(env!("OUT_DIR"), "/plugins.rs"));

pub const GUEST_HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/codeybox-guest"));

/// Files by their paths under some directory.
pub type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($directory:literal: $($path:literal),+) => {
        &[$(($path, include_str!(concat!("../../../", $directory, "/", $path)))),+]
    };
}

/// What `codeybox plugin new` starts an author's project with.
pub mod starters {
    use super::Files;

    pub const WIT: Files = files!("wit": "agent.wit", "provider.wit");
    pub const SDK: Files = files!("plugin-sdk": "Cargo.toml", "src/lib.rs", "src/agent.rs", "src/agent/cli.rs",
        "src/agent/recording.rs", "src/agent/testing.rs", "src/provider.rs", "src/provider/directories.rs");
    pub const RUST_AGENT: Files = files!("examples/agent-rust": "Cargo.toml", "plugin.json", "src/lib.rs");
    pub const RUST_PROVIDER: Files = files!("examples/provider-rust": "Cargo.toml", "plugin.json", "src/lib.rs");
    pub const PYTHON_AGENT: Files = files!("examples/agent-python": "plugin.json", "plugin.py");
    pub const RECORDINGS: Files = files!("examples/agent-rust/recorded": "auth.log", "quota.log", "success.log");
}
