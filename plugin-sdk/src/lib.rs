//! Write a CodeyBox plugin in Rust: implement [`agent::Agent`] or [`provider::Provider`], name the type in
//! [`export_agent!`] or [`export_provider!`], put the manifest in `plugin.json` beside `Cargo.toml`, and build for
//! `wasm32-wasip2`.

pub mod agent;
pub mod provider;

/// Puts `plugin.json` into the custom section where the host looks for it.
#[doc(hidden)]
#[macro_export]
macro_rules! embed_manifest {
    () => {
        const MANIFEST_FILE: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.json"));

        #[used]
        #[unsafe(link_section = "codeybox-manifest")]
        static MANIFEST: [u8; MANIFEST_FILE.len()] = *MANIFEST_FILE.first_chunk().unwrap();
    };
}
