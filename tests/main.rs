//! The real binary, from outside: real git, SQLite, bubblewrap, plugins and agent CLIs.
#![allow(clippy::unwrap_used)]

mod api;
mod capture;
mod claude;
mod commands;
mod config;
mod landing;
mod network;
mod pipeline;
mod plugins;
mod repositories;
mod sandbox;
mod setup;
mod support;
mod upstreams;
