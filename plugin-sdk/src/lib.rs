//! Write a CodeyBox plugin in Rust: implement [`agent::Agent`] or [`provider::Provider`], name the type in
//! [`export_agent!`] or [`export_provider!`], put the manifest in `plugin.json` beside `Cargo.toml`, and run
//! `codeybox plugin build`.

pub mod agent;
pub mod provider;
