//! What ships inside the binary. `build.rs` builds all of it from source.

/// The bundled plugins. They are loaded, granted and limited like any others.
pub const PLUGINS: &[&[u8]] = include!(concat!(env!("OUT_DIR"), "/plugins.rs"));

pub const GUEST_HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/codeybox-guest"));
