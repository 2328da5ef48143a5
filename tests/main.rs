//! The real binary, from outside: real git, SQLite, bubblewrap, plugins and agent CLIs.
#![allow(clippy::unwrap_used)]

mod api;
mod capture;
mod claude;
mod commands;
mod config;
mod crash_points;
mod full_disk;
mod idempotency;
mod interruptions;
mod landing;
mod network;
mod pipeline;
mod plugins;
mod recovery;
mod repositories;
mod sandbox;
mod setup;
mod shutdown;
mod upstreams;
